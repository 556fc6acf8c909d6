from lodcheck.conformance.cli import main

main()
