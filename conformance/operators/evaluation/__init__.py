"""Evaluating the definition of an operator on one sequence: its values, its gradients, and noisy runs."""

from lodcheck.conformance.operators.evaluation.errors import DefinitionError
from lodcheck.conformance.operators.evaluation.noise import StepNoise
from lodcheck.conformance.operators.evaluation.running import Evaluation, evaluate

__all__ = ["DefinitionError", "Evaluation", "StepNoise", "evaluate"]
