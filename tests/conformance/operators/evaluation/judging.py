"""A small stand-in for the engine: a kernel's error on one sequence, in units of the noise."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from lodcheck.conformance.operators.evaluation import StepNoise, evaluate

DTYPES = {"float32": np.float32, "float64": np.float64, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
FIRST = [{}] * 4
CONFIRMING = [*FIRST, *[{}] * 4, *[{"amplitude": 6.0}] * 4, {"bias": -1}, {"bias": 1}]


def allowed(dtype):
    return 4 if "16" in dtype else 32


def noise_for(dtype, seed=0, **changes):
    info = ml_dtypes.finfo(DTYPES[dtype])
    epsilon = float(info.eps)
    noise = StepNoise(
        np.random.default_rng(seed),
        epsilon,
        min(epsilon, 2.0**-23),
        float(info.smallest_normal),
        float(info.max),
    )
    return replace(noise, reach=allowed(dtype) * epsilon, **changes)


def rounded(array, dtype):
    return array.astype(DTYPES[dtype]).astype(np.float64) if array.dtype.kind == "f" else array


class Judge:
    passes_extremes = True

    def __init__(self, definition, library, inputs, dtype, seed=0):
        self.definition, self.library, self.dtype = definition, library, dtype
        self.inputs = {name: rounded(array, dtype) for name, array in inputs.items()}
        self.floats = [name for name, array in inputs.items() if array.dtype.kind == "f"]
        random = np.random.default_rng([seed, 1])
        outputs = evaluate(definition, library, self.inputs, {}).outputs
        self.upstream = [rounded(random.standard_normal(out.shape), dtype) for out in outputs]
        self.expected, self._moves = self.run(None), []

    def run(self, noise):
        done = evaluate(
            self.definition, self.library, self.inputs, {}, differentiate=self.floats, noise=noise
        )
        return dict(enumerate(done.outputs)) | done.pullback(self.upstream)

    def units(self, runs=CONFIRMING):
        for k in range(len(self._moves), len(runs)):
            noise = noise_for(self.dtype, k, passes_extremes=self.passes_extremes, **runs[k])
            moved = self.run(noise)
            self._moves.append(
                {key: _distance(moved[key], self.expected[key]) / noise.amplitude for key in moved}
            )
        noise = noise_for(self.dtype)
        return {
            key: max(
                noise.epsilon * max(np.abs(values).max(initial=0), noise.smallest),
                *(moves[key] for moves in self._moves[: len(runs)]),
            )
            for key, values in self.expected.items()
        }

    def error(self, results, runs=CONFIRMING):
        """The largest over outputs and gradients."""
        units = self.units(runs)
        return max(
            0.0 if np.isinf(units[key]) else _distance(results[key], self.expected[key]) / units[key]
            for key in results
        )

    def run_torch(self, kernel, widen=False):
        """Operation by operation in the dtype; with `widen`, in float32 at the least, and rounded once."""
        import torch

        dtype = getattr(torch, self.dtype)
        working = torch.promote_types(dtype, torch.float32) if widen else dtype
        tensors = {name: torch.tensor(array) for name, array in self.inputs.items()}
        leaves = {name: tensors[name].to(working).requires_grad_() for name in self.floats}
        outputs = kernel(**tensors | leaves)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        upstream = [torch.tensor(d).to(out.dtype) for d, out in zip(self.upstream, outputs, strict=True)]
        gradients = torch.autograd.grad(outputs, [*leaves.values()], upstream, materialize_grads=True)
        results = dict(enumerate(outputs)) | dict(zip(leaves, gradients, strict=True))
        return {key: value.detach().to(dtype).double().numpy() for key, value in results.items()}


def _distance(a, b):
    with np.errstate(invalid="ignore"):
        return float(
            np.nan_to_num(np.where(a == b, 0, np.abs(a - b)), nan=np.inf, posinf=np.inf).max(initial=0)
        )
