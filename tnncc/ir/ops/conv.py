"""Convolutions and matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.errors import SymbolicSizeError
from tnncc.ir.builder import Builder
from tnncc.ir.expression import Expression
from tnncc.ir.graph import Value
from tnncc.ir.index import Condition, ceil_div, equal, is_symbolic, most, round_up
from tnncc.ir.needs import ROW_MAJOR, Need, Needs
from tnncc.ir.op import Op, require_float
from tnncc.ir.ops import shape as shapes
from tnncc.ir.ops.elementwise import Add, broadcast_shape
from tnncc.ir.ops.fused import WithEpilogue
from tnncc.ir.ops.window import Window, Windowed, pad_widths
from tnncc.ir.record import Record
from tnncc.ir.schedule import ConvSchedule, MatrixTiles
from tnncc.ir.sizes import require
from tnncc.ir.types import ALIGNMENT, BYTES, DTYPES, FLOATS, NO_PADS, Array, Pads, Pair, Shape, TensorType, along

_OPERANDS = {
    *[("f32", "f32", "f32"), ("f16", "f16", "f16"), ("bf16", "bf16", "f32")],
    *[("u8", "i8", "i32"), ("i8", "i8", "i32"), ("i16", "i16", "i32")],
}


def as_image(shape: Sequence[int]) -> Shape:
    """A matrix is a batch of 1x1 images, and a dense layer's weights are 1x1 filters."""
    return (*shape, 1, 1)[:4]


class Conv(WithEpilogue, Windowed, name="conv"):
    """conv(x, weights, bias), with x as NCHW and weights as [out, in / groups, height, width].

    On integers, with an int32 bias, it sums (x - input_zero) * (weights - weight_zero) exactly and converts the sum
    to float32. Padding then stands for `input_zero`. On halves it rounds once, where a kernel also rounds as it sums.
    On bfloat16 its bias, sums and result are float32.
    """

    own_operands = 3

    stride: Pair = (1, 1)
    pads: Pads = NO_PADS
    dilation: Pair = (1, 1)
    groups: int = 1
    input_zero: tuple[int, ...] = (0,)
    weight_zero: tuple[int, ...] = (0,)
    epilogue: Expression | None = None  # type: ignore[misc]
    schedule: ConvSchedule | None = None

    def window(self, weights: Shape) -> Window:
        return Window(as_image(weights)[2:], self.stride, self.dilation, self.pads)

    def is_depthwise(self, weights: Shape) -> bool:
        return self.groups == weights[0] > 1 and weights[1] == 1

    def row_window(self, operands: Sequence[TensorType]) -> Window | None:
        return self.window(operands[1].shape) if self.schedule and self.schedule.works_by_rows else None

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        if not self.schedule:
            return super().needs(operands, result)
        weights, (top, left, bottom, right) = as_image(operands[1].shape), map(most, self.pads)
        rows, columns = self.schedule.overshoot(as_image(result.shape))
        halo = (top, left, bottom + rows * self.stride[0], right + columns * self.stride[1])
        image = self.schedule.input_need(weights, operands[0].itemsize)._replace(halo=halo, fill=self.input_zero)
        scratch = self.schedule.scratch(weights, DTYPES[self.schedule.multiplied_type(operands[0].dtype)].itemsize)
        filters = self.schedule.weights_need(weights, operands[1].dtype)
        return self.needs_with([image, filters, ROW_MAJOR], operands, scratch)

    def infer_raw(self, x: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        rank = 2 if isinstance(self, Dense) else 4
        require(x.rank == weights.rank == rank, f"expected an input and weights of rank {rank}, not {x} and {weights}")
        dtypes = (x.dtype, weights.dtype, bias.dtype)
        require(dtypes in _OPERANDS, f"{self.mnemonic} cannot take {x}, {weights} and {bias}")
        if weights.is_symbolic or is_symbolic(x.shape[1]):
            channels = Condition(x.shape[1], weights.shape[1] * self.groups, is_equality=True)
            problem = f"it needs fixed channels and weights, not {x} and {weights}"
            raise SymbolicSizeError(problem, None if weights.is_symbolic else channels)
        filters, depth = weights.shape[:2]
        grouping = f" in {self.groups} groups" if self.groups != 1 else ""
        fits = self.groups > 0 and filters % self.groups == 0 and depth * self.groups == x.shape[1] and weights.size
        require(fits, f"weights {weights}{grouping} do not fit the {x.shape[1]} channels of {x}")
        require(bias.shape == (filters,), f"bias {bias} does not fit weights {weights}")
        zeros_fit = len(self.input_zero) in (1, x.shape[1]) and len(self.weight_zero) in (1, filters)
        zeros_fit = zeros_fit and not (x.dtype == "i16" and any(self.input_zero + self.weight_zero))
        require(zeros_fit, f"the zero points do not fit {x} and {weights}")
        require(rank == 4 or self.pads == NO_PADS, "dense takes no padding")
        positions = self.window(weights.shape).positions(TensorType(as_image(x.shape)))
        return TensorType((x.shape[0], filters, *positions)[:rank], "f16" if x.dtype == "f16" else "f32")

    def accumulate(self, x: Array, weights: Array, bias: Array) -> Array:
        """The sums before any epilogue: float32, or int32 for integer operands."""
        rank, integer = x.ndim, x.dtype.kind in "iu"
        x, weights = x.reshape(as_image(x.shape)), weights.reshape(as_image(weights.shape))
        if integer:  # float64 holds these sums exactly, and has BLAS
            x = x - along(np.array(self.input_zero, np.float64), 1, 4)
            weights = weights - along(np.array(self.weight_zero, np.float64), 0, 4)
        else:
            x, weights, bias = (each.astype(np.float32, copy=False) for each in (x, weights, bias))
        grouped = weights.reshape(self.groups, -1, *weights.shape[1:])
        total: Array = bias.reshape(self.groups, -1, 1)
        for i, j, cells in self.window(weights.shape).taps(np.pad(x, pad_widths(self.pads))):
            filters = np.ascontiguousarray(grouped[..., i, j])
            columns = np.ascontiguousarray(cells).reshape(len(x), self.groups, weights.shape[1], -1)
            total = total + (filters * columns if weights.shape[1] == 1 else filters @ columns)
        total = total.reshape((len(x), -1, *cells.shape[2:])[:rank])
        return total.astype(np.int64).astype(np.int32) if integer else total

    def centred(self, weights: Array) -> Array:
        """Integer weights less their zero points."""
        return weights.astype(np.int32) - along(np.array(self.weight_zero, np.int32), 0, weights.ndim)

    def input_zero_term(self, weights: Array) -> Array:
        """The part of each filter's sum that comes from the input's zero point."""
        filters, depth = weights.shape[:2]
        sums = self.centred(weights).reshape(self.groups, filters // self.groups, depth, -1).sum(3)
        zeros = np.resize(self.input_zero, self.groups * depth).reshape(self.groups, 1, depth)
        return -(sums * zeros).sum(2).ravel().astype(np.int32)

    def reference_raw(self, x: Array, weights: Array, bias: Array) -> Array:
        return self.accumulate(x, weights, bias).astype(np.float16 if x.dtype == np.float16 else np.float32, copy=False)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * result.size * math.prod(operands[1].shape[1:])

    def as_matmul(self, b: Builder, x: Value, weights: Value, bias: Value) -> Value:
        """An explicit im2col, for weights that are only known at run time and so cannot be packed."""
        result = self.infer_raw(x.type, weights.type, bias.type).shape
        filters, depth, height, width = as_image(weights.shape)
        batch, _, rows, columns = as_image(result)
        x = shapes.reshape(b, x, as_image(x.shape))
        x = b(shapes.Pad((0, 0, *self.pads[:2]), (0, 0, *self.pads[2:])), x)
        cells = []
        for i, j in np.ndindex(height, width):
            start = (0, 0, i * self.dilation[0], j * self.dilation[1])
            cell = b(shapes.Slice(start, (*x.shape[:2], rows, columns), (1, 1, *self.stride)), x)
            cells.append(shapes.reshape(b, cell, (batch, self.groups, depth, 1, rows, columns)))
        matrix = shapes.reshape(b, b(shapes.Concat(3), *cells), (batch, self.groups, -1, rows * columns))
        y = b(MatMul(), shapes.reshape(b, weights, (self.groups, filters // self.groups, -1)), matrix)
        return b(Add(), shapes.reshape(b, y, result), shapes.per_channel(b, bias, len(result)))


class Dense(Conv, name="dense"):
    """A fully connected layer, x @ weights.T + bias. Passes and kernels treat it as the convolution it is."""


class PackedConv(Windowed, name="packed_conv"):
    """`conv` with its weights in the order that its schedule's kernel reads them.

    An integer kernel multiplies the input's bytes as they are, so the bias has `Conv.input_zero_term` in it.
    Integer weights that are packed as floats have their zero points taken off.
    """

    conv: Conv
    weights: Shape  # before packing

    def _unpacked(self, operands: Sequence[TensorType]) -> list[TensorType]:
        x, _, *others = operands
        return [x, TensorType(self.weights, "i8" if x.dtype in BYTES else x.dtype), *others]

    @property
    def schedule(self) -> ConvSchedule:
        require(self.conv.schedule, "a packed convolution needs a schedule")
        return self.conv.schedule  # type: ignore[return-value]

    @property
    def algorithms(self) -> list[tuple[str, Record | None]]:
        return [(self.conv.mnemonic, self.schedule)]

    def row_window(self, operands: Sequence[TensorType]) -> Window | None:
        return self.conv.row_window(self._unpacked(operands))

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return self.conv.needs(self._unpacked(operands), result)

    def infer(self, x: TensorType, packed: TensorType, bias: TensorType, *extra: TensorType) -> TensorType:
        result = self.conv.result_type(self._unpacked([x, packed, bias, *extra]))
        expected = self.schedule.packed_shape(as_image(self.weights), self.conv.groups)
        require(packed.shape == expected, f"the schedule reads weights of {list(expected)}, not {packed}")
        return result

    def unpack(self, packed: Array, bias: Array, inputs: np.dtype) -> tuple[Array, Array]:
        """The weights and the bias as `conv` takes them, beside such inputs."""
        weights = self.schedule.unpack(packed, as_image(self.weights), self.conv.groups)
        if bias.dtype.kind == "i":
            weights = weights + along(self.conv.weight_zero, 0, 4) if packed.dtype.kind == "f" else weights
            bias = bias - self.conv.input_zero_term(weights) - self.schedule.bias_term(weights)
            weights = weights.astype(f"i{inputs.itemsize}")
        return weights.reshape(self.weights), bias

    def reference(self, x: Array, packed: Array, bias: Array, *extra: Array) -> Array:
        return self.conv.reference(x, *self.unpack(packed, bias, x.dtype), *extra)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return self.conv.operations(self._unpacked(operands), result)


class ConvTranspose(Op, name="conv_transpose"):
    """Weights are [in, out / groups, height, width]. `pads` crop the result, and negative ones extend it."""

    stride: Pair = (1, 1)
    pads: Pads = NO_PADS
    dilation: Pair = (1, 1)
    groups: int = 1

    def _size(self, x: Shape, weights: Shape) -> list[int]:
        window = Window(weights[2:], self.stride, self.dilation, self.pads)
        window.check()
        limits.check("the product of the strides", math.prod(self.stride), limits.PHASES)
        full = [(x[2 + i] - 1) * self.stride[i] + window.span[i] for i in range(2)]
        return [full[i] - self.pads[i] - self.pads[2 + i] for i in range(2)]

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        require_float(x, weights, bias)
        fits = x.rank == weights.rank == 4 and x.shape[1] == weights.shape[0]
        require(fits and self.groups > 0 and x.shape[1] % self.groups == 0, f"weights {weights} do not fit {x}")
        require(bias.shape == (weights.shape[1] * self.groups,), f"bias {bias} does not fit weights {weights}")
        if is_symbolic(*weights.shape, *self.pads):
            raise SymbolicSizeError(f"it needs fixed weights and padding, not {weights} and {list(self.pads)}")
        result = TensorType((x.shape[0], bias.size, *self._size(x.shape, weights.shape)))
        for extent in filter(is_symbolic, result.shape[2:]):
            require(extent > 0, f"the padding leaves nothing of {x}")
        return result

    def reference(self, x: Array, weights: Array, bias: Array) -> Array:
        batch, _, height, width = x.shape
        window = Window(weights.shape[2:], self.stride, self.dilation, self.pads)
        extents = [(size - 1) * stride + span for size, stride, span in zip((height, width), self.stride, window.span)]
        full = np.zeros((batch, len(bias), *extents), np.float32)
        grouped = weights.reshape(self.groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        for i, j, cells in window.taps(full):
            product = np.ascontiguousarray(grouped[..., i, j]) @ x.reshape(batch, self.groups, -1, height * width)
            cells += product.reshape(cells.shape)
        full = np.pad(full, pad_widths([max(-pad, 0) for pad in self.pads]))
        top, left = max(self.pads[0], 0), max(self.pads[1], 0)
        rows, columns = self._size(x.shape, weights.shape)
        return full[..., top : top + rows, left : left + columns] + along(bias, 1, 4)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * operands[0].size * math.prod(operands[1].shape[1:])

    def expand(self, b: Builder, x: Value, weights: Value, bias: Value) -> Value:
        """One convolution for each phase of the stride, so that no multiply meets an inserted zero."""
        channels, filters, height, width = weights.shape
        weights = shapes.reshape(b, weights, (self.groups, channels // self.groups, filters, height, width))
        weights = shapes.reshape(b, b(shapes.Transpose((0, 2, 1, 3, 4)), weights), (bias.type.size, -1, height, width))
        size = self._size(x.shape, weights.shape)
        rows, columns = (self._phases(i, x.shape[2 + i], weights.shape[2 + i], size[i]) for i in range(2))
        phases = []
        for row_taps, row_gap, top, bottom, row_count in rows:
            for column_taps, column_gap, left, right, column_count in columns:
                result = (x.shape[0], bias.type.size, row_count, column_count)
                pads = (top, left, bottom, right)
                inside = min(top, 0) + min(bottom, 0) + x.shape[2], min(left, 0) + min(right, 0) + x.shape[3]
                if not row_taps or not column_taps or min(map(most, inside)) <= 0:
                    phases.append(b(shapes.Broadcast(result), shapes.per_channel(b, bias, 4)))
                    continue
                for extent in inside:
                    require(extent > 0, "")
                taps = b(shapes.Gather(3), b(shapes.Gather(2), weights, np.array(row_taps)), np.array(column_taps))
                source, pads = shapes.crop_negative_pads(b, x, pads)
                phases.append(b(Conv((1, 1), pads, (row_gap, column_gap), self.groups), source, taps, bias))
        return phases[0] if len(phases) == 1 else b(shapes.Interleave((len(rows), len(columns))), *phases)

    def _phases(self, axis: int, size: int, kernel: int, result: int) -> list[tuple[list[int], int, int, int, int]]:
        """For each phase along one axis: its kernel cells, their dilation, its two pads and its length."""
        stride, dilation = self.stride[axis], self.dilation[axis]
        phases = []
        for phase in range(min(stride, most(result))):
            count = ceil_div(result - phase, stride)
            distances = {k: phase + self.pads[axis] - k * dilation for k in reversed(range(kernel))}
            taps = [k for k, distance in distances.items() if distance % stride == 0]
            offsets = [distances[k] // stride for k in taps] or [0]
            gap = dilation // math.gcd(stride, dilation)
            phases.append((taps, gap, -offsets[0], count + offsets[-1] - size, count))
        return phases


class MatMul(Op, name="matmul"):
    """numpy's matmul, for operands of rank 2 or more. On bfloat16 its result is float32."""

    tolerates_bfloat: bool = False  # it lies between int8 layers, which round far more than bfloat16 operands would
    schedule: MatrixTiles | None = None

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(a.dtype == b.dtype in FLOATS, f"matmul cannot take {a} and {b}")
        require(min(a.rank, b.rank) >= 2 and equal(a.shape[-1], b.shape[-2]), f"cannot multiply {a} by {b}")
        batch = broadcast_shape(TensorType(a.shape[:-2]), TensorType(b.shape[:-2]))
        return TensorType((*batch, a.shape[-2], b.shape[-1]), "f16" if a.dtype == "f16" else "f32")

    def reference(self, a: Array, b: Array) -> Array:
        return a.astype(np.float32, copy=False) @ b.astype(np.float32, copy=False)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * result.size * operands[0].shape[-1]

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        """Vectors run along the rows of the right operand. The left one is read an element or a run at a time."""
        (left, right), schedule = operands, self.schedule or MatrixTiles()
        scratch = 0
        if schedule.copies_panel:  # after a cache line that says which panel it is
            scratch = ALIGNMENT + round_up(most(right.shape[-2]), schedule.chunk) * schedule.cols * right.itemsize
        runs = Need(left.rank - 1, overread=left.itemsize) if schedule.chunk > 1 else Need()
        return Needs([runs, Need(right.rank - 1)], Need(result.rank - 1), scratch)


def matmul(b: Builder, left: Value, right: Value) -> Value:
    """numpy's matmul in full: a vector operand gains an axis, which the result loses again."""
    rows = shapes.reshape(b, left, (1, -1)) if left.type.rank == 1 else left
    columns = shapes.reshape(b, right, (-1, 1)) if right.type.rank == 1 else right
    y = b(MatMul(), rows, columns)
    return shapes.reshape(b, y, y.shape[:-2] + left.shape[-2:-1] + right.shape[1:][-1:])
