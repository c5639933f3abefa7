"""Non-maximum suppression (NMS). The detection layers of TNN expand into this one op."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc.ir.index import Index, minimum
from tnncc.ir.needs import ROW_MAJOR, Needs
from tnncc.ir.op import Op, require_float
from tnncc.ir.sizes import require, require_same
from tnncc.ir.types import Array, TensorType


class Suppress(Op, name="suppress"):
    """suppress(boxes, scores, most, overlap[, least]): non-maximum suppression, for each image and class.

    It takes boxes [images, count, 4], as any two opposite corners, and scores [images, classes, count]. The candidates
    are the boxes that score over `least` or, with no `least`, all whose score is a number. Best first, a candidate is
    kept unless its intersection over union with a kept box exceeds `overlap`, until `most` are kept.

    The result's first row starts with the number of rows that follow. Each kept box has a row of (image, class, box),
    best first in its class. What comes after the last is not defined.
    """

    room: Index  # for the boxes of one class
    candidates: int = -1  # only so many of the best are tried in each class. Negative means all
    eta: float = 1.0  # after each kept box, this shrinks an `overlap` that is above 0.5, as in Caffe
    padded: bool = False  # every class gets `room` rows, so that each has a known place. Unused ones have the box -1

    def infer(self, boxes: TensorType, scores: TensorType, *settings: TensorType) -> TensorType:
        require_float(boxes, scores)
        require(scores.rank == 3, f"scores {scores} are not by image, class and box")
        require_same(boxes.shape, (*scores.shape[::2], 4), f"boxes {boxes} do not fit scores {scores}")
        are_numbers = [(x.dtype, x.size) for x in settings] in [[("i64", 1), *[("f32", 1)] * n] for n in (1, 2)]
        require(are_numbers, "it needs a count, and one threshold or two")
        require(self.room >= 0, f"there cannot be room for {self.room} boxes")
        return TensorType((math.prod(scores.shape[:2]) * self.room + 1, 3), "i64")

    def reference(self, boxes: Array, scores: Array, most: Array, overlap: Array, least: Array | None = None) -> Array:
        rows = []
        for image, label in np.ndindex(scores.shape[:2]):
            threshold = None if least is None else least.item()
            kept = self.kept(boxes[image], scores[image, label], most.item(), overlap.item(), threshold)
            if self.padded:
                kept += [-1] * (self.room - len(kept))
            rows += [(image, label, box) for box in kept]
        room = math.prod(scores.shape[:2]) * self.room
        return np.pad([(len(rows), 0, 0), *rows], [(0, room - len(rows)), (0, 0)])

    def kept(self, boxes: Array, scores: Array, most: int, overlap: float, least: float | None) -> list[int]:
        """The boxes of one class that remain, best first."""
        corners = np.sort(boxes.reshape(-1, 2, 2), 1)
        lows, highs = corners[:, 0], corners[:, 1]
        areas = (highs - lows).prod(1)
        waiting = np.argsort(-scores, kind="stable")
        waiting = waiting[~np.isnan(scores[waiting]) if least is None else scores[waiting] > least]
        if self.candidates >= 0:
            waiting = waiting[: self.candidates]
        worst_overlaps = np.full(len(scores), -np.inf, np.float32)  # of each box with any kept one
        kept: list[int] = []
        threshold = np.float32(overlap)
        while waiting.size and len(kept) < minimum(most, self.room):
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            if self.eta < 1 and threshold > 0.5:
                threshold *= np.float32(self.eta)
            sides = np.minimum(highs[waiting], highs[best]) - np.maximum(lows[waiting], lows[best])
            common = np.maximum(sides, 0).prod(1)
            overlaps = np.where(common > 0, common / (areas[waiting] + areas[best] - common), -np.inf)
            worst_overlaps[waiting] = np.fmax(worst_overlaps[waiting], overlaps)
            waiting = waiting[~(worst_overlaps[waiting] > threshold)]
        return kept

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        scratch = 16 * operands[1].shape[2] + 20 * self.room + 128  # a heap of candidates, and the boxes that remain
        return Needs([ROW_MAJOR] * len(operands), ROW_MAJOR, scratch)
