"""The last layer of an SSD detector."""

from typing import Literal

import numpy as np

from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.op import Op, require, require_float
from tnncc.ir.ops.elementwise import Add, Exp, Mul, Sub
from tnncc.ir.ops.shape import Concat, reshape, split
from tnncc.ir.types import Array, TensorType

BoxCode = Literal["corner", "centre_size", "corner_size"]


def decode_boxes(b: Builder, offsets: Value, priors: Value, variances: Value | None, code: BoxCode) -> Value:
    """Corners from offsets against prior boxes. The last axis of each has length 4, and the rest broadcast."""
    axis = offsets.type.rank - 1
    if variances:
        offsets = b(Mul(), offsets, variances)
    if code == "corner":
        return b(Add(), priors, offsets)
    low, high = split(b, priors, axis, [2, 2])
    size = b(Sub(), high, low)
    if code == "corner_size":
        return b(Add(), priors, b(Mul(), offsets, b(Concat(axis), size, size)))
    shift, growth = split(b, offsets, axis, [2, 2])
    centre = b(Add(), b(Mul(), shift, size), b(Mul(), b(Add(), low, high), 0.5))
    half = b(Mul(), b(Mul(), b(Exp(), growth), size), 0.5)
    return reshape(b, b(Concat(axis), b(Sub(), centre, half), b(Add(), centre, half)), offsets.shape)


class Detect(Op, name="detect"):
    """Non-maximum suppression for each class, then the best `keep` boxes of each image.

    It takes boxes [images, priors, 1 or classes, 4] and scores [images, priors, classes]. Result rows are
    (image, label, score, xmin, ymin, xmax, ymax), grouped by image and then label; unused rows are all -1.
    """

    keep: int
    score_threshold: float
    overlap_threshold: float
    candidates: int = -1  # for each class; negative means all
    background: int = 0
    eta: float = 1.0  # shrinks an overlap threshold above 0.5 after each kept box

    def infer(self, boxes: TensorType, scores: TensorType) -> TensorType:
        require_float(boxes, scores)
        fits = scores.rank == 3 and boxes.shape in [(*scores.shape[:2], count, 4) for count in (1, scores.shape[2])]
        require(fits, f"boxes {boxes} do not fit scores {scores}")
        require(self.keep > 0, f"cannot keep {self.keep} boxes")
        return TensorType((1, 1, self.keep * scores.shape[0], 7))

    def _suppress(self, boxes: Array, scores: Array) -> list[int]:
        order = np.argsort(-scores, kind="stable")
        order = order[scores[order] > self.score_threshold][: self.candidates if self.candidates >= 0 else None]
        areas = np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(1)
        kept: list[int] = []
        threshold = np.float32(self.overlap_threshold)
        for i in order:
            sides = np.minimum(boxes[kept, 2:], boxes[i, 2:]) - np.maximum(boxes[kept, :2], boxes[i, :2])
            common = np.maximum(sides, 0).prod(1)
            if not ((common > 0) & (common / (areas[kept] + areas[i] - common) > threshold)).any():
                kept.append(i)
                if self.eta < 1 and threshold > 0.5:
                    threshold *= np.float32(self.eta)
        return kept

    def reference(self, boxes: Array, scores: Array) -> Array:
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        rows = []
        for image in range(len(scores)):
            found = [
                (image, label, scores[image, i, label], *boxes[image, i, label])
                for label in range(scores.shape[2])
                if label != self.background
                for i in self._suppress(boxes[image, :, label], scores[image, :, label])
            ]
            rows += sorted(sorted(found, key=lambda row: -row[2])[: self.keep], key=lambda row: row[1])
        result = np.full((self.keep * len(scores), 7), -1, np.float32)
        result[: len(rows)] = np.reshape(rows, (-1, 7))
        return result[None, None]
