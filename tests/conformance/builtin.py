"""The built-in operators, and the engine's readers with them filled in."""

from functools import partial

from lodcheck.conformance.cases import files
from lodcheck.conformance.known import file
from lodcheck.conformance.operators.registry import load_registry

OPERATORS = load_registry()
load_case = partial(files.load_case, operators=OPERATORS)
decode_case = partial(files.decode_case, operators=OPERATORS)
load_known_failures = partial(file.load_known_failures, operators=OPERATORS)
