"""Pooling over regions of an image that are only known at run time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tnncc import limits
from tnncc.ir.needs import CHANNELS_LAST, Need, Needs
from tnncc.ir.op import Op, require_float
from tnncc.ir.ops.shape import clamp_indices
from tnncc.ir.sizes import require, require_same
from tnncc.ir.types import Array, Pair, TensorType

MOST_SAMPLES = 1024  # along a side of one bin, so that a wild box cannot take for ever


class RoiAlign(Op, name="roi_align"):
    """roi_align(x, boxes, images): each box (left, top, right, bottom) of its image, cut into `size` bins.

    A bin is the mean of a grid of bilinear samples, or the largest weighted cell in any of them. The grid has `samples`
    a side or, if that is 0, about one for each cell. A sample that is over a cell outside the image, or NaN, is 0.
    """

    size: Pair
    scale: float = 1.0  # from the boxes' units to cells
    samples: int = 0
    kind: Literal["mean", "max"] = "mean"
    half_pixel: bool = True  # otherwise boxes are not shifted by half a cell, and are at least one cell wide

    def infer(self, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        require_float(x, boxes)
        fits = x.rank == 4 and images.rank == 1 and images.dtype in ("i32", "i64")
        require_same(boxes.shape if fits else (), (images.size, 4), f"boxes {boxes} in images {images} do not fit {x}")
        require(x.size > 0, f"there are no cells in {x}")
        require(
            min(self.size) > 0 and self.samples >= 0, f"cannot take {self.samples} samples of {list(self.size)} bins"
        )
        limits.check("the number of samples", self.samples, MOST_SAMPLES)
        return TensorType((images.size, x.shape[1], *self.size))

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([CHANNELS_LAST, Need(), Need()], CHANNELS_LAST)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 8 * result.size * (self.samples or 2) ** 2

    def _taps(self, ends: Array, bins: int, extent: int) -> tuple[Array, Array]:
        """Along one axis, the cells and their weights, as [bins, samples, 2]."""
        start, stop = ends * np.float32(self.scale) - np.float32(0.5 * self.half_pixel)
        width = (stop - start if self.half_pixel else np.maximum(stop - start, np.float32(1))) / np.float32(bins)
        count = self.samples or int(np.clip(np.nan_to_num(np.ceil(width)), 0, MOST_SAMPLES))
        within = (np.arange(count, dtype=np.float32) + np.float32(0.5)) * width / np.float32(count)
        places = (start + np.arange(bins, dtype=np.float32) * width)[:, None] + within
        inside = (places >= -1) & (places <= extent)
        places = np.where(inside, places.clip(0, extent - 1), np.float32(0))
        low, part = places.astype(np.int64), places % 1
        return np.stack([low, np.minimum(low + 1, extent - 1)], -1), np.stack([1 - part, part], -1) * inside[..., None]

    def reference(self, x: Array, boxes: Array, images: Array) -> Array:
        result = np.zeros((len(boxes), x.shape[1], *self.size), np.float32)
        for y, box, image in zip(result, boxes, clamp_indices(images, len(x))):
            rows, row_weights = self._taps(box[1::2], self.size[0], x.shape[2])
            columns, column_weights = self._taps(box[::2], self.size[1], x.shape[3])
            terms = x[image][:, rows][..., columns] * np.multiply.outer(row_weights, column_weights)
            if terms.size:
                axes, count = (2, 3, 5, 6), rows.shape[1] * columns.shape[1]
                y[:] = terms.max(axes) if self.kind == "max" else terms.sum(axes, np.float64) / count
        return result
