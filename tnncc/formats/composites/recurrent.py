"""Recurrent layers: one product for all the inputs of a sequence, and then a loop over its steps."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tnncc.formats.composites import control, dynamic
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.expression import Apply, Argument, Expression, Number
from tnncc.ir.graph import Value
from tnncc.ir.op import Op
from tnncc.ir.ops.quantized import weight_zeros
from tnncc.ir.sizes import require, require_same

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
    input_scales: Value | None = None  # [directions, gates * size]. With them, the input is quantized at run time
    state_scales: Value | None = None  # the same for the state. With either, its weights are whole numbers


def _f(op: Op, *operands: Expression) -> Expression:
    return Apply(op, operands)


_add, _mul = functools.partial(_f, ops.Add()), functools.partial(_f, ops.Mul())


def _exact(expression: Expression) -> Expression:
    """With the same bits on every instruction set, so that all round the state to the same bytes."""

    def exactly(op: Op, *operands: Expression) -> Expression:
        return Apply(ops.Exact(op) if isinstance(op, ops.Sigmoid | ops.Tanh) else op, operands)

    return expression.fold(Argument, Number, exactly)


class _Direction:
    """One direction of a layer on `x` [length, batch, features]. Its series are [steps, batch, size], by its steps."""

    def __init__(self, b: Builder, x: Value, layer: Recurrence, gates: int, index: int) -> None:
        weights = layer.state_weights.type
        require(x.type.rank == weights.rank == 3, f"weights {weights} do not fit {x.type}")
        self.b = b
        self.layer = layer
        self.gates = gates
        self.index = index
        (self.steps, batch, features), self.size = x.shape, weights.shape[2]
        self.x, rows = self._ordered(x), gates * self.size
        self.input_weights = self.own(layer.input_weights, rows, features)
        self.state_weights = self.own(layer.state_weights, rows, self.size)
        self.input_biases, self.state_biases = ops.split(b, self.own(layer.biases, 2 * rows), 0, [rows] * 2)
        self.starts = [self.own(start, batch, self.size) for start in layer.starts]
        self.within = layer.lengths and self._within(layer.lengths)

    def own(self, value: Value | None, *shape: int) -> Value:
        """This direction's part of an operand."""
        shape = (len(self.layer.backward), *shape)
        value = value or self.b(ops.Broadcast(shape), 0.0)
        require_same(value.shape, shape, f"expected the shape {list(shape)}, not {value.type}")
        return ops.pick(self.b, value, self.index)

    def _ordered(self, x: Value) -> Value:
        """From the order of time to that of the steps, or back."""
        return (
            ops.take(self.b, x, {0: ops.Steps(self.steps - 1, self.steps, -1)})
            if self.layer.backward[self.index]
            else x
        )

    def _within(self, lengths: Value) -> Value:
        """A series that says whether each step is within its sequence."""
        require_same(lengths.shape, self.x.shape[1:2], f"the lengths {lengths.type} do not fit {self.x.type}")
        times = self._ordered(ops.positions(self.b, self.steps, 0, 3))
        return self.b(ops.Less(), times, ops.unsqueeze(self.b, self.b(ops.Cast("i64"), lengths), [1]))

    def per_unit(self, values: Value) -> list[Value]:
        """A vector, cut into series that never change."""
        return ops.split(
            self.b, ops.unsqueeze(self.b, values, [0, 1]), 2, [self.size] * (values.type.size // self.size)
        )

    def projections(self, with_state_biases: int | None = None) -> list[Value]:
        """A series for each gate: the input's part of its sum. The state's biases are in all, or in the first few."""
        b, (steps, batch, _) = self.b, self.x.shape
        is_taken = np.arange(self.gates * self.size) // self.size < (with_state_biases or self.gates)
        biases = b(ops.Add(), self.input_biases, b(ops.Where(), is_taken, self.state_biases, 0.0))
        rows = ops.reshape(b, self.x, (steps * batch, -1))
        if scales := self.layer.input_scales:
            projected = dynamic.dense(b, rows, self.input_weights, self.own(scales, *biases.shape), biases)
        else:
            projected = b(ops.Dense(), rows, self.input_weights, biases)
        return ops.split(b, ops.reshape(b, projected, (steps, batch, -1)), 2, [self.size] * self.gates)

    def loop(self, cell: Cell, inputs: Sequence[Value]) -> Value:
        b, count = self.b, len(self.starts)
        arguments = [Argument(index) for index in range(self.gates + count + len(inputs) + 1)]
        states, (*terms, within) = arguments[self.gates : self.gates + count], arguments[self.gates + count :]
        new = cell(arguments[: self.gates], states, terms)
        if self.within:
            new, inputs = [_f(ops.Where(), within, *pair) for pair in zip(new, states)], [*inputs, self.within]
        op, starts = ops.Recurrent(self.steps, tuple(new)), ops.stack(b, self.starts)
        if self.layer.state_scales:
            return self._quantized_loop(op, starts, inputs)
        return b(op, self.state_weights, starts, *inputs)

    def _quantized_loop(self, op: ops.Recurrent, starts: Value, inputs: Sequence[Value]) -> Value:
        """The weights become bytes, and their scales become more inputs, by which the cell multiplies the products."""
        b, weights = self.b, self.state_weights
        scales = self.own(self.layer.state_scales, self.gates * self.size)
        if not weights.is_constant or (zeros := weight_zeros(weights.data)) is None:
            return b(op, b(ops.Mul(), weights, ops.unsqueeze(b, scales, [1])), starts, *inputs)
        first_scale = self.gates + len(self.starts) + len(inputs)
        arguments: dict[int, Expression] = {index: Argument(index) for index in range(first_scale)}
        arguments |= {gate: _mul(Argument(gate), Argument(first_scale + gate)) for gate in range(self.gates)}
        cell = [_exact(state.substitute(arguments)) for state in op.cell]
        integers = (weights.data + zeros[:, None]).astype(np.int8)
        op = op.replace(cell=cell, weight_zero=zeros if zeros.any() else [0])
        return b(op, integers, starts, *inputs, *self.per_unit(scales))

    def results(self, history: Value) -> list[Value]:
        """From every step's states, the hidden ones [length, 1, batch, size], and then each last state."""
        b, last, hidden = self.b, ops.pick(self.b, history, self.steps - 1), ops.take(self.b, history, {1: range(1)})
        if self.within and self.layer.lengths:
            hidden = b(ops.Where(), ops.unsqueeze(b, self.within, [1]), hidden, 0.0)
            is_empty = b(ops.Less(), ops.unsqueeze(b, b(ops.Cast("f32"), self.layer.lengths), [1]), 1.0)
            last = b(ops.Where(), is_empty, 0.0, last)  # as in ONNX Runtime
        return [self._ordered(hidden), *ops.split(b, last, 0, [1] * len(self.starts))]


def _run(b: Builder, x: Value, layer: Recurrence, gates: int, history: Callable[[_Direction], Value]) -> list[Value]:
    """The hidden states [length, directions, batch, size], and each last state [directions, batch, size].

    One direction is finished before the next starts, so that only its weights need stay in the cache.
    """
    directions = (_Direction(b, x, layer, gates, index) for index in range(len(layer.backward)))
    hidden, *lasts = zip(*(each.results(history(each)) for each in directions))
    return [ops.concat(b, hidden, 1), *(ops.concat(b, parts, 0) for parts in lasts)]


def rnn(b: Builder, x: Value, layer: Recurrence, activations: Sequence[Op]) -> list[Value]:
    def cell(products: Terms, states: Terms, inputs: Terms) -> Terms:
        return [_f(activations[0], _add(*products, *inputs))]

    return _run(b, x, layer, 1, lambda run: run.loop(cell, run.projections()))


def lstm(
    b: Builder, x: Value, layer: Recurrence, activations: Sequence[Op], peepholes: Value | None = None
) -> list[Value]:
    """Its states are the hidden one and the cell."""
    gate, news, output = activations

    def cell(products: Terms, states: Terms, inputs: Terms) -> Terms:
        sums, holes = list(map(_add, products, inputs)), inputs[4:]

        def opened(index: int, memory: Expression) -> Expression:
            return _f(gate, _add(sums[index], _mul(memory, holes[index])) if holes else sums[index])

        memory = _add(_mul(opened(2, states[1]), states[1]), _mul(opened(0, states[1]), _f(news, sums[3])))
        return [_mul(opened(1, memory), _f(output, memory)), memory]

    def history(run: _Direction) -> Value:
        holes = run.per_unit(run.own(peepholes, 3 * run.size)) if peepholes else []
        return run.loop(cell, [*run.projections(), *holes])

    return _run(b, x, layer, 4, history)


def gru(b: Builder, x: Value, layer: Recurrence, activations: Sequence[Op], linear_before_reset: bool) -> list[Value]:
    gate, news = activations

    def cell(products: Terms, states: Terms, inputs: Terms) -> Terms:
        update, reset = (_f(gate, _add(products[i], inputs[i])) for i in (0, 1))
        new = _f(news, _add(_mul(_add(products[2], inputs[3]), reset), inputs[2]))
        return [_add(new, _mul(update, _f(ops.Sub(), states[0], new)))]

    def history(run: _Direction) -> Value:
        if not linear_before_reset:
            return _gru_that_resets_first(run, gate, news)
        return run.loop(cell, [*run.projections(with_state_biases=2), run.per_unit(run.state_biases)[2]])

    return _run(b, x, layer, 3, history)


def _gru_that_resets_first(run: _Direction, gate: Op, news: Op) -> Value:
    """Its step has two products, one after the other, so it is a loop of the graph."""
    b, inputs, yes = run.b, run.projections(), run.b.constant(True)
    weights, no_bias = ops.split(b, run.state_weights, 0, [run.size] * 3), b.constant(np.zeros(run.size))

    def step(trip: Value, hidden: Value) -> list[Value]:
        def total(index: int, state: Value) -> Value:
            return b(ops.Add(), b(ops.Dense(), state, weights[index], no_bias), b(ops.Gather(), inputs[index], trip))

        update, reset = b(gate, total(0, hidden)), b(gate, total(1, hidden))
        new = b(news, total(2, b(ops.Mul(), hidden, reset)))
        new = b(ops.Add(), new, b(ops.Mul(), update, b(ops.Sub(), hidden, new)))
        if run.within:
            new = b(ops.Where(), b(ops.Gather(), run.within, trip), new, hidden)
        return [yes, new, new]

    _, history = control.loop(b, run.steps, yes, run.starts, step)
    return ops.unsqueeze(b, history, [1])
