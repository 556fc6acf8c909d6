from lodcheck.conformance import conformance_tests

test_toy = conformance_tests(
    "toy", ops="sequence_pool", profile="quick", known_failures="known-failures.toml"
)
