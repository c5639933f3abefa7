"""ONNX's ops that run along a sequence. Its length is known, so they unroll."""

from tnncc.errors import UnsupportedError
from tnncc.formats.composites.recurrent import Recurrence, gru, lstm
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.op import require

_ACTIVATIONS = {"GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}


@translates("CumSum")
def _cumulative_sum(n: OnnxNode) -> Value:
    """Each round adds the sums so far, moved twice as far as in the round before."""
    b, x, axis = n.b, n[0], ops.positive_axis(n.numbers("axis", 1)[0], n[0].type.rank)
    length, none = x.shape[axis], (0,) * x.type.rank

    def moved(y: Value, distance: int) -> Value:
        widths = (*none[:axis], distance, *none[axis + 1 :])
        if n.attribute("reverse", 0):
            return ops.take(b, b(ops.Pad(none, widths), y), {axis: range(distance, distance + length)})
        return ops.take(b, b(ops.Pad(widths, none), y), {axis: range(length)})

    x = moved(x, 1) if n.attribute("exclusive", 0) else x
    for power in range((length - 1).bit_length()):
        x = b(ops.Add(), x, moved(x, 1 << power))
    return x


def _check_plain(n: OnnxNode, length: int, directions: int) -> None:
    usual = _ACTIVATIONS[n.kind] * directions
    if n.attribute("activations", usual) != usual or "clip" in n.attributes or n.attribute("input_forget", 0):
        raise UnsupportedError("other activations, clipping and coupled gates are not supported")
    n.ignore("activation_alpha", "activation_beta")  # the usual activations have no parameters
    if set(n.numbers("sequence_lens", 4, [length])) != {length}:
        raise UnsupportedError("sequences of several lengths are not supported")


@translates("LSTM", "GRU", exceptions="other activations; `clip`; `input_forget`; sequences of several lengths")
def _recurrent(n: OnnxNode) -> list[Value]:
    b, batch_first, direction = n.b, n.attribute("layout", 0), n.attribute("direction", "forward")
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]

    def time_first(x: Value) -> Value:
        return b(ops.Transpose((1, 0, 2)), x) if batch_first else x

    def start(index: int) -> Value | None:
        return time_first(n[index]) if n.optional(index) else None

    x, size = time_first(n[0]), n[2].shape[2]
    require(n.attribute("hidden_size", size) == size, f"hidden_size does not fit the weights {n[2].type}")
    _check_plain(n, x.shape[0], len(backward))
    layer = Recurrence(n[1], n[2], n.optional(3), backward)
    if n.kind == "LSTM":
        y, *finals = lstm(b, x, layer, [start(5), start(6)], peepholes=n.optional(7))
    else:
        y, *finals = gru(b, x, layer, start(5), bool(n.attribute("linear_before_reset", 0)))
    y = b(ops.Transpose((2, 0, 1, 3)), y) if batch_first else y
    return [y, *map(time_first, finals)]
