"""Recurrent layers. The length of the sequence is known, so they unroll."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tnncc import limits
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.op import require

Step = Callable[[Value, list[Value]], list[Value]]  # from an input's projection and the states, to the next states
Cell = Callable[[Value, Value, int], Step]  # from one direction's state weights, state bias and index


class Recurrence(NamedTuple):
    """The weights in ONNX's layout, where the first axis of each counts the directions."""

    input_weights: Value  # [directions, gates * size, features]
    state_weights: Value  # [directions, gates * size, size]
    biases: Value | None  # [directions, 2 * gates * size]
    backward: Sequence[bool]  # for each direction


def _row(b: Builder, x: Value, index: int) -> Value:
    return b(ops.Gather(), x, np.int64(index))


def _gates(b: Builder, x: Value, count: int, axis: int = 1) -> list[Value]:
    return ops.split(b, x, axis, [x.shape[axis] // count] * count)


def lstm(
    b: Builder, x: Value, layer: Recurrence, starts: Sequence[Value | None], peepholes: Value | None = None
) -> list[Value]:
    """`starts` are the hidden state and the cell. See `_unrolled` for the shapes."""

    def cell_of(weights: Value, bias: Value, direction: int) -> Step:
        holes = _gates(b, _row(b, peepholes, direction), 3, 0) if peepholes else []

        def gate(x: Value, cell: Value, index: int) -> Value:
            return b(ops.Sigmoid(), b(ops.Add(), x, b(ops.Mul(), cell, holes[index])) if holes else x)

        def step(x: Value, states: list[Value]) -> list[Value]:
            hidden, cell = states
            enter, leave, keep, news = _gates(b, b(ops.Add(), b(ops.Dense(), hidden, weights, bias), x), 4)
            kept = b(ops.Mul(), gate(keep, cell, 2), cell)
            cell = b(ops.Add(), kept, b(ops.Mul(), gate(enter, cell, 0), b(ops.Tanh(), news)))
            return [b(ops.Mul(), gate(leave, cell, 1), b(ops.Tanh(), cell)), cell]

        return step

    return _unrolled(b, x, layer, starts, cell_of, gates=4)


def gru(b: Builder, x: Value, layer: Recurrence, start: Value | None, linear_before_reset: bool) -> list[Value]:
    def cell_of(weights: Value, bias: Value, direction: int) -> Step:
        dense = list(zip(_gates(b, weights, 3, 0), _gates(b, bias, 3, 0)))

        def step(x: Value, states: list[Value]) -> list[Value]:
            (hidden,), parts = states, _gates(b, x, 3)
            sums = [b(ops.Add(), b(ops.Dense(), hidden, *dense[i]), parts[i]) for i in (0, 1)]
            update, reset = (b(ops.Sigmoid(), total) for total in sums)
            if linear_before_reset:
                past = b(ops.Mul(), b(ops.Dense(), hidden, *dense[2]), reset)
            else:
                past = b(ops.Dense(), b(ops.Mul(), hidden, reset), *dense[2])
            news = b(ops.Tanh(), b(ops.Add(), past, parts[2]))
            return [b(ops.Add(), news, b(ops.Mul(), update, b(ops.Sub(), hidden, news)))]

        return step

    return _unrolled(b, x, layer, [start], cell_of, gates=3)


def _unrolled(
    b: Builder, x: Value, layer: Recurrence, starts: Sequence[Value | None], cell_of: Cell, gates: int
) -> list[Value]:
    """From `x` [length, batch, features] to all hidden states [length, directions, batch, size], and the last states.

    Each first and last state is [directions, batch, size]. One that is not given starts from zero.
    """
    require(
        x.type.rank == layer.state_weights.type.rank == 3, f"weights {layer.state_weights.type} do not fit {x.type}"
    )
    (length, batch, features), directions, size = x.shape, len(layer.backward), layer.state_weights.shape[2]
    limits.check("the length of the sequence", length, limits.WINDOW)

    def operand(value: Value | None, *shape: int) -> Value:
        value = value or b(ops.Broadcast((directions, *shape)), 0.0)
        require(value.shape == (directions, *shape), f"expected the shape {[directions, *shape]}, not {value.type}")
        return value

    input_weights = operand(layer.input_weights, gates * size, features)
    state_weights = operand(layer.state_weights, gates * size, size)
    biases, firsts = operand(layer.biases, 2 * gates * size), [operand(start, batch, size) for start in starts]
    sequences, finals = [], []
    for index, reverse in enumerate(layer.backward):
        input_bias, state_bias = _gates(b, _row(b, biases, index), 2, 0)
        projected = b(ops.Dense(), ops.reshape(b, x, (length * batch, -1)), _row(b, input_weights, index), input_bias)
        step = cell_of(_row(b, state_weights, index), state_bias, index)
        states, hidden = [_row(b, first, index) for first in firsts], {}
        for time in sorted(range(length), reverse=reverse):
            states = step(ops.take(b, projected, {0: range(time * batch, (time + 1) * batch)}), states)
            hidden[time] = states[0]
        sequence = ops.concat(b, [hidden[time] for time in range(length)], 0)
        sequences.append(ops.reshape(b, sequence, (length, 1, batch, size)))
        finals.append([ops.unsqueeze(b, state, [0]) for state in states])
    return [ops.concat(b, sequences, 1), *(ops.concat(b, parts, 0) for parts in zip(*finals))]
