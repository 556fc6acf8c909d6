"""Small valid calls of every operator, as Hypothesis strategies."""

from dataclasses import dataclass, field, replace

import numpy as np
from hypothesis import strategies as st

from lodcheck import reference
from lodcheck.conformance import make_case
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import like, rows_of

ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")
POOL_TYPES = ("sum", "average", "sqrt", "max", "first", "last", "min")
OPERATORS = [name.removesuffix("_grad") for name in reference.__all__ if name.endswith("_grad")]

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
batch_lengths = st.lists(st.integers(0, 3), max_size=4)
sizes = st.integers(1, 3)
row_shapes = st.lists(sizes, max_size=2).map(tuple)


@dataclass(frozen=True)
class Call:
    op: str
    inputs: dict
    attributes: dict = field(default_factory=dict)

    @property
    def floats(self):
        return {name: x for name, x in self.inputs.items() if rows_of(x).dtype.kind not in "iu"}

    def outputs(self):
        """The float outputs by name, the derived ones too."""
        returned = getattr(reference, self.op)(**self.inputs, **self.attributes)
        returned = returned if isinstance(returned, tuple) else (returned,)
        outputs = dict(zip(reference.SIGNATURES[self.op].returned, returned, strict=True))
        outputs.pop("lengths", None)
        for state, initial in (("hidden", "h0"), ("cell", "c0")):
            if state in outputs and "is_reverse" in self.attributes:
                outputs[f"last_{state}"] = reference.last_state(
                    outputs[state], self.inputs.get(initial), is_reverse=self.attributes["is_reverse"]
                )
        return outputs

    def gradients(self, upstream):
        return getattr(reference, f"{self.op}_grad")(upstream, **self.inputs, **self.attributes)

    def upstream(self):
        rng = np.random.default_rng(1)
        rows = {name: rows_of(output) for name, output in self.outputs().items()}
        return {name: rng.standard_normal(out.shape).astype(out.dtype) for name, out in rows.items()}

    def with_inputs(self, inputs):
        return replace(self, inputs=self.inputs | inputs)

    def with_floats(self, change):
        return self.with_inputs({name: like(x, change(rows_of(x))) for name, x in self.floats.items()})


def ragged(rng, lengths, *row_shape):
    return LoDTensor.from_lengths(rng.uniform(-1, 1, (sum(lengths), *row_shape)), [lengths])


def lstm_call(rng, lengths, width, optional, **attributes):
    inputs = {"x": ragged(rng, lengths, 4 * width), "weight": rng.uniform(-1, 1, (width, 4 * width))}
    if "bias" in optional or attributes["use_peepholes"]:
        inputs["bias"] = rng.uniform(-1, 1, (1, (7 if attributes["use_peepholes"] else 4) * width))
    if "h0" in optional:
        inputs["h0"], inputs["c0"] = rng.uniform(-1, 1, (2, len(lengths), width))
    return Call("lstm", inputs, attributes)


def gru_call(rng, lengths, width, optional, **attributes):
    shapes = {"bias": (1, 3 * width), "h0": (len(lengths), width)}
    if attributes["reset_after"]:
        shapes["recurrent_bias"] = (width,)
    inputs = {"x": ragged(rng, lengths, 3 * width), "weight": rng.uniform(-1, 1, (width, 3 * width))}
    inputs |= {name: rng.uniform(-1, 1, shape) for name, shape in shapes.items() if name in optional}
    return Call("gru", inputs, attributes)


@st.composite
def tensors(draw, row_shapes=row_shapes, lengths=batch_lengths):
    """A LoDTensor of one or two levels."""
    x = ragged(draw(generators), draw(lengths), *draw(row_shapes))
    if draw(st.booleans()):
        cuts = sorted(draw(st.lists(st.integers(0, len(x.lengths)), max_size=2)))
        return LoDTensor(x.data, [[0, *cuts, len(x.lengths)], x.offsets])
    return x


def rows(row_shapes=row_shapes):
    """A LoDTensor or an array."""
    return tensors(row_shapes) | tensors(row_shapes).map(rows_of)


@st.composite
def recurrent_calls(draw, op):
    build, flags, activations = {
        "lstm": (lstm_call, ["use_peepholes"], ["cell_activation", "candidate_activation"]),
        "gru": (gru_call, ["origin_mode", "reset_after"], ["activation"]),
    }[op]
    attributes = {name: draw(st.booleans()) for name in ["is_reverse", *flags]}
    attributes |= {name: draw(st.sampled_from(ACTIVATIONS)) for name in ["gate_activation", *activations]}
    optional = [name for name in ("bias", "h0", "recurrent_bias") if draw(st.booleans())]
    return build(draw(generators), draw(batch_lengths), draw(sizes), optional, **attributes)


@st.composite
def calls(draw, op):
    if op in ("lstm", "gru"):
        return draw(recurrent_calls(op))
    rng, matrices = draw(generators), rows(st.tuples(sizes))
    match op:
        case "identity" | "sigmoid" | "tanh" | "relu":
            return Call(op, {"x": draw(rows())})
        case "sequence_pool":
            attributes = {"pool_type": draw(st.sampled_from(POOL_TYPES)), "pad_value": 2.5}
            return Call(op, {"x": draw(tensors())}, attributes)
        case "sequence_softmax":
            return Call(op, {"x": draw(tensors(st.sampled_from([(1,), ()])))})
        case "sequence_reverse":
            return Call(op, {"x": draw(tensors())})
        case "sequence_expand":
            y = draw(tensors())
            level = draw(st.integers(-len(y.lod), len(y.lod) - 1))
            count = len(y.lod[level]) - 1
            x = draw(tensors(lengths=st.lists(st.integers(0, 3), min_size=count, max_size=count)))
            x = x if draw(st.booleans()) else rng.uniform(-1, 1, (count, 2))
            return Call(op, {"x": x, "y": y}, {"ref_level": level})
        case "sequence_pad":
            attributes = {"pad_value": -3.0, "padded_length": draw(st.sampled_from([None, 3, 4]))}
            return Call(op, {"x": draw(tensors())}, attributes)
        case "sequence_unpad":
            lengths = np.array(draw(batch_lengths), np.int64)
            padded = rng.uniform(-1, 1, (len(lengths), 3, *draw(row_shapes)))
            return Call(op, {"padded": padded, "lengths": lengths})
        case "embedding":
            x, table = draw(rows(st.sampled_from([(1,), ()]))), rng.uniform(-1, 1, (3, draw(sizes)))
            return Call(op, {"ids": like(x, rng.integers(0, 3, rows_of(x).shape)), "table": table})
        case "fc":
            x, outputs = draw(matrices), draw(sizes)
            inputs = {"x": x, "weight": rng.uniform(-1, 1, (rows_of(x).shape[1], outputs))}
            bias_shape = draw(st.sampled_from([None, (outputs,), (1, outputs)]))
            return Call(op, inputs | ({"bias": rng.uniform(-1, 1, bias_shape)} if bias_shape else {}))
        case "softmax":
            return Call(op, {"x": draw(rows(st.tuples(sizes) | st.tuples(sizes, sizes)))})
        case "cross_entropy":
            x = reference.softmax(draw(matrices))
            count, classes = rows_of(x).shape
            label = rng.integers(0, classes, draw(st.sampled_from([(count,), (count, 1)])))
            return Call(op, {"x": x, "label": label})
        case "add" | "multiply":
            x = draw(rows())
            count, *row_shape = rows_of(x).shape
            return Call(
                op, {"x": x, "y": rng.uniform(-1, 1, (draw(st.sampled_from([count, 1])), *row_shape))}
            )
    return draw(declared_calls(op))


@st.composite
def declared_calls(draw, op):
    """From the suite's own declaration, with small sizes and ordinary values."""
    operator = load_registry()[op]
    choices = {
        axis: draw(st.sampled_from(values[:3] if axis in operator.sizes else values))
        for axis, values in operator.axes.items()
        if axis not in ("values", "rank", *operator.activations)
    }
    lengths = draw(st.lists(st.integers(0, 3), min_size=1, max_size=3 if operator.ragged else 1))
    case = make_case(op, "float64", lengths, seed=draw(st.integers(0, 999)), **choices)
    return Call(op, case.inputs, case.attributes)
