"""The last layers of an SSD detector, as TNN's files have them. They have no kernels, and expand into `suppress`."""

from typing import Literal

import numpy as np

from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import Index, most
from tnncc.ir.op import Op, require_float
from tnncc.ir.ops.dynamic_sizes import positions, size_tensor
from tnncc.ir.ops.elementwise import Add, Cast, Div, Exp, Less, Maximum, Mod, Mul, Sub, Where
from tnncc.ir.ops.nms import Suppress
from tnncc.ir.ops.reduce import ArgReduce, Reduce
from tnncc.ir.ops.shape import Broadcast, Concat, Gather, Pad, Steps, Transpose, reshape, split, take, unsqueeze
from tnncc.ir.sizes import require
from tnncc.ir.types import Array, TensorType

BoxCode = Literal["corner", "centre_size", "corner_size"]

_NO_SLOT = np.int64(1 << 62)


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

    def _nms(self, priors: Index) -> Suppress:
        """No class needs more boxes than its image keeps."""
        candidates = most(priors) if self.candidates < 0 else self.candidates
        room = max(min(self.keep, candidates, most(priors)), 1)
        return Suppress(room, max(self.candidates, -1), self.eta, padded=True)

    def kept(self, boxes: Array, scores: Array) -> list[int]:
        """The boxes of one class that remain, best first. One that is inside out counts as empty."""
        corners = np.concatenate([boxes[:, :2], np.maximum(boxes[:, :2], boxes[:, 2:])], 1)
        return self._nms(len(scores)).kept(corners, scores, self.keep, self.overlap_threshold, self.score_threshold)

    def kept_indices(self, b: Builder, boxes: Value, scores: Value) -> Value:
        """`kept` in ops, from boxes [images, priors, 4] and scores [images, classes, priors].

        The result is [images, classes, room], with -1 in the places that are left over.
        """
        low, high = split(b, boxes, 2, [2, 2])
        nms, corners = self._nms(scores.shape[2]), b(Concat(2), low, b(Maximum(), low, high))
        rows = b(nms, corners, scores, np.int64(self.keep), self.overlap_threshold, self.score_threshold)
        indices = take(b, rows, {0: Steps(1, rows.shape[0] - 1), 1: range(2, 3)})
        return reshape(b, indices, (*scores.shape[:2], nms.room))

    def reference(self, boxes: Array, scores: Array) -> Array:
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        rows = []
        for image in range(len(scores)):
            found = [
                (image, label, scores[image, i, label], *boxes[image, i, label])
                for label in range(scores.shape[2])
                if label != self.background
                for i in self.kept(boxes[image, :, label], scores[image, :, label])
            ]
            rows += sorted(sorted(found, key=lambda row: -row[2])[: self.keep], key=lambda row: row[1])
        result = np.full((self.keep * len(scores), 7), -1, np.float32)
        result[: len(rows)] = np.reshape(rows, (-1, 7))
        return result[None, None]

    def expand(self, b: Builder, boxes: Value, scores: Value) -> Value:
        """Each box that NMS may keep has a slot. Slots go by image, then by class, and then best first."""
        images, priors, classes = scores.shape
        kinds = boxes.shape[2]  # of boxes: one for all classes, or one for each
        scores = b(Transpose((0, 2, 1)), scores)
        if 0 <= self.background < classes:
            scores = b(Where(), (np.arange(classes) == self.background)[:, None], -np.inf, scores)
        boxes = reshape(b, b(Transpose((0, 2, 1, 3)), boxes), (images * kinds, priors, 4))
        kept = self.kept_indices(b, boxes, reshape(b, scores, (images * kinds, classes // kinds, priors)))
        room = kept.shape[2]

        def flat(x: Value) -> Value:
            return reshape(b, x, [x.type.size])

        def index_of(row: Value, length: Index, place: Value) -> Value:
            return b(Add(), b(Mul(), row, size_tensor(b, length)), place)

        # The best slots of each image.
        kept = reshape(b, kept, (images * classes, room))
        places = index_of(positions(b, images * classes, 0, 2), priors, kept)
        slot_scores = b(Where(), b(Less(), kept, np.int64(0)), -np.inf, b(Gather(), flat(scores), places))
        count = min(self.keep, classes * room)
        best = b(ArgReduce("max", 1, count=count), reshape(b, slot_scores, (images, classes * room)))
        slots = flat(index_of(positions(b, images, 0, 2), classes * room, best))

        # Those back in their order, with the empty ones last.
        slots = b(Where(), b(Less(), b(Gather(), flat(kept), slots), np.int64(0)), _NO_SLOT, slots)
        slots = b(Gather(), slots, b(ArgReduce("min", 0, count=images * count), slots))

        def quotient(divisor: int) -> Value:
            return b(Div(), slots, np.int64(divisor))

        image, label = quotient(classes * room), b(Mod(), quotient(room), np.int64(classes))
        box_places = index_of(quotient(classes // kinds * room), priors, b(Gather(), flat(kept), slots))
        columns = [b(Cast("f32"), image), b(Cast("f32"), label), b(Gather(), flat(slot_scores), slots)]
        corners = b(Gather(), reshape(b, boxes, (images * kinds * priors, 4)), box_places)
        rows = b(Concat(1), *(unsqueeze(b, column, [1]) for column in columns), corners)
        rows = b(Where(), unsqueeze(b, b(Less(), slots, _NO_SLOT), [1]), rows, -1.0)
        rows = b(Pad((0, 0), (images * (self.keep - count), 0), value=-1), rows)
        return reshape(b, rows, (1, 1, images * self.keep, 7))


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
        for row, i in zip(result, self._one_class.kept(boxes, scores.max(1))):
            row[:] = (*boxes[i], scores[i].argmax(), scores[i].max(), 1)
        return result

    def expand(self, b: Builder, offsets: Value, scores: Value, anchors: Value) -> Value:
        centres, sizes = split(b, anchors, 1, [2, 2])
        halves = b(Mul(), sizes, 0.5)
        priors = b(Concat(1), b(Sub(), centres, halves), b(Add(), centres, halves))
        boxes = decode_boxes(b, offsets, priors, b.constant(np.reciprocal(self.scales, dtype=float)), "centre_size")
        best = b(Reduce("max", (1,)), scores)
        kept = self._one_class.kept_indices(b, reshape(b, boxes, (1, -1, 4)), reshape(b, best, (1, 1, -1)))
        labels = b(Cast("f32"), b(ArgReduce("max", 1), scores))
        candidates = b(Concat(1), boxes, labels, best, b(Broadcast(best.shape), 1.0))
        rows = b(Gather(), candidates, reshape(b, kept, [-1]))
        rows = b(Where(), b(Less(), reshape(b, kept, (-1, 1)), np.int64(0)), 0.0, rows)
        return b(Pad((0, 0), (self.keep - rows.shape[0], 0)), rows)
