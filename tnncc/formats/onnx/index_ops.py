"""ONNX's ops that pick or place elements by index."""

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.composites import indexing
from tnncc.formats.composites.sampling import Sampling, grid_sample
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.index import is_symbolic, minimum, possibly
from tnncc.ir.sizes import depends_on_data, require
from tnncc.ir.types import DTYPES


@translates("Gather")
def _gather(n: OnnxNode) -> Value:
    indexing.check_indices(n[1], n[0].shape[n.axis(0)])
    return n.b(ops.Gather(n.axis(0)), n[0], n[1])


@translates("GatherElements")
def _gather_elements(n: OnnxNode) -> Value:
    return indexing.gather_elements(n.b, n[0], n[1], n.axis(0))


@translates("GatherND")
def _gather_nd(n: OnnxNode) -> Value:
    return indexing.gather_nd(n.b, n[0], n[1], n.attribute("batch_dims", 0))


@translates("ScatterND", "ScatterElements", "Scatter", exceptions="a mean of integers")
def _scatter(n: OnnxNode) -> Value:
    x, indices, updates = n.leading(3)
    kind = n.choice("reduction", "none", "add", "mul", "max", "min", "mean").replace("none", "replace")
    if updates.type.size == 0:  # there is nothing to place
        n.ignore("axis")
        return x
    if n.kind == "ScatterND":
        return indexing.scatter_nd(n.b, x, indices, updates, kind)
    return indexing.scatter_elements(n.b, x, indices, updates, n.axis(0), kind)


@translates("TopK")
def _top_k(n: OnnxNode) -> list[Value]:
    n.ignore("sorted")  # they always are
    if (k := n.optional(1)) and not n.b.knows(k):
        count = ops.measured(n.b, k, n[0].shape[n.axis(-1)])
    else:
        count = n.size("k", 1)
    return indexing.top_k(n.b, n[0], count, n.axis(-1), bool(n.attribute("largest", 1)))


@translates("NonZero")
def _non_zero(n: OnnxNode) -> Value:
    return indexing.non_zero(n.b, n[0])


@translates("Compress")
def _compress(n: OnnxNode) -> Value:
    x, axis = (n[0], n.axis(0)) if "axis" in n.attributes else (ops.reshape(n.b, n[0], [-1]), 0)
    require(n[1].type.rank == 1, f"the condition {n[1].type} is no vector")
    (length,), extent = n[1].shape, x.shape[axis]
    if is_symbolic(length) and not depends_on_data(length, extent) and possibly(length <= extent):
        # ONNX allows no longer condition. Not cutting it gives every tensor that it masks the same count.
        require(length <= extent, "")
        extent = length
    wanted = ops.take(n.b, n[1], {0: ops.Steps(0, minimum(length, extent))})
    return n.b(ops.Gather(axis), x, ops.pick(n.b, indexing.non_zero(n.b, wanted), 0))


@translates("NonMaxSuppression")
def _non_max_suppression(n: OnnxNode) -> Value:
    b, boxes, scores = n.b, n[0], n[1]
    require(boxes.type.rank == 3, f"boxes {boxes.type} are not by image")
    if n.attribute("center_point_box", 0):
        centres, sides = ops.split(b, boxes, 2, [2, 2])
        halves = b(ops.Mul(), b(ops.Relu(), sides), 0.5)  # a box with a negative side overlaps nothing
        boxes = b(ops.Concat(2), b(ops.Sub(), centres, halves), b(ops.Add(), centres, halves))
    most = n.optional(2) or b.constant(np.int64(0))
    require(most.type.size == 1, f"the most boxes for a class must be one number, not {most.type}")
    thresholds = [n.optional(3) or b.constant(np.float32(0))]
    if least_score := n.optional(4):
        thresholds.append(least_score)
    room = minimum(boxes.shape[1], max(most.data.item(), 0)) if most.is_constant else boxes.shape[1]
    return ops.counted(b, ops.Suppress(room), boxes, scores, most, *thresholds)


@translates("OneHot")
def _one_hot(n: OnnxNode) -> Value:
    depth, axis = int(n.number("depth", 1)), n.axis(-1, n[0].type.rank + 1)
    off, on = (n.b(ops.Gather(), n[2], np.int64(i)) for i in (0, 1))
    return indexing.one_hot(n.b, n[0], depth, axis, off, on)


@translates("Hardmax")
def _hardmax(n: OnnxNode) -> Value:
    x, axis = (n[0], n.axis(-1)) if n.opset >= 13 else (ops.flatten(n.b, n[0], n.axis(1)), 1)
    hot = n.b(ops.Equal(), n.b(ops.ArgReduce("max", axis), x), ops.positions(n.b, x.shape[axis], axis, x.type.rank))
    return ops.reshape(n.b, n.b(ops.Cast("f32"), hot), n[0].shape)


@translates("Trilu")
def _trilu(n: OnnxNode) -> Value:
    edge, upper = ops.reshape(n.b, n.optional(1) or n.b.constant(np.int64(0)), ()), n.attribute("upper", 1)
    rows, columns = n.ranked(0, 2).shape[-2:]
    above = n.b(ops.Sub(), ops.positions(n.b, columns, 1, 2), ops.positions(n.b, rows, 0, 2))
    is_dropped = n.b(ops.Less(), *((above, edge) if upper else (edge, above)))
    return n.b(ops.Where(), is_dropped, np.zeros((), DTYPES[n[0].type.dtype]), n[0])


@translates("GridSample", exceptions="cubic mode")
def _grid_sample(n: OnnxNode) -> Value:
    if "cubic" in n.attribute("mode", "linear"):
        raise UnsupportedError("cubic sampling is not supported")
    nearest = n.choice("mode", "linear", "bilinear", "nearest") == "nearest"
    padding = n.choice("padding_mode", "zeros", "border", "reflection")
    return grid_sample(n.b, n[0], n[1], Sampling(nearest, padding, bool(n.attribute("align_corners", 0))))


@translates("RoiAlign")
def _roi_align(n: OnnxNode) -> Value:
    modes = ("half_pixel", "output_half_pixel") if n.opset >= 16 else ("output_half_pixel",)
    op = ops.RoiAlign(
        (n.attribute("output_height", 1), n.attribute("output_width", 1)),
        n.attribute("spatial_scale", 1.0),
        n.attribute("sampling_ratio", 0),
        "mean" if n.choice("mode", "avg", "max") == "avg" else "max",
        n.choice("coordinate_transformation_mode", *modes) == "half_pixel",
    )
    return n.b(op, n[0], n[1], n[2])
