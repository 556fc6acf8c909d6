"""What the benchmark measures, and its targets. The backends and the clock are the caller's."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.conformance.bench.lengths import log_normal_lengths
from lodcheck.reference import LoDTensor
from tools.gpu_check.layers import Layer

Clock = Callable[[Callable[[], Any]], float]  # the milliseconds that a function's work takes on the device

MEDIAN_LENGTH, LONGEST = 180, 1500
AGREEMENT = (
    1e-3  # of the largest magnitude. It shows that both sides do the same work; conformance is stricter.
)
POOL_WIDTH = 256
POOL_TARGET = 0.7


@dataclass(frozen=True)
class LayerTimes:
    op: str
    sequences: int
    width: int
    milliseconds: dict[str, float]
    disagreeing: list[str]  # with packed cuDNN

    @property
    def speedup(self) -> float:
        return self.milliseconds["packed"] / self.milliseconds["auto"]

    @property
    def target(self) -> float:
        return 2 if self.width <= 256 else 1

    @property
    def met(self) -> bool:
        return self.speedup >= self.target and not self.disagreeing

    def __str__(self) -> str:
        times = "  ".join(f"{name} {value:8.2f}" for name, value in self.milliseconds.items())
        verdict = f"{self.speedup:5.2f}x packed, target {self.target}x: {'met' if self.met else 'MISSED'}"
        wrong = f"; WRONG RESULTS from {', '.join(self.disagreeing)}" if self.disagreeing else ""
        return f"{self.op:4} N={self.sequences:<3} D={self.width:<4} ms: {times}  {verdict}{wrong}"


@dataclass(frozen=True)
class Bandwidth:
    what: str
    gigabytes_per_second: float
    share_of_copy: float

    @property
    def met(self) -> bool:
        return self.share_of_copy >= POOL_TARGET

    def __str__(self) -> str:
        verdict = f"target {POOL_TARGET:.0%}: {'met' if self.met else 'MISSED'}"
        rate = f"{self.gigabytes_per_second:6.0f} GB/s, {self.share_of_copy:.0%} of a copy"
        return f"{self.what:27} {rate}, {verdict}"


def lengths_of(sequences: int, median: int = MEDIAN_LENGTH) -> tuple[int, ...]:
    return tuple(min(length, LONGEST) for length in log_normal_lengths(sequences, median, seed=0))


def time_layer(
    backends: Mapping[str, Any],
    clock: Clock,
    torch_device: str,
    op: str,
    width: int,
    lengths: tuple[int, ...],
) -> LayerTimes:
    """Forward plus backward, on each backend and in PyTorch."""
    layer = Layer(op, width, lengths, torch_device)
    steps = {"packed": layer.packed(), "padded": layer.padded()}
    steps |= {name: layer.on_backend(backend) for name, backend in backends.items()}
    expected = steps["packed"].on_host(steps["packed"].run())
    disagreeing = [
        name
        for name, step in steps.items()
        if not all(
            np.abs(found - wanted).max() <= AGREEMENT * np.abs(wanted).max()
            for found, wanted in zip(step.on_host(step.run()), expected, strict=True)
        )
    ]
    return LayerTimes(
        op, len(lengths), width, {name: clock(step.run) for name, step in steps.items()}, disagreeing
    )


def time_pooling(backend: Any, clock: Clock, size: int) -> list[Bandwidth]:
    """On about `size` bytes of float32. A copy moves twice its size; pooling is credited with `x` alone."""
    rows = size // (4 * POOL_WIDTH)
    lengths = lengths_of(max(1, rows * 256 // sum(lengths_of(256))))
    values = np.random.default_rng(0).random((sum(lengths), POOL_WIDTH), np.float32)
    x = LoDTensor.from_lengths(backend.to_device(values), [lengths])
    target = x.data.copy()
    # CuPy makes this assignment a cudaMemcpyAsync, whereas copy() is a kernel of its own.
    copy_rate = 2 * values.nbytes / clock(lambda: operator.setitem(target, ..., x.data))

    def bandwidth(what: str, work: Callable[[], Any]) -> Bandwidth:
        rate = values.nbytes / clock(work)
        return Bandwidth(what, rate / 1e6, rate / copy_rate)

    def both_ways(pool_type: str) -> list[Bandwidth]:
        out, pullback = backend.sequence_pool_vjp(x, pool_type=pool_type)
        return [
            bandwidth(f"sequence_pool {pool_type}", lambda: backend.sequence_pool(x, pool_type=pool_type)),
            bandwidth(f"sequence_pool {pool_type}, back", lambda: pullback({"out": out})),
        ]

    return [result for pool_type in ("sum", "average", "max") for result in both_ways(pool_type)]
