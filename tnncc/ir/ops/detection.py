"""The last layers of an SSD detector."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import minimum
from tnncc.ir.needs import ROW_MAJOR, Needs
from tnncc.ir.op import Op, require_float
from tnncc.ir.ops.elementwise import Abs, Add, Cast, Exp, Less, Mul, Sub, Where
from tnncc.ir.ops.reduce import ArgReduce, Reduce
from tnncc.ir.ops.shape import Concat, Gather, reshape, split
from tnncc.ir.sizes import require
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

    def most_candidates(self, priors: int) -> int:
        return minimum(self.candidates, priors) if self.candidates >= 0 else priors

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        ranked = self.most_candidates(operands[1].shape[1]) + self.keep
        return Needs([ROW_MAJOR] * 2, ROW_MAJOR, scratch=12 * ranked)  # each a score, a label and a prior

    def suppress(self, boxes: Array, scores: Array) -> list[int]:
        """The boxes of one class that remain, best first."""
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
                for i in self.suppress(boxes[image, :, label], scores[image, :, label])
            ]
            rows += sorted(sorted(found, key=lambda row: -row[2])[: self.keep], key=lambda row: row[1])
        result = np.full((self.keep * len(scores), 7), -1, np.float32)
        result[: len(rows)] = np.reshape(rows, (-1, 7))
        return result[None, None]


class DetectAnchors(Op, name="detect_anchors"):
    """Decodes boxes, gives each its best class, and suppresses overlaps whatever their classes.

    It takes offsets [anchors, 4], scores [anchors, classes] and anchors [anchors, 4]. Offsets and anchors are
    (y, x, height, width). Result rows are (ymin, xmin, ymax, xmax, label, score, 1), best first; unused rows are all 0.
    """

    keep: int
    score_threshold: float
    overlap_threshold: float
    scales: tuple[float, ...]  # the four offsets are divided by these

    def infer(self, offsets: TensorType, scores: TensorType, anchors: TensorType) -> TensorType:
        require_float(offsets, scores, anchors)
        fits = scores.rank == 2 and scores.size and offsets.shape == anchors.shape == (scores.shape[0], 4)
        require(fits, f"offsets {offsets} and anchors {anchors} do not fit scores {scores}")
        require(self.keep > 0, f"cannot keep {self.keep} boxes")
        require(len(self.scales) == 4 and all(self.scales), f"cannot divide four offsets by {list(self.scales)}")
        return TensorType((self.keep, 7))

    @property
    def _one_class(self) -> Detect:
        return Detect(self.keep, self.score_threshold, self.overlap_threshold, background=-1)

    def reference(self, offsets: Array, scores: Array, anchors: Array) -> Array:
        offsets = offsets / np.array(self.scales, np.float32)
        centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
        halves = np.exp(offsets[:, 2:]) * anchors[:, 2:] / 2
        boxes = np.concatenate([centres - halves, centres + halves], 1)
        result = np.zeros((self.keep, 7), np.float32)
        for row, i in zip(result, self._one_class.suppress(boxes, scores.max(1))):
            row[:] = (*boxes[i], scores[i].argmax(), scores[i].max(), 1)
        return result

    def expand(self, b: Builder, offsets: Value, scores: Value, anchors: Value) -> Value:
        centres, sizes = split(b, anchors, 1, [2, 2])
        halves = b(Mul(), sizes, 0.5)
        priors = b(Concat(1), b(Sub(), centres, halves), b(Add(), centres, halves))
        boxes = decode_boxes(b, offsets, priors, b.constant(np.reciprocal(self.scales, dtype=float)), "centre_size")
        best = b(Reduce("max", (1,)), scores)
        rows = b(self._one_class, reshape(b, boxes, (1, -1, 1, 4)), reshape(b, best, (1, -1, 1)))
        image, _, found = split(b, reshape(b, rows, (self.keep, 7)), 1, [1, 1, 5])
        # `detect` does not say which anchor a row came from, so that is found again by its score and box.
        gaps = b(Abs(), b(Sub(), reshape(b, found, (self.keep, 1, 5)), b(Concat(1), best, boxes)))
        sources = b(ArgReduce("min", 1), b(Reduce("sum", (2,)), gaps))
        labels = b(Gather(), b(Cast("f32"), b(ArgReduce("max", 1), scores)), reshape(b, sources, [-1]))
        score, box = split(b, found, 1, [1, 4])
        result = b(Concat(1), box, labels, score, np.ones((self.keep, 1), np.float32))
        return b(Where(), b(Less(), image, 0.0), 0.0, result)
