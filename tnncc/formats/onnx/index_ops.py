"""ONNX's ops that pick or place elements by index."""

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.composites import indexing
from tnncc.formats.composites.sampling import Sampling, grid_sample
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.types import DTYPES, along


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
    x, indices, updates = n.operands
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
    (count,) = np.ravel(n.numbers("k", 1))
    return indexing.top_k(n.b, n[0], count, n.axis(-1), bool(n.attribute("largest", 1)))


@translates("NonZero", exceptions="an input that is only known at run time")
def _non_zero(n: OnnxNode) -> Value:
    n.constant(0)
    return indexing.non_zero(n.b, n[0].data)


@translates("OneHot")
def _one_hot(n: OnnxNode) -> Value:
    depth, axis = int(n.numbers("depth", 1)[0]), n.axis(-1, n[0].type.rank + 1)
    off, on = (n.b(ops.Gather(), n[2], np.int64(i)) for i in (0, 1))
    return indexing.one_hot(n.b, n[0], depth, axis, off, on)


@translates("Hardmax")
def _hardmax(n: OnnxNode) -> Value:
    x, axis = (n[0], n.axis(-1)) if n.opset >= 13 else (ops.flatten(n.b, n[0], n.axis(1)), 1)
    hot = n.b(ops.Equal(), n.b(ops.ArgReduce("max", axis), x), along(np.arange(x.shape[axis]), axis, x.type.rank))
    return ops.reshape(n.b, n.b(ops.Cast("f32"), hot), n[0].shape)


@translates("Trilu")
def _trilu(n: OnnxNode) -> Value:
    (diagonal,), upper = n.numbers("k", 1, [0]), n.attribute("upper", 1)
    rows, columns = n[0].shape[-2:]
    above = np.arange(columns) - np.arange(rows)[:, None]
    kept = above >= diagonal if upper else above <= diagonal
    return n.b(ops.Where(), kept, n[0], np.zeros((), DTYPES[n[0].type.dtype]))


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
