"""Control flow over a batch. A block is a Python function of plain numpy.

What is passed to a block holds one item per instance, and is split for it. What it closes over is never
split, even when its first dimension happens to equal the size of the batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lodcheck.reference.arguments import check_column, check_flag, check_ragged, numbers
from lodcheck.reference.instances import check_alike, check_instances, merge, read_list, select
from lodcheck.reference.lod_tensor import LoDTensor

Step = Callable[[list[Any], list[Any], list[Any]], tuple[Sequence[Any], Sequence[Any]]]
Block = Callable[..., Sequence[Any]]


def dynamic_rnn(
    step: Step,
    step_inputs: Sequence[LoDTensor],
    memories: Sequence[Any],
    static_inputs: Sequence[Any] = (),
    *,
    is_reverse: bool = False,
) -> tuple[list[LoDTensor], list[Any]]:
    """Run `step(inputs, memories, statics) -> (outputs, new_memories)` along every sequence.

    At each time step the block gets three lists of arrays, with one row for each sequence that is still
    running, in the caller's order. If the batch has no rows at all, it is called once with none, to learn
    the shapes of its outputs.

    Args:
        step_inputs: LoDTensors with equal LoD, handed over one time step at a time.
        memories: N-row arrays, the initial state. Each carries to the next step and keeps its shape.
        static_inputs: N-row arrays, or LoDTensors of N sequences: the same at every step.
        is_reverse: Walk each sequence from its own last row. Output row t still belongs to input row t.

    Returns:
        `(outputs, final_memories)`. Outputs have the LoD of the step inputs. An empty sequence keeps its
        initial memories.

    >>> def running_sum(inputs, memories, statics):
    ...     total = memories[0] + inputs[0]
    ...     return [total], [total]
    >>> x = LoDTensor.from_sequences([[1.0, 2.0, 3.0], [], [4.0]])
    >>> (sums,), (totals,) = dynamic_rnn(running_sum, [x], [[0.0, 50.0, 100.0]])
    >>> sums.data, totals
    (array([  1.,   3.,   6., 104.]), array([  6.,  50., 104.]))
    """
    _check_callable("step", step)
    check_flag("is_reverse", is_reverse)
    step_inputs = _read_step_inputs(step_inputs)
    memories, statics = read_list("memories", memories), read_list("static_inputs", static_inputs)
    offsets, lengths = step_inputs[0].offsets, step_inputs[0].lengths
    _check_arrays("memories", memories)
    check_instances("memories", memories, len(lengths), "one per sequence")
    check_instances("static_inputs", statics, len(lengths), "one per sequence")

    running = np.arange(len(lengths))
    outputs: list[list[Any]] = []  # of each step, for the rows in `visited`
    finals: list[list[Any]] = []  # the memories of the sequences in `ended`
    visited, ended = [], []
    for t in range(max(lengths.max(initial=0), 1)):
        goes_on = lengths[running] > t
        finals.append([memory[~goes_on] for memory in memories])
        ended.append(running[~goes_on])
        running, memories = running[goes_on], [memory[goes_on] for memory in memories]

        rows = offsets[running + 1] - 1 - t if is_reverse else offsets[running] + t
        returned = step(
            [x.data[rows] for x in step_inputs], [*memories], [select(s, running) for s in statics]
        )
        step_outputs, memories = _read_step_results(returned, t, len(running), memories)
        if outputs:
            check_alike(f"at step {t}, outputs", step_outputs, outputs[0], "at step 0")
        outputs.append([output.copy() for output in step_outputs])  # the block may reuse its arrays
        visited.append(rows)

    return (
        [step_inputs[0].with_data(merge(parts, visited)) for parts in zip(*outputs, strict=True)],
        [merge(parts, [*ended, running]) for parts in zip(*finals, memories, strict=True)],
    )


def if_else(condition: Any, true_block: Block, false_block: Block, *inputs: Any) -> list[Any]:
    """Send each instance through one of two blocks, `block(*inputs) -> outputs`, and merge the outputs.

    An instance is a row of an array, or a sequence of a LoDTensor; so it is in the outputs, whose sequences
    may have new lengths. Each block sees its own instances only, and is not called if it has none. If the
    whole batch has none, `true_block` is called with none, to learn the shapes of the outputs.

    Args:
        condition: N or N x 1 booleans.
        inputs: Arrays of N rows and LoDTensors of N sequences.

    >>> x = np.array([4.0, -1.0, 9.0])
    >>> if_else(x > 0, lambda x: [np.sqrt(x)], lambda x: [0 * -x], x)
    [array([2., 0., 3.])]
    """
    _check_callable("true_block", true_block)
    _check_callable("false_block", false_block)
    condition = numbers("condition", condition)
    if condition.dtype != bool and condition.size:
        raise TypeError(f"condition has dtype {condition.dtype}; expected booleans, such as x > 0")
    check_column("condition", condition, "one boolean per instance")
    chosen = condition.reshape(-1).astype(bool)
    values = read_list("inputs", inputs)
    check_instances("inputs", values, len(chosen), "one per item of condition")

    blocks = {"true_block": true_block, "false_block": false_block}
    places = {"true_block": np.flatnonzero(chosen), "false_block": np.flatnonzero(~chosen)}
    called = [name for name in blocks if len(places[name])] or ["true_block"]
    results: list[list[Any]] = []
    for name in called:
        outputs = blocks[name](*(select(value, places[name]) for value in values))
        results.append(read_list(f"{name}'s outputs", outputs))
        check_instances(f"{name}'s outputs", results[-1], len(places[name]), "one per instance that it got")
        check_alike(f"{name}'s outputs", results[-1], results[0], "from true_block")

    merged = [merge(parts, [places[name] for name in called]) for parts in zip(*results, strict=True)]
    groups = next((value.lod[:-1] for value in values if isinstance(value, LoDTensor)), ())
    return [
        LoDTensor(out.data, [*groups, out.offsets]) if isinstance(out, LoDTensor) else out for out in merged
    ]


def _read_step_inputs(step_inputs: Any) -> list[LoDTensor]:
    tensors = read_list("step_inputs", step_inputs)
    if not tensors:
        raise ValueError("step_inputs is empty; expected at least one LoDTensor, to give the sequences")
    for k, tensor in enumerate(tensors):
        check_ragged(f"step_inputs[{k}]", tensor)
        if len(tensor.lod) != len(tensors[0].lod) or not all(map(np.array_equal, tensor.lod, tensors[0].lod)):
            raise ValueError(
                f"step_inputs[{k}] is {tensor!r}; expected the LoD of step_inputs[0], {tensors[0]!r}"
            )
    return tensors


def _read_step_results(returned: Any, t: int, count: int, before: list[Any]) -> tuple[list[Any], list[Any]]:
    if not isinstance(returned, list | tuple) or len(returned) != 2:
        raise TypeError("step did not return a pair; expected (outputs, new_memories), each a list of arrays")
    outputs_name, memories_name = f"at step {t}, outputs", f"at step {t}, the new memories"
    outputs, memories = read_list(outputs_name, returned[0]), read_list(memories_name, returned[1])
    for name, values in ((outputs_name, outputs), (memories_name, memories)):
        _check_arrays(name, values)
        check_instances(name, values, count, "one per running sequence")
    check_alike(memories_name, memories, before, "before the step")
    return outputs, memories


def _check_arrays(name: str, values: list[Any]) -> None:
    for k, value in enumerate(values):
        if isinstance(value, LoDTensor):
            raise TypeError(f"{name}[{k}] is a LoDTensor; expected an array with one row per sequence")


def _check_callable(name: str, block: Any) -> None:
    if not callable(block):
        raise TypeError(f"{name} is of type {type(block).__name__}; expected a function")
