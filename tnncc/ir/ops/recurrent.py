"""A loop over time, in which each step multiplies a state by weights and then updates all states."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.ir.builder import Builder
from tnncc.ir.expression import Expression
from tnncc.ir.graph import Value
from tnncc.ir.index import Index, round_up
from tnncc.ir.needs import ROW_MAJOR, Need, Needs
from tnncc.ir.op import Op, require_float
from tnncc.ir.ops import shape as shapes
from tnncc.ir.ops.conv import Dense
from tnncc.ir.ops.elementwise import Cast, Sub, broadcast_shape
from tnncc.ir.record import Record
from tnncc.ir.schedule import RecurrentTiles
from tnncc.ir.sizes import require, require_same
from tnncc.ir.types import ALIGNMENT, FLOATS, Array, Shape, TensorType


class Recurrent(Op, name="recurrent"):
    """recurrent(weights, starts, *inputs) gives every step's states, as [steps, states, batch, size].

    `starts` are the states before the first step, and each input broadcasts to [steps, batch, size]. A step multiplies
    the first state by the weights, which are [gates * size, size]. Then `cell` gives each new state. Its arguments are
    each gate's products, the old states, and the step's inputs.

    The state is rounded to the type of the weights for that product alone. Beside int8 weights, which count from
    `weight_zero`, it is quantized at each step as by ONNX's DynamicQuantizeLinear.
    """

    steps: Index
    cell: tuple[Expression, ...]
    weight_zero: tuple[int, ...] = (0,)
    schedule: RecurrentTiles | None = None

    def infer(self, weights: TensorType, starts: TensorType, *inputs: TensorType) -> TensorType:
        require_float(starts)
        require(starts.rank == 3 and starts.shape[0] == len(self.cell), f"the states {starts} do not fit the cell")
        state, size = TensorType(starts.shape[1:]), operator.index(starts.shape[2])
        fits = weights.rank == 2 and weights.shape[1] == size and weights.size and weights.shape[0] % size == 0
        fits = fits and weights.dtype in (*FLOATS, "i8") and len(self.weight_zero) in (1, weights.shape[0])
        require(fits and self.steps > 0, f"weights {weights} do not fit {self.steps} steps of {starts}")
        series = TensorType((self.steps, *state.shape))
        for x in inputs:
            shape = broadcast_shape(x, series) if x.rank == 3 and x.dtype in ("f32", "bool") else ()
            require_same(shape, series.shape, f"the input {x} does not fit {series}")
        arguments = [state] * (weights.shape[0] // size + len(self.cell)) + [TensorType((), x.dtype) for x in inputs]
        require_float(*(expression.infer(arguments) for expression in self.cell))
        return TensorType((self.steps, *starts.shape))

    def reference(self, weights: Array, starts: Array, *inputs: Array) -> Array:
        size = weights.shape[1]
        is_quantized = weights.dtype == np.int8
        real = self.centred(weights).astype(np.float64) if is_quantized else weights.astype(np.float32)
        matrices = real.reshape(-1, size, size).swapaxes(1, 2)
        result = np.empty((self.steps, *starts.shape), np.float32)
        for step, states in enumerate([starts, *result[:-1]]):
            if is_quantized:
                levels, scale = _quantized(states[0])
                products = (levels @ matrices).astype(np.float32) * scale
            else:
                products = states[0].astype(weights.dtype).astype(np.float32) @ matrices
            arguments = [*products, *states, *(x[step % len(x)] for x in inputs)]
            for state, expression in zip(result[step], self.cell):
                state[:] = expression.evaluate(arguments)
        return result

    def centred(self, weights: Array) -> Array:
        """Integer weights less their zero points."""
        return weights.astype(np.int32) - np.array(self.weight_zero, np.int32)[:, None]

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * self.steps * result.shape[2] * operands[0].size

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        """Weights that will not be packed are read with the units along the vectors."""
        weights, starts, *inputs = operands
        is_packed = self.schedule and self.schedule.layout
        own = [ROW_MAJOR if is_packed else Need(contiguous=0), ROW_MAJOR, *[Need(contiguous=2)] * len(inputs)]
        return Needs(own, ROW_MAJOR, 0 if weights.dtype == starts.dtype else _rounded_state_bytes(starts, weights))

    def unrolled(self, b: Builder, weights: Value, starts: Value, *inputs: Value) -> Value:
        """The same with no loop, for a format that has none. The state is not rounded."""
        limits.check("the length of the sequence", operator.index(self.steps), limits.WINDOW)
        filters, size = weights.shape
        rows = b(Sub(), b(Cast("f32"), weights), np.array(self.weight_zero, np.float32)[:, None])
        states, history = [shapes.pick(b, starts, index) for index in range(len(self.cell))], []
        for step in range(self.steps):
            products = shapes.split(b, b(Dense(), states[0], rows, np.zeros(filters)), 1, [size] * (filters // size))
            arguments = [*products, *states, *(shapes.pick(b, x, step % x.shape[0]) for x in inputs)]
            states = Expression.fold_together(self.cell, arguments.__getitem__, b.constant, b)
            history += states
        return shapes.reshape(b, shapes.concat(b, history, 0), (self.steps, *starts.shape))


def _quantized(x: Array) -> tuple[Array, np.float32]:
    """The bytes of `x` less their zero point, and their scale."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    zero = np.rint(-low / scale)
    return np.clip(np.rint(x / scale) + zero, 0, 255) - zero, scale


def rounded_pitch(size: int) -> int:
    """The elements between the rows of a rounded state, which leaves room for a last step that passes a row's end."""
    return round_up(size, ALIGNMENT)


def _rounded_state_bytes(starts: TensorType, weights: TensorType) -> Index:
    """A cache line for the scale and the zero point, then the rows, and then each row's sum."""
    _, batch, size = starts.shape
    return ALIGNMENT + batch * (rounded_pitch(size) * weights.itemsize + 4)


class PackedRecurrent(Op, name="packed_recurrent"):
    """`layer`, with its weights in the order that its schedule's kernel reads them.

    One more operand follows them: the total of each row of integer weights, which repays the state's zero point.
    """

    layer: Recurrent
    weights: Shape  # before packing

    @property
    def schedule(self) -> RecurrentTiles:
        schedule = self.layer.schedule
        require(schedule and schedule.layout, "a packed recurrent layer needs a schedule with a layout")
        return schedule  # type: ignore[return-value]

    @property
    def algorithms(self) -> list[tuple[str, Record | None]]:
        return self.layer.algorithms

    def _unpacked(self, operands: Sequence[TensorType]) -> list[TensorType]:
        packed, _, *others = operands
        return [TensorType(self.weights, packed.dtype), *others]

    def infer(self, packed: TensorType, totals: TensorType, *others: TensorType) -> TensorType:
        result = self.layer.result_type(self._unpacked([packed, totals, *others]))
        expected = self.schedule.packed_shape(self.weights)
        fits = packed.shape == expected and totals.bare == TensorType(self.weights[:1], "i32")
        require(fits, f"the schedule reads weights of {list(expected)} and their totals, not {packed} and {totals}")
        return result

    def reference(self, packed: Array, totals: Array, *others: Array) -> Array:
        return self.layer.reference(self.schedule.unpack(packed, self.weights), *others)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return self.layer.operations(self._unpacked(operands), result)

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        own = self.layer.needs(self._unpacked(operands), result)
        return Needs([ROW_MAJOR, *own.operands], own.result, own.scratch)


class RecurInPanels(Op, name="recur"):
    """`recurrent` as formats 1 and 2 of `.tnnir` stored it, with weights as [panels, size, gates, units of a panel].

    `canonicalize` replaces it.
    """

    steps: Index
    cell: tuple[Expression, ...]

    @property
    def upgraded(self) -> Recurrent:
        return Recurrent(self.steps, self.cell)

    def infer(self, weights: TensorType, *others: TensorType) -> TensorType:
        require_float(weights)
        fits = weights.rank == 4 and weights.shape[0] * weights.shape[3] >= weights.shape[1]
        require(fits, f"weights {weights} are not in panels")
        _, size, gates, _ = weights.shape
        return self.upgraded.result_type([TensorType((gates * size, size)), *others])

    def reference(self, weights: Array, *others: Array) -> Array:
        _, size, gates, _ = weights.shape
        rows = weights.transpose(2, 0, 3, 1).reshape(gates, -1, size)[:, :size]
        return self.upgraded.reference(rows.reshape(-1, size), *others)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * self.steps * math.prod(result.shape[2:]) * math.prod(operands[0].shape[1:3])

    def upgrade(self, b: Builder, weights: Value, *others: Value) -> Value:
        _, size, gates, _ = weights.shape
        rows = shapes.reshape(b, b(shapes.Transpose((2, 0, 3, 1)), weights), (gates, -1, size))
        return b(self.upgraded, shapes.reshape(b, shapes.take(b, rows, {1: range(size)}), (-1, size)), *others)
