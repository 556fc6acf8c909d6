"""What lodcheck needs of a Python that it is not installed in. This module imports only the standard library."""

import re
import shlex
import sys
import tomllib
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def requirements() -> list[str]:
    with (CHECKOUT / "pyproject.toml").open("rb") as file:
        return list(tomllib.load(file)["project"]["dependencies"])


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def missing_requirements() -> list[str]:
    return [each for each in requirements() if not any(distributions(name=name_of(each)))]


def advice(missing: Sequence[str]) -> str:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return (
        f"Error: {sys.executable} lacks {', '.join(map(name_of, missing))}.\n"
        "Install them, or, on a machine of the same kind that has a network, run\n"
        f"  pip install --target packages --python-version {version} --only-binary :all: {shlex.join(missing)}\n"
        "Then bring that folder here, and name it in PYTHONPATH."
    )
