"""The activations inside a recurrent operator: noise on them, and what they receive."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from lodcheck.conformance.cases.features import range_features
from lodcheck.conformance.operators.case import Case, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.tolerance.allowance import Perturbed
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.noise import Noise
from lodcheck.conformance.tolerance.rounding import units_at
from lodcheck.reference.activations import ACTIVATIONS, Activation
from lodcheck.reference.layer_cells import read_clip
from lodcheck.reference.lod_tensor import Array
from lodcheck.reports.model.conditions import Value

_CLIPS = ("gate_clip", "cell_clip")
_SMOOTH = ("sigmoid", "tanh")
_SELECTING = ("identity", "relu", "clip")  # they compute nothing, and so have no absolute error


class Recurrent(Perturbed):
    """Noise on the inputs alone would vanish in a saturated gate, so each activation gets its own."""

    recurrent = can_be_biased = True

    def noisy(self, expectation: Expectation, noise: Noise) -> dict[str, Array]:
        kinds = _kinds(expectation.operator, expectation.case)
        rounding = expectation.rounding
        noisy = partial(_NoisyActivation, noise=noise, fineness=rounding.function_epsilon / rounding.epsilon)
        activations = {
            name: noisy(kind, ACTIVATIONS[kind], is_gate=name == "gate_activation")
            for name, kind in kinds.items()
        }
        for name in _CLIPS:
            if clip := read_clip(name, expectation.case.attributes.get(name)):
                activations[name] = noisy("clip", clip)
        return expectation.evaluate(noise.on_inputs(expectation.case).with_attributes(**activations))


def traced_features(operator: Operator, case: Case) -> dict[str, Value]:
    seen: dict[str, list[Array]] = {kind: [] for kind in _kinds(operator, case).values()}

    def recording(kind: str) -> Activation:
        def function(x: Array) -> Array:
            seen[kind].append(x)
            return ACTIVATIONS[kind].function(x)

        return Activation(function, ACTIVATIONS[kind].derivative)

    recorders = {name: recording(kind) for name, kind in _kinds(operator, case).items()}
    with np.errstate(all="ignore"):
        operator.run_forward(case.map_floats(widened).with_attributes(**recorders))
    return _features(seen)


def _features(seen: Mapping[str, list[Array]]) -> dict[str, Value]:
    ranges = (range_features(f"{kind}_", seen.get(kind, [])) for kind in dict.fromkeys([*_SMOOTH, *seen]))
    return {
        **{name: value for own in ranges for name, value in own.items()},
        **{f"uses_{kind}": kind in seen for kind in ACTIVATIONS},
        "relu_gets_nan": any(np.isnan(x).any() for x in seen.get("relu", [])),
    }


TRACED_FEATURES = _features({kind: [] for kind in ACTIVATIONS})


def _kinds(operator: Operator, case: Case) -> dict[str, str]:
    return {name: case.attributes.get(name, operator.defaults[name]) for name in operator.activations}


@dataclass(frozen=True)
class _NoisyActivation:
    kind: str
    exact: Activation
    noise: Noise
    fineness: float  # the epsilon of the arithmetic inside a function, over that of what is stored
    is_gate: bool = False  # its result may be taken from 1

    def function(self, x: Array) -> Array:
        exact, noise = self.exact.function, self.noise
        # Small values are stored with small errors. Only the accumulator adds 1 to them.
        scale = 1.0 if self.fineness >= 1 else max(self.fineness, min(1.0, float(np.abs(x).max(initial=0))))
        if self.kind in _SMOOTH:
            return exact(x + scale * noise.draw(x)) + noise.error(x) * (scale if self.kind == "tanh" else 1)
        return self._rounded(exact(x + scale * noise.draw(x) * self._may_cross(x)))

    def derivative(self, x: Array) -> Array:
        exact, noise = self.exact.derivative, self.noise
        if self.kind in _SMOOTH:
            return exact(x) + noise.error(x)
        if noise.bias:  # every input within rounding of a kink is taken across it
            reach = units_at(noise.size) * noise.size * np.fmax(1.0, np.abs(x).max())
            x = x + noise.bias * reach * self._may_cross(x)
        return self._rounded(exact(x))

    def _may_cross(self, x: Array) -> Array | bool:
        """An exact zero stays one in any kernel, and relu's derivative there is fixed."""
        return x != 0 if self.kind in _SELECTING else True

    def _rounded(self, y: Array) -> Array:
        y = y * (1 + self.noise.error(y))
        return y if self.kind in _SELECTING and not self.is_gate else y + self.noise.error(y)
