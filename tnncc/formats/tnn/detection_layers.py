"""The layers that end an SSD detector."""

import math
from typing import Any

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.tnn.layer import TnnLayer, reads
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.ops.detection import DetectAnchors
from tnncc.ir.sizes import require
from tnncc.ir.types import TensorType

BOX_CODES: dict[int, Any] = {1: "corner", 2: "centre_size", 3: "corner_size"}
_OBJECTNESS = 0.1  # below this, RefineDet takes a prior for background


@reads("PriorBox")
def _prior_box(n: TnnLayer) -> Value:
    """The priors depend only on shapes, so they are a constant."""
    p = n.p
    smallest, largest = p.counted(), p.counted()
    clip, _ = p.integers(None, None)  # `flip` has no effect: the ratios are listed with their reciprocals
    variances, ratios = p.counted_reals(), p.counted_reals()
    image, steps, offset = p.integers(None, None), p.integers(None, None), p.real()
    maps = [n[0], n[1]] if len(n.inputs) > 1 else [n[0]]
    fits = all(x.type.rank == 4 for x in maps) and len(variances) in (1, 4) and len(largest) in (0, len(smallest))
    require(
        fits and min([*smallest, *largest, *ratios], default=0) > 0 and smallest, "its parameters do not fit together"
    )
    cells = n[0].shape[:1:-1]
    image = image if all(image) else list(n[1].shape[:1:-1])
    step = np.array(steps) if all(steps) else np.divide(image, cells)

    sizes: list[tuple[float, float]] = []
    for index, size in enumerate(smallest):
        sizes += [(size, size)] + [(math.sqrt(size * other),) * 2 for other in largest[index : index + 1]]
        sizes += [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios if abs(ratio - 1) > 1e-6]
    result = TensorType((1, 2, math.prod(cells) * len(sizes) * 4, 1))
    centres = (np.stack(np.meshgrid(*map(np.arange, cells)), -1)[:, :, None] + offset) * step
    boxes = np.concatenate([centres - np.divide(sizes, 2), centres + np.divide(sizes, 2)], -1) / np.tile(image, 2)
    boxes = np.clip(boxes, 0, 1) if clip else boxes
    return n.b.constant(np.stack([boxes, np.broadcast_to(variances, boxes.shape)]).reshape(result.shape))


@reads("DetectionOutput")
def _detection_output(n: TnnLayer) -> Value:
    b, p = n.b, n.p
    classes, shared, background, variance_in_target, code, keep = p.integers(*[None] * 6)
    score_threshold, overlap_threshold, candidates, eta = p.real(), p.real(), p.integer(), p.real(1)
    require(code in BOX_CODES and classes > 0 and n[0].type.rank > 0, "its parameters do not fit together")
    images = n[0].shape[0]
    priors, variances = ops.split(b, ops.reshape(b, n[2], (2, -1, 1, 4)), 0, [1, 1])
    count = priors.shape[1]

    def decode(offsets: Value, against: Value, kinds: int) -> Value:
        offsets = ops.reshape(b, offsets, (images, count, kinds, 4))
        return ops.decode_boxes(b, offsets, against, None if variance_in_target else variances, BOX_CODES[code])

    scores = ops.reshape(b, n[1], (images, count, classes))
    if len(n.inputs) >= 4:
        objectness = ops.take(b, ops.reshape(b, n[3], (images, count, 2)), {2: range(1, 2)})
        nothing = (np.arange(classes) == 0).astype(np.float32)
        scores = b(ops.Where(), b(ops.Less(), objectness, _OBJECTNESS), nothing, scores)
    if len(n.inputs) >= 5:
        priors = decode(n[4], priors, 1)
    op = ops.Detect(keep, score_threshold, overlap_threshold, candidates, background, eta)
    return b(op, decode(n[0], priors, 1 if shared else classes), scores)


@reads("DetectionPostProcess", exceptions="a batch; regular NMS, which TNN refuses too; several classes for a box")
def _detection_post_process(n: TnnLayer) -> list[Value]:
    """TensorFlow Lite's last layer. Its inputs are [1, numbers, anchors, 1], and its last output counts the boxes."""
    b, p = n.b, n.p
    keep, classes_for_a_box, _, is_regular = p.integers(*[None] * 4)  # the third is a limit for regular NMS
    score_threshold, overlap_threshold, classes = p.real(), p.real(), p.integer()
    scales = tuple(p.real() for _ in range(4))
    p.skip(3)  # that there are anchors, and their shape
    require(n[0].type.rank > 2 and n[1].type.rank > 2, f"cannot find boxes in {n[0].type} and {n[1].type}")
    if is_regular or classes_for_a_box != 1 or n[0].shape[0] != 1:
        raise UnsupportedError("only fast NMS of one image, with one class for each box, is supported")
    offsets, scores = (b(ops.Transpose((1, 0)), ops.reshape(b, x, (x.shape[1], -1))) for x in (n[0], n[1]))
    offsets = ops.take(b, offsets, {1: range(4)})  # key points may follow
    scores = ops.take(b, scores, {1: range(scores.shape[1] - classes, scores.shape[1])})  # a background may lead
    anchors = np.abs(n.weights(offsets.shape)) if n.invent else n.weights(offsets.shape)
    rows = b(DetectAnchors(keep, score_threshold, overlap_threshold, scales), offsets, scores, anchors)
    *columns, used = ops.split(b, rows, 1, [4, 1, 1, 1])
    count = b(ops.Reduce("sum", (0,)), used)
    return [ops.reshape(b, y, (1, *y.shape, 1)) for y in (*columns, count)]
