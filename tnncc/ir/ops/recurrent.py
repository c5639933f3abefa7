"""A loop over time, in which each step multiplies a state by weights and then updates all states."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.ir.builder import Builder
from tnncc.ir.expression import Expression
from tnncc.ir.graph import Value
from tnncc.ir.index import Index
from tnncc.ir.needs import ROW_MAJOR, Need, Needs
from tnncc.ir.op import Op, require_float
from tnncc.ir.ops import shape as shapes
from tnncc.ir.ops.conv import Dense
from tnncc.ir.ops.elementwise import broadcast_shape
from tnncc.ir.sizes import require, require_same
from tnncc.ir.types import Array, TensorType

PANEL = 16  # units whose weights lie together: a cache line of them for each gate


class Recur(Op, name="recur"):
    """recur(weights, starts, *inputs) gives every step's states, as [steps, states, batch, size].

    `starts` are the states before the first step, and each input broadcasts to [steps, batch, size]. A step multiplies
    the first state by each gate's weights, which `in_panels` has arranged. Then `cell` gives each new state. Its
    arguments are those products, the old states, and the step's inputs.
    """

    steps: Index
    cell: tuple[Expression, ...]

    def infer(self, weights: TensorType, starts: TensorType, *inputs: TensorType) -> TensorType:
        require_float(weights, starts)
        require(starts.rank == 3 and starts.shape[0] == len(self.cell), f"the states {starts} do not fit the cell")
        state, size = TensorType(starts.shape[1:]), starts.shape[2]
        fits = weights.rank == 4 and weights.shape == (-(-size // PANEL), size, weights.shape[2], PANEL)
        require(fits and self.steps > 0, f"weights {weights} do not fit {self.steps} steps of {starts}")
        series = TensorType((self.steps, *state.shape))
        for x in inputs:
            fits = x.rank == 3 and x.dtype in ("f32", "bool")
            require_same(
                broadcast_shape(x, series) if fits else (), series.shape, f"the input {x} does not fit {series}"
            )
        arguments = [state] * (weights.shape[2] + len(self.cell)) + [TensorType((), x.dtype) for x in inputs]
        require_float(*(expression.infer(arguments) for expression in self.cell))
        return TensorType((self.steps, *starts.shape))

    def reference(self, weights: Array, starts: Array, *inputs: Array) -> Array:
        _, size, gates, _ = weights.shape
        matrices = weights.transpose(2, 1, 0, 3).reshape(gates, size, -1)[..., :size]
        result = np.empty((self.steps, *starts.shape), np.float32)
        for step, states in enumerate([starts, *result[:-1]]):
            arguments = [*(states[0] @ matrices), *states, *(x[step % len(x)] for x in inputs)]
            for state, expression in zip(result[step], self.cell):
                state[:] = expression.evaluate(arguments)
        return result

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * self.steps * math.prod(result.shape[2:]) * math.prod(operands[0].shape[1:3])

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([ROW_MAJOR, ROW_MAJOR, *[Need(contiguous=2)] * len(operands[2:])], ROW_MAJOR)

    def unrolled(self, b: Builder, weights: Value, starts: Value, *inputs: Value) -> Value:
        """The same with no loop, for a format that has none."""
        limits.check("the length of the sequence", operator.index(self.steps), limits.WINDOW)
        _, size, gates, _ = weights.shape
        rows = shapes.reshape(b, b(shapes.Transpose((2, 0, 3, 1)), weights), (gates, -1, size))
        rows, no_bias = shapes.reshape(b, shapes.take(b, rows, {1: range(size)}), (-1, size)), np.zeros(gates * size)
        states, history = [shapes.pick(b, starts, index) for index in range(len(self.cell))], []
        for step in range(self.steps):
            products = shapes.split(b, b(Dense(), states[0], rows, no_bias), 1, [size] * gates)
            arguments = [*products, *states, *(shapes.pick(b, x, step % x.shape[0]) for x in inputs)]
            states = Expression.fold_together(self.cell, arguments.__getitem__, b.constant, b)
            history += states
        return shapes.reshape(b, shapes.concat(b, history, 0), (self.steps, *starts.shape))


def in_panels(b: Builder, weights: Value) -> Value:
    """From [gates * size, size], a row for each product, to [panels, size, gates, PANEL]."""
    size = weights.shape[1]
    weights = b(shapes.Pad((0, 0, 0), (0, -size % PANEL, 0)), shapes.reshape(b, weights, (-1, size, size)))
    return b(shapes.Transpose((1, 3, 0, 2)), shapes.reshape(b, weights, (weights.shape[0], -1, PANEL, size)))
