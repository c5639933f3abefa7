"""A loop over time, in which each step multiplies a state by weights and then updates all states."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.ir.builder import Builder
from tnncc.ir.expression import Expression
from tnncc.ir.graph import Value
from tnncc.ir.needs import ROW_MAJOR, Need, Needs
from tnncc.ir.op import Op, require, require_float
from tnncc.ir.ops import shape as shapes
from tnncc.ir.ops.conv import Dense
from tnncc.ir.ops.elementwise import broadcast_shape
from tnncc.ir.types import Array, TensorType

PANEL = 16  # units whose weights lie together: a cache line of them for each gate


class Recur(Op, name="recur"):
    """recur(weights, starts, *inputs) gives every step's states, as [steps, states, groups, batch, size].

    `starts` are the states before the first step, and each input broadcasts to [steps, groups, batch, size]. Each
    group has its own weights, as `in_panels` arranges them. A step multiplies the first state by each gate's weights.
    Then `cell` gives each new state. Its arguments are those products, the old states, and the step's inputs.
    """

    steps: int
    cell: tuple[Expression, ...]

    def infer(self, weights: TensorType, starts: TensorType, *inputs: TensorType) -> TensorType:
        require_float(weights, starts)
        require(starts.rank == 4 and starts.shape[0] == len(self.cell), f"the states {starts} do not fit the cell")
        state, (_, groups, _, size) = TensorType(starts.shape[1:]), starts.shape
        fits = weights.rank == 5 and weights.shape == (groups, -(-size // PANEL), size, weights.shape[3], PANEL)
        require(fits and self.steps > 0, f"weights {weights} do not fit {self.steps} steps of {starts}")
        series = TensorType((self.steps, *state.shape))
        for x in inputs:
            fits = x.rank == 4 and x.dtype in ("f32", "bool") and broadcast_shape(x, series) == series.shape
            require(fits, f"the input {x} does not fit {series}")
        arguments = [state] * (weights.shape[3] + len(self.cell)) + [TensorType((), x.dtype) for x in inputs]
        require_float(*(expression.infer(arguments) for expression in self.cell))
        return TensorType((self.steps, *starts.shape))

    def reference(self, weights: Array, starts: Array, *inputs: Array) -> Array:
        _, groups, _, size = starts.shape
        matrices = weights.transpose(3, 0, 2, 1, 4).reshape(weights.shape[3], groups, size, -1)[..., :size]
        result = np.empty((self.steps, *starts.shape), np.float32)
        for step, states in enumerate([starts, *result[:-1]]):
            arguments = [*(states[0] @ matrices), *states, *(x[step % len(x)] for x in inputs)]
            for state, expression in zip(result[step], self.cell):
                state[:] = expression.evaluate(arguments)
        return result

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * self.steps * math.prod(result.shape[2:]) * math.prod(operands[0].shape[2:4])

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([ROW_MAJOR, ROW_MAJOR, *[Need(contiguous=3)] * len(operands[2:])], ROW_MAJOR)

    def unrolled(self, b: Builder, weights: Value, starts: Value, *inputs: Value) -> Value:
        """The same with no loop, for a format that has none."""
        limits.check("the length of the sequence", self.steps, limits.WINDOW)
        (count, groups, batch, size), gates = starts.shape, weights.shape[3]
        rows = shapes.reshape(b, b(shapes.Transpose((0, 3, 1, 4, 2)), weights), (groups, gates, -1, size))
        no_bias, results = b.constant(np.zeros(gates * size)), []

        def matrix(x: Value, first: int, group: int) -> Value:
            places = enumerate(index % extent for index, extent in zip((first, group), x.shape))
            return shapes.squeeze(b, shapes.take(b, x, {axis: range(i, i + 1) for axis, i in places}), [0, 1])

        for group in range(groups):
            own = shapes.reshape(b, shapes.take(b, rows, {0: range(group, group + 1), 2: range(size)}), (-1, size))
            states = [matrix(starts, index, group) for index in range(count)]
            history = []
            for step in range(self.steps):
                products = shapes.split(b, b(Dense(), states[0], own, no_bias), 1, [size] * gates)
                arguments = [*products, *states, *(matrix(x, step, group) for x in inputs)]
                states = Expression.fold_together(self.cell, arguments.__getitem__, b.constant, b)
                history += states
            results.append(shapes.reshape(b, shapes.concat(b, history, 0), (self.steps, count, 1, batch, size)))
        return shapes.concat(b, results, 2)


def in_panels(b: Builder, weights: Value) -> Value:
    """From [groups, gates * size, size], a row for each product, to [groups, panels, size, gates, PANEL]."""
    groups, _, size = weights.shape
    weights = shapes.reshape(b, weights, (groups, -1, size, size))
    weights = b(shapes.Pad((0, 0, 0, 0), (0, 0, -size % PANEL, 0)), weights)
    return b(shapes.Transpose((0, 2, 4, 1, 3)), shapes.reshape(b, weights, (*weights.shape[:2], -1, PANEL, size)))
