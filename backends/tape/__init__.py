"""Run a function made of the reference's operators on any backend, and differentiate it."""

from lodcheck.backends.tape.custom import erf, with_gradient
from lodcheck.backends.tape.gradient_check import check_gradients
from lodcheck.backends.tape.recording import Tape
from lodcheck.backends.tape.recording import TapeRun as Run
from lodcheck.backends.tape.variable import Variable

__all__ = ["Run", "Tape", "Variable", "check_gradients", "erf", "with_gradient"]
