"""One call of a definition."""

import gc
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from lodcheck.conformance.operators.evaluation.errors import at_definition, blame, supervised_call
from lodcheck.conformance.operators.evaluation.noise import NoisyArithmetic, NoisyConstants, StepNoise
from lodcheck.conformance.operators.evaluation.numpy_run import run_numpy
from lodcheck.conformance.operators.evaluation.outcome import Outcome
from lodcheck.reference.lod_tensor import Array

T = TypeVar("T")

STEP_WORK = 1000  # a step costs about as much as this many elements, whatever its size


def evaluate(
    function: Callable[..., Any],
    library: Literal["numpy", "torch"],
    inputs: Mapping[str, Array],
    attributes: Mapping[str, Any],
    *,
    differentiate: Collection[str] = (),
    noise: StepNoise | None = None,
    count_work: bool = False,
) -> "Evaluation":
    """Call `function(**inputs, **attributes)` on copies of float64 and int64 arrays.

    Args:
        differentiate: The float inputs whose gradients `pullback` is to give.
        noise: Put this on the inputs, the upstream gradients and every step, forward and backward.
        count_work: Trace the run even if nothing else needs that, so that `work` and `steps` are known.

    Raises:
        DefinitionError: For whatever the function raises, and if it returns anything but arrays.
    """
    if library == "torch":
        from lodcheck.conformance.operators.evaluation.torch_run import run_torch as run
    elif library == "numpy":
        run = run_numpy
    else:
        raise ValueError(f"library is {library!r}; expected 'numpy' or 'torch'")
    for name in differentiate:
        if name not in inputs or inputs[name].dtype.kind != "f":
            raise ValueError(f"differentiate names {name!r}; expected only float inputs that are given")
    noises = (NoisyArithmetic(noise), NoisyConstants(noise)) if noise else None
    varying = noises[0] if noises else None

    def forward() -> Outcome:
        copies = {name: _given(rows, varying) for name, rows in inputs.items()}
        return run(function, copies, attributes, differentiate, noises, count_work)

    done = _guarded(function, inputs, forward)
    return Evaluation(function, inputs, differentiate, varying, done)


class Evaluation:
    """The result of `evaluate`.

    Attributes:
        outputs: A tuple of arrays, or a dict of them if the definition returned a dict.
        steps: The number of operations in the forward pass. None if the run was not traced.
        work: The elements that those computed, plus `STEP_WORK` for each. None if the run was not traced.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Mapping[str, Array],
        differentiate: Collection[str],
        noise: NoisyArithmetic | None,
        run: Outcome,
    ) -> None:
        self._function, self._inputs, self._differentiate = function, inputs, differentiate
        self._noise, self._run = noise, run
        self._returned = _by_key(
            run.returned if isinstance(run.returned, Mapping | tuple | list) else [run.returned]
        )
        self._arrays = _guarded(
            function, inputs, lambda: {key: run.to_array(value) for key, value in self._returned.items()}
        )
        for key, array in self._arrays.items():
            self._check(key, array)
        self.outputs: Any = (
            dict(self._arrays) if isinstance(run.returned, Mapping) else tuple(self._arrays.values())
        )
        self.steps = run.steps
        self.work = None if run.steps is None else STEP_WORK * run.steps + (run.elements or 0)

    @property
    def overflowed(self) -> bool:
        """Whether a step so far has gone beyond the dtype's range. Only amplified or biased noise checks that."""
        return bool(self._noise and self._noise.overflowed)

    def pullback(self, upstream: Any) -> dict[str, Array]:
        """The gradient of each input in `differentiate`. It can be called more than once.

        `upstream` is a container like `outputs`. None, or a key that is left out, stands for zeros.
        """
        given = _by_key(upstream)
        is_complete = isinstance(upstream, Mapping) or len(given) == len(self._arrays)
        if not is_complete or not given.keys() <= self._arrays.keys():
            raise ValueError(
                f"upstream has the items {[*given]}; expected {[*self._arrays]}, as the outputs have"
            )
        gradients = {key: np.asarray(d, np.float64) for key, d in given.items() if d is not None}
        for key, d in gradients.items():
            if d.shape != self._arrays[key].shape:
                raise ValueError(f"upstream[{key!r}] has shape {d.shape}; expected {self._arrays[key].shape}")
        if self._noise:
            self._noise.is_backward = True
            self._noise.survived_overflow = self.overflowed and all(
                np.isfinite(a).all() for a in self._arrays.values()
            )
        with np.errstate(all="ignore"):
            seeds = [(self._returned[key], _given(d, self._noise)) for key, d in gradients.items()]
        reached = _guarded(self._function, self._inputs, lambda: self._run.pullback(seeds))
        return {
            name: reached[name] if name in reached else np.zeros(self._inputs[name].shape)
            for name in self._differentiate
        }

    def _check(self, key: Any, array: Array) -> None:
        which = f"output {key + 1 if isinstance(key, int) else key}"
        if array.dtype.kind not in "fiub":
            value = self._returned[key]
            found = "None" if value is None else f"a {type(value).__name__} of {array.dtype}"
            raise at_definition(
                self._function,
                f"The definition returned {found} as {which}.",
                "Return an array of real numbers for each output, in a tuple if there are several.",
            )
        if array.dtype.kind == "f" and array.dtype.itemsize < 8 and array.any():
            raise at_definition(
                self._function,
                f"The definition returned {which} as {array.dtype}, which is too coarse to judge a kernel by.",
                "Leave every value in float64, as it arrives.",
            )


def _by_key(values: Any) -> dict[Any, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(enumerate(values))


def _given(values: Array, noise: NoisyArithmetic | None) -> Array:
    return noise.given(values) if noise and values.dtype.kind == "f" else np.array(values, order="C")


def _guarded(function: Callable[..., Any], inputs: Mapping[str, Array], call: Callable[[], T]) -> T:
    # A long tape has no garbage, and searching it again and again takes as long as recording it.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with np.errstate(all="ignore"):
            return supervised_call(function, inputs, call)
    except (MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise blame(function, error, any(rows.shape[:1] == (0,) for rows in inputs.values())) from error
    finally:
        if was_collecting:
            gc.enable()
