"""Pooling."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc.ir.expression import Expression
from tnncc.ir.index import Index, is_symbolic, least, most, surely
from tnncc.ir.needs import CHANNELS_LAST, Needs
from tnncc.ir.ops.fused import WithEpilogue
from tnncc.ir.ops.window import Window, Windowed, pad_widths
from tnncc.ir.sizes import require, typical
from tnncc.ir.types import FLOATS, NO_PADS, QUANTIZED, Array, Pads, Pair, TensorType


class Pool(WithEpilogue, Windowed):
    """`overhang` is the further padding that ceil mode adds at the end. A window with no input in it gives 0."""

    kernel: tuple[Index, Index]
    stride: Pair = (1, 1)
    pads: Pads = NO_PADS
    dilation: Pair = (1, 1)
    overhang: Pair = (0, 0)
    epilogue: Expression | None = None  # type: ignore[misc]

    @property
    def window(self) -> Window:
        top, left, bottom, right = self.pads
        pads = (top, left, bottom + self.overhang[0], right + self.overhang[1])
        return Window(self.kernel, self.stride, self.dilation, pads)

    def row_window(self, operands: Sequence[TensorType]) -> Window:
        return self.window

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return self.needs_with([CHANNELS_LAST], operands)

    def _result_shape(self, x: TensorType) -> list[int]:
        require(x.dtype in (*FLOATS, *QUANTIZED), f"{self.mnemonic} cannot take {x}")
        require(
            min(map(least, (*self.pads, *self.overhang))) >= 0, f"the padding must not be negative: {list(self.pads)}"
        )
        return [*x.shape[:2], *self.window.positions(x)]

    def cells(self, size: Sequence[int], axis: int, with_pads: bool = False) -> Array:
        """How many cells of each window along a spatial axis lie in the image, or in it and its padding."""
        positions = self.window.positions(TensorType((1, 1, *size)))[axis]
        start = np.arange(positions) * self.stride[axis] - self.pads[axis]
        low, high = (-self.pads[axis], size[axis] + self.pads[2 + axis]) if with_pads else (0, size[axis])
        first, stop = (np.clip(-((start - edge) // self.dilation[axis]), 0, self.kernel[axis]) for edge in (low, high))
        return stop - first

    def fewest_cells(self, size: Sequence[Index], axis: int, with_pads: bool = False) -> Index:
        """The least of `cells` or, where sizes are symbolic, a number that is no greater."""
        if not is_symbolic(size[axis]):
            return int(typical(self).cells(typical(size), axis, with_pads).min())
        margin = self.overhang[axis] if with_pads else max(map(most, self.window.pads[axis::2]))
        has_one = self.dilation[axis] == 1 and surely(self.kernel[axis] > margin) and surely(size[axis] > 0)
        return int(has_one) if margin else self.kernel[axis]

    def may_be_empty(self, size: Sequence[Index]) -> bool:
        return any(self.fewest_cells(size, axis) == 0 for axis in range(2))

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return result.size * math.prod(self.kernel)


class MaxPool(Pool, name="max_pool"):
    def infer_raw(self, x: TensorType) -> TensorType:
        return x.moved(self._result_shape(x), {0: 0, 1: 1})

    def reference_raw(self, x: Array) -> Array:
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
        padded = np.pad(x, pad_widths(self.window.pads), constant_values=lowest)
        best = np.array(lowest, x.dtype)
        for _, _, cells in self.window.taps(padded):
            best = np.maximum(best, cells)
        occupied = np.outer(self.cells(x.shape[2:], 0), self.cells(x.shape[2:], 1)) > 0
        return np.where(occupied, best, 0).astype(x.dtype)


class AveragePool(Pool, name="average_pool"):
    """The mean, in float32, of the cells inside the image; with `count_pads`, of its padding too.

    A quantized operand is summed exactly, and scaled afterwards.
    """

    count_pads: bool = False

    def infer_raw(self, x: TensorType) -> TensorType:
        require(not (x.is_quantized and self.epilogue), f"the quantized {x} cannot have an epilogue yet")
        return TensorType(tuple(self._result_shape(x)))

    def evaluate(self, types: Sequence[TensorType], arrays: Sequence[Array]) -> Array:
        if not ((quant := types[0].quant) and types[0].is_quantized):
            return self.reference(*arrays)
        return self.reference(arrays[0] - quant.zeros(4)) * quant.scales(4)

    def reference_raw(self, x: Array) -> Array:
        padded = np.pad(x.astype(np.float64), pad_widths(self.window.pads))
        if list(padded.shape[2:]) == list(self.kernel) and self.dilation == (1, 1):
            total = padded.sum((2, 3), keepdims=True)
        else:
            total = sum((cells for _, _, cells in self.window.taps(padded)), np.zeros(()))
        counts = np.outer(*(self.cells(x.shape[2:], axis, self.count_pads) for axis in range(2)))
        return total.astype(np.float32) / np.maximum(counts, 1).astype(np.float32)
