"""Names the packages that this Python lacks, before an import of one can fail."""

import sys

from tools.gpu_check.requirements import advice, missing_requirements

if missing := missing_requirements():
    print(advice(missing), file=sys.stderr)
    sys.exit(2)

from tools.gpu_check.command import main

main(prog_name="python -m tools.gpu_check")
