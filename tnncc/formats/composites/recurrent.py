"""Recurrent layers: one product for all the inputs of a sequence, and then a loop over its steps."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tnncc import limits
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.expression import Apply, Argument, Expression
from tnncc.ir.graph import Value
from tnncc.ir.op import Op, require
from tnncc.ir.ops.recurrent import in_panels
from tnncc.ir.types import along

Terms = Sequence[Expression]
Cell = Callable[[Terms, Terms, Terms], Terms]  # from the products, the old states and the inputs, to the new states


class Recurrence(NamedTuple):
    """A layer in ONNX's layout, where the first axis of each weight and state counts the directions."""

    input_weights: Value  # [directions, gates * size, features]
    state_weights: Value  # [directions, gates * size, size]
    biases: Value | None  # [directions, 2 * gates * size]
    backward: Sequence[bool]  # for each direction
    starts: Sequence[Value | None]  # each [directions, batch, size]. One that is not given is zeros
    lengths: Value | None = None  # of each sequence in the batch. Beyond its length, its results are zeros


def _f(op: Op, *operands: Expression) -> Expression:
    return Apply(op, operands)


_add, _mul = functools.partial(_f, ops.Add()), functools.partial(_f, ops.Mul())


def rnn(b: Builder, x: Value, layer: Recurrence, activations: Sequence[Op]) -> list[Value]:
    run = _Run(b, x, layer, gates=1)
    return run.loop(lambda products, _, inputs: [_f(activations[0], _add(*products, *inputs))], run.projections())


def lstm(
    b: Builder, x: Value, layer: Recurrence, activations: Sequence[Op], peepholes: Value | None = None
) -> list[Value]:
    """Its states are the hidden one and the cell."""
    run, (gate, news, output) = _Run(b, x, layer, gates=4), activations

    def cell(products: Terms, states: Terms, inputs: Terms) -> Terms:
        sums, holes = list(map(_add, products, inputs)), inputs[4:]

        def opened(index: int, memory: Expression) -> Expression:
            return _f(gate, _add(sums[index], _mul(memory, holes[index])) if holes else sums[index])

        memory = _add(_mul(opened(2, states[1]), states[1]), _mul(opened(0, states[1]), _f(news, sums[3])))
        return [_mul(opened(1, memory), _f(output, memory)), memory]

    return run.loop(cell, [*run.projections(), *(run.per_unit(peepholes, 3) if peepholes else [])])


def gru(b: Builder, x: Value, layer: Recurrence, activations: Sequence[Op], linear_before_reset: bool) -> list[Value]:
    run, (gate, news) = _Run(b, x, layer, gates=3), activations
    if not linear_before_reset:
        return _gru_that_resets_first(run, gate, news)

    def cell(products: Terms, states: Terms, inputs: Terms) -> Terms:
        update, reset = (_f(gate, _add(products[i], inputs[i])) for i in (0, 1))
        new = _f(news, _add(_mul(_add(products[2], inputs[3]), reset), inputs[2]))
        return [_add(new, _mul(update, _f(ops.Sub(), states[0], new)))]

    return run.loop(cell, [*run.projections(with_state_biases=2), run.per_unit(run.state_biases, 3)[2]])


def _gru_that_resets_first(run: "_Run", gate: Op, news: Op) -> list[Value]:
    """Its step has two products, one after the other, so it is unrolled."""
    b, size, inputs, histories = run.b, run.size, run.projections(), []
    limits.check("the length of the sequence", run.steps, limits.WINDOW)
    for direction in range(len(run.layer.backward)):
        weights = ops.split(b, _row(b, run.state_weights, direction), 0, [size] * 3)
        hidden, history, no_bias = _row(b, run.starts[0], direction), [], b.constant(np.zeros(size))
        for step in range(run.steps):
            parts = [_row(b, _row(b, x, step), direction) for x in inputs]
            update, reset = (
                b(gate, b(ops.Add(), b(ops.Dense(), hidden, weights[i], no_bias), parts[i])) for i in (0, 1)
            )
            new = b(news, b(ops.Add(), b(ops.Dense(), b(ops.Mul(), hidden, reset), weights[2], no_bias), parts[2]))
            new = b(ops.Add(), new, b(ops.Mul(), update, b(ops.Sub(), hidden, new)))
            hidden = b(ops.Where(), _row(b, _row(b, run.within, step), direction), new, hidden) if run.within else new
            history.append(hidden)
        histories.append(ops.reshape(b, ops.concat(b, history, 0), (run.steps, 1, 1, -1, size)))
    return run.results(ops.concat(b, histories, 2))


def _row(b: Builder, x: Value, index: int) -> Value:
    return ops.squeeze(b, ops.take(b, x, {0: range(index, index + 1)}), [0])


class _Run:
    """A layer on `x` [length, batch, features]. Its series are [steps, directions, batch, size], in order of steps."""

    def __init__(self, b: Builder, x: Value, layer: Recurrence, gates: int) -> None:
        weights = layer.state_weights.type
        require(x.type.rank == weights.rank == 3, f"weights {weights} do not fit {x.type}")
        self.b, self.x, self.layer, self.gates = b, x, layer, gates
        (self.steps, batch, features), self.size = x.shape, weights.shape[2]
        rows = gates * self.size
        self.input_weights = self._operand(layer.input_weights, rows, features)
        self.state_weights = self._operand(layer.state_weights, rows, self.size)
        self.input_biases, self.state_biases = ops.split(b, self._operand(layer.biases, 2 * rows), 1, [rows] * 2)
        self.starts = [self._operand(start, batch, self.size) for start in layer.starts]
        self.within = layer.lengths and self._within(layer.lengths)

    def _operand(self, value: Value | None, *shape: int) -> Value:
        shape = (len(self.layer.backward), *shape)
        value = value or self.b(ops.Broadcast(shape), 0.0)
        require(value.shape == shape, f"expected the shape {list(shape)}, not {value.type}")
        return value

    def _within(self, lengths: Value) -> Value:
        """A series that says whether each step is within its sequence."""
        require(lengths.shape == self.x.shape[1:2], f"the lengths {lengths.type} do not fit {self.x.type}")
        times = np.stack([np.arange(self.steps)[:: -1 if backward else 1] for backward in self.layer.backward], 1)
        lengths = ops.unsqueeze(self.b, self.b(ops.Cast("i64"), lengths), [1])
        return self.b(ops.Less(), times[:, :, None, None], lengths)

    def _in_direction(self, x: Value, backward: bool) -> Value:
        return ops.take(self.b, x, {0: range(self.steps)[::-1]}) if backward else x

    def per_unit(self, values: Value, count: int) -> list[Value]:
        """[directions, count * size] as so many series that never change."""
        values = ops.unsqueeze(self.b, self._operand(values, count * self.size), [0, 2])
        return ops.split(self.b, values, 3, [self.size] * count)

    def projections(self, with_state_biases: int | None = None) -> list[Value]:
        """A series for each gate: the input's part of its sum. The state's biases are in all, or in the first few."""
        b, (steps, batch, _), parts = self.b, self.x.shape, []
        is_taken = np.arange(self.gates * self.size) // self.size < (with_state_biases or self.gates)
        biases = b(ops.Add(), self.input_biases, b(ops.Where(), along(is_taken, 1, 2), self.state_biases, 0.0))
        for index, backward in enumerate(self.layer.backward):
            rows = ops.reshape(b, self._in_direction(self.x, backward), (steps * batch, -1))
            projected = b(ops.Dense(), rows, _row(b, self.input_weights, index), _row(b, biases, index))
            parts.append(ops.reshape(b, projected, (steps, 1, batch, -1)))
        return ops.split(b, ops.concat(b, parts, 1), 3, [self.size] * self.gates)

    def loop(self, cell: Cell, inputs: Sequence[Value]) -> list[Value]:
        b, count = self.b, len(self.starts)
        arguments = [Argument(index) for index in range(self.gates + count + len(inputs) + 1)]
        states, (*terms, within) = arguments[self.gates : self.gates + count], arguments[self.gates + count :]
        new = cell(arguments[: self.gates], states, terms)
        if self.within:
            new, inputs = [_f(ops.Where(), within, *pair) for pair in zip(new, states)], [*inputs, self.within]
        starts = ops.concat(b, [ops.unsqueeze(b, start, [0]) for start in self.starts], 0)
        return self.results(b(ops.Recur(self.steps, tuple(new)), in_panels(b, self.state_weights), starts, *inputs))

    def results(self, history: Value) -> list[Value]:
        """From every step's states, the hidden ones [length, directions, batch, size], and then each last state."""
        b, last = self.b, _row(self.b, history, self.steps - 1)
        hidden = ops.squeeze(b, ops.take(b, history, {1: range(1)}), [1])
        if self.within:
            hidden = b(ops.Where(), self.within, hidden, 0.0)
            is_empty = b(ops.Less(), ops.unsqueeze(b, b(ops.Cast("f32"), self.layer.lengths), [1]), 1.0)
            last = b(ops.Where(), is_empty, 0.0, last)  # as in ONNX Runtime
        parts = ops.split(b, hidden, 1, [1] * len(self.layer.backward))
        in_time = ops.concat(b, list(map(self._in_direction, parts, self.layer.backward)), 1)
        return [in_time, *(_row(b, last, index) for index in range(len(self.starts)))]
