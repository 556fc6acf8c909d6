"""One small call, forward and backward, for each way of reaching the device. A hang ends the log with its name."""

import sys

from lodcheck.backends import BackendError, load
from lodcheck.conformance import assert_conforms, make_case

# What it tries, the suffix of the backend's name, the operator and D.
CALLS = (
    ("a plain launch", "", "relu", 8),
    ("a reduction", "", "sequence_pool", 8),
    ("cuBLAS between launches", "-stepwise", "lstm", 8),
    ("over 48 KB of shared memory", "-persistent", "lstm", 128),
    ("a cooperative launch", "-persistent", "lstm", 160),
)


def main(name: str) -> None:
    for what, path, op, width in CALLS:
        print(f"Trying {what}: {op} at D = {width} on {name}{path}")
        assert_conforms(load(name + path), make_case(op, "float32", [3, 0, 2], width=width))
    print(", ".join(f"{key} {value}" for key, value in load(name).info().items() if key != "path"))


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (AssertionError, BackendError) as error:
        print(error)
        sys.exit(" ".join(str(error).split()))  # the summary shows the last line
