"""ONNX's ops that run along a sequence. Its length is known, so they unroll."""

from collections.abc import Callable

import numpy as np

from tnncc import limits
from tnncc.errors import UnsupportedError
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.op import require

_GATES = {"GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}

Step = Callable[[Value, list[Value]], list[Value]]  # from an input's projection and the states, to the next states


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


def _row(b: Builder, x: Value, index: int) -> Value:
    return b(ops.Gather(), x, np.int64(index))


def _gates(b: Builder, x: Value, count: int, axis: int = 1) -> list[Value]:
    return ops.split(b, x, axis, [x.shape[axis] // count] * count)


def _lstm_step(n: OnnxNode, weights: Value, bias: Value, direction: int) -> Step:
    b = n.b
    peepholes = _gates(b, _row(b, n[7], direction), 3, 0) if n.optional(7) else []

    def gate(x: Value, cell: Value, index: int) -> Value:
        return b(ops.Sigmoid(), b(ops.Add(), x, b(ops.Mul(), cell, peepholes[index])) if peepholes else x)

    def step(x: Value, states: list[Value]) -> list[Value]:
        hidden, cell = states
        enter, leave, keep, news = _gates(b, b(ops.Add(), b(ops.Dense(), hidden, weights, bias), x), 4)
        kept = b(ops.Mul(), gate(keep, cell, 2), cell)
        cell = b(ops.Add(), kept, b(ops.Mul(), gate(enter, cell, 0), b(ops.Tanh(), news)))
        return [b(ops.Mul(), gate(leave, cell, 1), b(ops.Tanh(), cell)), cell]

    return step


def _gru_step(n: OnnxNode, weights: Value, bias: Value, direction: int) -> Step:
    b = n.b
    layers = list(zip(_gates(b, weights, 3, 0), _gates(b, bias, 3, 0)))

    def step(x: Value, states: list[Value]) -> list[Value]:
        (hidden,), parts = states, _gates(b, x, 3)
        update, reset = (b(ops.Sigmoid(), b(ops.Add(), b(ops.Dense(), hidden, *layers[i]), parts[i])) for i in (0, 1))
        if n.attribute("linear_before_reset", 0):
            past = b(ops.Mul(), b(ops.Dense(), hidden, *layers[2]), reset)
        else:
            past = b(ops.Dense(), b(ops.Mul(), hidden, reset), *layers[2])
        news = b(ops.Tanh(), b(ops.Add(), past, parts[2]))
        return [b(ops.Add(), news, b(ops.Mul(), update, b(ops.Sub(), hidden, news)))]

    return step


def _check_plain(n: OnnxNode, length: int, directions: int) -> None:
    usual = _ACTIVATIONS[n.kind] * directions
    if n.attribute("activations", usual) != usual or "clip" in n.attributes or n.attribute("input_forget", 0):
        raise UnsupportedError("other activations, clipping and coupled gates are not supported")
    n.ignore("activation_alpha", "activation_beta")  # the usual activations have no parameters
    if set(n.numbers("sequence_lens", 4, [length])) != {length}:
        raise UnsupportedError("sequences of several lengths are not supported")
    limits.check("the length of the sequence", length, limits.WINDOW)


@translates("LSTM", "GRU", exceptions="other activations; `clip`; `input_forget`; sequences of several lengths")
def _recurrent(n: OnnxNode) -> list[Value]:
    b, batch_first, direction = n.b, n.attribute("layout", 0), n.attribute("direction", "forward")
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]

    def time_first(x: Value) -> Value:
        return b(ops.Transpose((1, 0, 2)), x) if batch_first else x

    def stack(parts: list[Value]) -> Value:
        return ops.concat(b, [ops.unsqueeze(b, part, [0]) for part in parts], 0)

    x, size = time_first(n[0]), n[2].shape[2]
    length, batch, _ = x.shape
    require(n.attribute("hidden_size", size) == size, f"hidden_size does not fit the weights {n[2].type}")
    _check_plain(n, length, len(backward))
    zeros = b(ops.Broadcast((len(backward), batch, size)), 0.0)
    starts = [time_first(n[i]) if n.optional(i) else zeros for i in ((5, 6) if n.kind == "LSTM" else (5,))]
    biases = n.optional(3) or b(ops.Broadcast((len(backward), 2 * _GATES[n.kind] * size)), 0.0)
    sequences, finals = [], []
    for index, reverse in enumerate(backward):
        input_bias, state_bias = _gates(b, _row(b, biases, index), 2, 0)
        projected = b(ops.Dense(), ops.reshape(b, x, (length * batch, -1)), _row(b, n[1], index), input_bias)
        step = (_lstm_step if n.kind == "LSTM" else _gru_step)(n, _row(b, n[2], index), state_bias, index)
        states, outputs = [_row(b, start, index) for start in starts], {}
        for time in sorted(range(length), reverse=reverse):
            states = step(ops.take(b, projected, {0: range(time * batch, (time + 1) * batch)}), states)
            outputs[time] = states[0]
        sequences.append(
            ops.reshape(b, ops.concat(b, [outputs[time] for time in range(length)], 0), (length, 1, batch, -1))
        )
        finals.append(states)
    y = ops.concat(b, sequences, 1)
    y = b(ops.Transpose((2, 0, 1, 3)), y) if batch_first else y
    return [y, *(time_first(stack(list(parts))) for parts in zip(*finals))]
