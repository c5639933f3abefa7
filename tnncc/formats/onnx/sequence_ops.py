"""ONNX's ops that run along a sequence."""

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.composites.recurrent import Recurrence, gru, lstm, rnn
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.index import is_symbolic, minimum
from tnncc.ir.op import Op
from tnncc.ir.sizes import require, require_same

_ACTIVATIONS = {b"sigmoid": ops.Sigmoid(), b"tanh": ops.Tanh(), b"relu": ops.Relu()}
_USUAL = {"RNN": [b"tanh"], "GRU": [b"sigmoid", b"tanh"], "LSTM": [b"sigmoid", b"tanh", b"tanh"]}


@translates("CumSum")
def _cumulative_sum(n: OnnxNode) -> Value:
    b, x, axis = n.b, n[0], ops.positive_axis(n.number("axis", 1), n[0].type.rank)
    length, none = x.shape[axis], (0,) * x.type.rank

    def moved(y: Value, distance: int) -> Value:
        distance = minimum(distance, length)
        widths = (*none[:axis], distance, *none[axis + 1 :])
        if n.attribute("reverse", 0):
            return ops.take(b, b(ops.Pad(none, widths), y), {axis: ops.Steps(distance, length)})
        return ops.take(b, b(ops.Pad(widths, none), y), {axis: ops.Steps(0, length)})

    x = moved(x, 1) if n.attribute("exclusive", 0) else x
    if is_symbolic(length):
        backward = {axis: ops.Steps(length - 1, length, -1)} if n.attribute("reverse", 0) else {}
        return ops.take(b, b(ops.CumulativeSum(axis), ops.take(b, x, backward)), backward)
    # Each round adds the sums so far, moved twice as far as in the round before. That is all in vectors, and in ops
    # that TNN has.
    n.ignore("reverse")
    for power in range(max(length - 1, 0).bit_length()):
        x = b(ops.Add(), x, moved(x, 1 << power))
    return x


@translates("ReverseSequence")
def _reverse_sequence(n: OnnxNode) -> Value:
    b, x, axes = n.b, n.ranked(0, 2), (n.attribute("time_axis", 0), n.attribute("batch_axis", 1))
    require(sorted(axes) == [0, 1], f"its axes must be 0 and 1, not {list(axes)}")
    time, batch = axes
    require_same(n[1].shape, [x.shape[batch]], f"the lengths {n[1].type} do not fit {x.type}")
    lengths = ops.unsqueeze(b, b(ops.Minimum(), n[1], ops.size_tensor(b, x.shape[time])), [time])
    places = [ops.positions(b, x.shape[axis], axis, 2) for axis in range(2)]
    mirrored = b(ops.Sub(), b(ops.Sub(), lengths, np.int64(1)), places[time])
    places[time] = b(ops.Where(), b(ops.Less(), places[time], lengths), mirrored, places[time])
    rows = b(ops.Add(), b(ops.Mul(), places[0], ops.size_tensor(b, x.shape[1])), places[1])
    return b(ops.Gather(), ops.reshape(b, x, (x.shape[0] * x.shape[1], *x.shape[2:])), rows)


def _activations(n: OnnxNode, kind: str, directions: int) -> list[Op]:
    count = len(_USUAL[kind])
    names = [name.lower() for name in n.attribute("activations", _USUAL[kind] * directions)][: count * directions]
    is_plain = names == names[:count] * directions and len(names) >= count and _ACTIVATIONS.keys() >= set(names)
    if not is_plain or "clip" in n.attributes or n.attribute("input_forget", 0):
        raise UnsupportedError("other activations, clipping and coupled gates are not supported")
    n.ignore("activation_alpha", "activation_beta")  # these activations have no parameters
    return [_ACTIVATIONS[name] for name in names[:count]]


@translates(
    *_USUAL,
    exceptions="activations other than sigmoid, tanh and ReLU, or that differ by direction; `clip`; `input_forget`",
)
def _recurrent(n: OnnxNode) -> list[Value]:
    return _layer(n, n.kind, n.ranked(1, 3, 3), n.ranked(2, 3, 3))


@translates("com.microsoft.DynamicQuantizeLSTM", exceptions="as `LSTM`")
def _quantized_lstm(n: OnnxNode) -> list[Value]:
    b = n.b

    def per_filter(x: Value) -> Value:
        return ops.reshape(b, x if x.type.dtype == "f32" else b(ops.Cast("f32"), x), (n[1].shape[0], -1, 1))

    def centred(weights: Value, zero: Value) -> Value:
        return b(ops.Sub(), b(ops.Transpose((0, 2, 1)), b(ops.Cast("f32"), weights)), per_filter(zero))

    inputs, states = centred(n.ranked(1, 3, 3), n[9]), centred(n.ranked(2, 3, 3), n[11])
    scales = (b(ops.Broadcast(inputs.shape[:2]), ops.reshape(b, n[i], (inputs.shape[0], -1))) for i in (8, 10))
    return _layer(n, "LSTM", inputs, states, *scales)


def _layer(n: OnnxNode, kind: str, inputs: Value, states: Value, *scales: Value) -> list[Value]:
    """Given the weights for its input and for its state and, if those are whole numbers, the scales of each."""
    b, batch_first, direction = (
        n.b,
        n.attribute("layout", 0),
        n.choice("direction", "forward", "reverse", "bidirectional"),
    )
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]

    def time_first(x: Value) -> Value:
        return b(ops.Transpose((1, 0, 2)), x) if batch_first else x

    def start(index: int) -> Value | None:
        return time_first(n[index]) if n.optional(index) else None

    x, size = time_first(n[0]), states.shape[2]
    require(n.attribute("hidden_size", size) == size, f"hidden_size does not fit the weights {states.type}")
    lengths, activations = n.optional(4), _activations(n, kind, len(backward))
    if lengths and lengths.is_constant and set(lengths.data.ravel().tolist()) == {x.shape[0]}:
        lengths = None
    starts = [start(5), start(6)] if kind == "LSTM" else [start(5)]
    layer = Recurrence(inputs, states, n.optional(3), backward, starts, lengths, *scales)
    if kind == "LSTM":
        y, *finals = lstm(b, x, layer, activations, peepholes=n.optional(7))
    elif kind == "GRU":
        y, *finals = gru(b, x, layer, activations, bool(n.attribute("linear_before_reset", 0)))
    else:
        y, *finals = rnn(b, x, layer, activations)
    y = b(ops.Transpose((2, 0, 1, 3)), y) if batch_first else y
    return [y, *map(time_first, finals)]
