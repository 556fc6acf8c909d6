"""Runs a cell along every sequence, on either path. kernels/recurrence.cuh defines ticks and phases."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.call import Call, Engine, Gradients, Pullback, upload_indices
from lodcheck.backends.cupy_backend.device import Configuration, DeviceArray
from lodcheck.backends.cupy_backend.launch import Launch, kernel_name
from lodcheck.backends.cupy_backend.plan import Plan, plan_pass
from lodcheck.backends.cupy_backend.products import Product
from lodcheck.backends.schedule import Schedule
from lodcheck.reference.arguments import check_flag
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.recurrent_shapes import output_shapes

# Multiply-adds in an average step, per multiprocessor, past which cuBLAS's better use of the hardware should
# outweigh a launch per step. An estimate, not yet tuned on a GPU.
STEPWISE_WORK = 2**21
COUNTER_STRIDE = 16  # gives each team's barrier a cache line of its own


def recurrent_operators(run: Callable[..., tuple[Any, Pullback]]) -> tuple[Callable[..., Any], ...]:
    """`op`, `op_vjp` and `op_grad`. The second argument of `run` says whether to keep what the pullback needs."""

    def forward(engine: Engine, x: LoDTensor, weight: Any, bias: Any = None, **options: Any) -> Any:
        """Takes the arguments of the operator in `lodcheck.reference`."""
        return run(engine, False, x, weight, bias, **options)[0]

    def vjp(engine: Engine, x: LoDTensor, weight: Any, bias: Any = None, **options: Any) -> Any:
        """Also returns the function from upstream gradients to those of the inputs."""
        return run(engine, True, x, weight, bias, **options)

    def grad(
        engine: Engine, grads: Mapping[str, Any], x: LoDTensor, weight: Any, bias: Any = None, **options: Any
    ) -> Gradients:
        """Repeats the forward pass. In training, use the `_vjp` function."""
        return run(engine, True, x, weight, bias, **options)[1](grads)

    return forward, vjp, grad


class Recurrence:
    """The sequences of one call. Everything that a cell reads or writes is in the working dtype."""

    def __init__(self, call: Call, x: LoDTensor, width: int, is_reverse: bool, states: Sequence[str]) -> None:
        check_flag("is_reverse", is_reverse)
        self._call, self._device, self.width = call, call.device, width
        self._rows, self._slots = len(x.data), len(x.offsets) - 1
        self._output_shapes = output_shapes(x, width, *states)
        self._schedule = schedule = Schedule.of(x.offsets, is_reverse)
        order, lengths, first_rows = upload_indices(
            call.device, schedule.order, schedule.lengths, schedule.first_rows
        )
        self._walk = {
            "order": order,
            "lengths": lengths,
            "first_rows": first_rows,
            "slots": self._slots,
            "direction": schedule.direction,
            "width": width,
        }

    def per_row(self, blocks: int = 1, *, needed: bool = True) -> DeviceArray:
        """A new T x (blocks * D) array, or None if it is not needed."""
        return self._device.empty((self._rows, blocks * self.width), self._call.working) if needed else None

    def per_sequence(self) -> DeviceArray:
        return self._device.empty((self._slots, self.width), self._call.working)

    def read_grads(self, grads: Mapping[str, Any]) -> dict[str, DeviceArray]:
        """The upstream gradients as a backward cell's fields: `d_hidden` and so on, None where left out."""
        given = self._call.given_grads(grads, self._output_shapes)
        return {f"d_{name}": given.get(name) for name in self._output_shapes}

    def forward(self, kind: str, matrices: Sequence[DeviceArray], cell: Mapping[str, Any]) -> None:
        """Run the cell `kind`Forward, whose phases multiply by `matrices`."""
        self._run(f"{kind}Forward", matrices, cell, backward=False)

    def backward(self, kind: str, matrices: Sequence[DeviceArray], cell: Mapping[str, Any]) -> None:
        """Run the cell `kind`Backward, for the same matrices as forward."""
        self._run(f"{kind}Backward", [matrix.T for matrix in matrices], cell, backward=True)

    def _run(
        self, name: str, matrices: Sequence[DeviceArray], cell: Mapping[str, Any], backward: bool
    ) -> None:
        if self._slots == 0:
            return
        if plan := self._choose_plan(matrices):
            self._run_persistent(name, matrices, cell, plan)
        else:
            self._run_stepwise(name, matrices, cell, backward)

    def _choose_plan(self, matrices: Sequence[DeviceArray]) -> Plan | None:
        """None stands for the stepwise path."""
        path, limits = self._call.path, self._device.limits
        if path == "stepwise":
            return None
        shapes = tuple(matrix.shape for matrix in matrices)
        plan = plan_pass(limits, shapes, self.width, self._call.working.itemsize, self._slots)
        if path == "persistent":
            if plan is None:
                raise NotImplementedError(
                    f"D = {self.width} is too wide for the persistent path on this device"
                )
            return plan
        work = self._rows * sum(matrix.size for matrix in matrices)
        is_light = work <= STEPWISE_WORK * limits.multiprocessors * int(self._schedule.lengths[0])
        return plan if plan and plan.on_chip and (is_light or plan.members == 1) else None

    def _run_stepwise(
        self, name: str, matrices: Sequence[DeviceArray], cell: Mapping[str, Any], backward: bool
    ) -> None:
        device, dtype, width = self._device, self._call.working, self.width
        pitch = max(max(matrix.shape) for matrix in matrices)
        # Going back, a sequence that joins has sent nothing yet. Its cell ignores the product of those zeros.
        sent, products = device.zeros((self._slots, pitch), dtype), device.empty((self._slots, pitch), dtype)
        multiplications = [Product(device, sent[:, : len(m)], m, products[:, : m.shape[1]]) for m in matrices]
        launch = Launch(
            device,
            kernel_name("stepwise", dtype, name),
            cell=cell,
            walk=self._walk,
            products=products,
            sent=sent,
            pitch=pitch,
            running=0,
            step=0,
            phase=0,
            gates=0,
        )
        steps, phases = list(enumerate(self._schedule.batch_sizes.tolist())), range(len(matrices))
        if backward:
            ticks = [*((*step, phase) for step in reversed(steps) for phase in phases), (-1, self._slots, 0)]
        else:
            ticks = [(-1, self._slots, phases[-1]), *((*step, phase) for step in steps for phase in phases)]
        for tick, (step, running, phase) in enumerate(ticks):
            gates = matrices[phase].shape[1] // width if tick else 0
            if tick:
                multiplications[phase].run(running)
            launch.run(running * width, running=running, step=step, phase=phase, gates=gates)

    def _run_persistent(
        self, name: str, matrices: Sequence[DeviceArray], cell: Mapping[str, Any], plan: Plan
    ) -> None:
        device, dtype = self._device, self._call.working
        blocks, together = plan.teams * plan.members, plan.members > 1
        first_tiles = [0, *accumulate(tiling.tiles for tiling in plan.tilings)]
        phases = [
            _storage(matrix)
            | {"inputs": len(matrix), "gates": matrix.shape[1] // self.width, "first_tile": first_tile}
            | tiling._asdict()
            for matrix, tiling, first_tile in zip(matrices, plan.tilings, first_tiles, strict=False)
        ]
        names = (
            "teams",
            "members",
            "units",
            "batch",
            "pitch",
            "sums_offset",
            "overflow_offset",
            "overflow_bytes",
        )
        far_values = blocks * plan.overflow_bytes // dtype.itemsize
        Launch(
            device,
            kernel_name("persistent", dtype, name),
            Configuration(plan.threads, plan.shared_bytes, cooperative=together),
            cell=cell,
            walk=self._walk,
            plan={name: getattr(plan, name) for name in names}
            | {"phases": len(phases), "tiles": first_tiles[-1], "counter_stride": COUNTER_STRIDE},
            first_phase=phases[0],
            last_phase=phases[-1],
            exchange=device.zeros((2, self._slots, plan.pitch), dtype) if together else None,
            arrivals=device.zeros((plan.teams, COUNTER_STRIDE), np.dtype(np.uint64)) if together else None,
            far_overflow=None if plan.on_chip else device.empty((far_values,), dtype),
        ).run_blocks(blocks)


def _storage(matrix: DeviceArray) -> dict[str, Any]:
    """A C-contiguous matrix or the transpose of one, as a pointer and strides."""
    inputs, outputs = matrix.shape
    if matrix.flags.c_contiguous:
        return {"matrix": matrix, "input_stride": outputs, "output_stride": 1}
    return {"matrix": matrix.T, "input_stride": 1, "output_stride": inputs}
