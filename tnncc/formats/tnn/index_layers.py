"""TNN's layers that pick or place elements by index."""

import math

import numpy as np

from tnncc.errors import FormatError, UnsupportedError
from tnncc.formats.composites import indexing
from tnncc.formats.composites.sampling import Sampling, grid_sample
from tnncc.formats.tnn.layer import TnnLayer, reads
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.sizes import require
from tnncc.ir.types import TensorType

_NEAREST, _LINEAR = 1, 2
_GRID_PADDINGS = {0: "zeros", 1: "reflection", 2: "border"}


@reads("Gather")
def _gather(n: TnnLayer) -> Value:
    axis, data_stored, indices_stored = n.p.integers(0, 0, 1)
    data = n.b.constant(np.ones(1, np.float32) if n.invent else n.stored("weights")) if data_stored else n[0]
    if not indices_stored:
        indices = n[max(len(n.inputs) - 1, 0)]
    elif n.invent:
        indices = n.b.constant(np.int32(0))
    else:
        stored = n.stored("indices")
        is_scalar = n.record is not None and "indices" in n.record.shapeless and stored.size == 1
        indices = n.b.constant(stored.reshape(()) if is_scalar else stored)
    n.allow_copies(*(x.data for x in (data, indices) if x.is_constant))
    axis = ops.positive_axis(axis, data.type.rank)
    if not n.invent:
        indexing.check_indices(indices, data.shape[axis])
    return n.b(ops.Gather(axis), data, indices)


@reads("GatherND")
def _gather_nd(n: TnnLayer) -> Value:
    return indexing.gather_nd(n.b, n[0], n[1], n.p.integer(0))


def _indices_and_updates(n: TnnLayer) -> list[Value]:
    """Each is in the layer's record or, failing that, the next input."""
    in_record = n.record.buffers if n.record and len(n.inputs) < 3 else {}
    inputs = iter((1, 2))
    operands = [
        n.b.constant(n.stored(role)) if role in in_record else n[next(inputs)] for role in ("indices", "updates")
    ]
    n.allow_copies(*(x.data for x in operands if x.is_constant))
    return operands


@reads("ScatterND", "Scatter")
def _scatter(n: TnnLayer) -> Value:
    indices, updates = _indices_and_updates(n)
    if n.kind == "ScatterND":
        return indexing.scatter_nd(n.b, n[0], indices, updates)
    return indexing.scatter_elements(n.b, n[0], indices, updates, n.axis(0))


@reads("ScatterElements")
def _scatter_elements(n: TnnLayer) -> Value:
    axis, adds = n.axis(0), n.p.integer(0)
    return indexing.scatter_elements(n.b, n[0], n[1], n[2], axis, "add" if adds else "replace")


@reads("TopK")
def _top_k(n: TnnLayer) -> list[Value]:
    axis, largest = n.axis(-1), n.p.integer(1)
    n.p.skip(1)  # whether the result must be sorted: ours always is
    counts = n.override(1, [n.p.integer(-1)])
    require(len(counts) == 1 and counts[0] >= 1, f"cannot pick {counts} elements")
    values, indices = indexing.top_k(n.b, n[0], int(min(counts[0], n[0].shape[axis])), axis, bool(largest))
    return [values, n.b(ops.Cast("i32"), indices)]


@reads("OneHot")
def _one_hot(n: TnnLayer) -> Value:
    axis = ops.positive_axis(n.p.integer(-1), n[0].type.rank + 1)
    depths, stated = n.override(1, [n.p.integer(-1)]), [n.p.real(0), n.p.real(1)]
    values = n[2] if len(n.inputs) > 2 else n.b.constant(np.array(stated, np.float32))
    fits = len(depths) == 1 and depths[0] >= 1 and values.shape == (2,)
    require(fits, f"expected one depth and two values, not {depths[:4]} and {values.type}")
    off, on = (n.b(ops.Gather(), values, np.int32(i)) for i in (0, 1))
    return indexing.one_hot(n.b, n[0], int(depths[0]), axis, off, on)


@reads("NonZero")
def _non_zero(n: TnnLayer) -> Value:
    return n.b(ops.Cast("i32"), indexing.non_zero(n.b, n[0]))


@reads("Range")
def _range(n: TnnLayer) -> Value:
    start, limit, step = (n.sized(n.constant(index), [1], "a single number")[0] for index in range(3))
    steps = (float(limit) - float(start)) / float(step) if step else math.inf
    require(math.isfinite(steps), f"there is no range from {start} to {limit} in steps of {step}")
    if start.dtype.kind == "f":
        steps = (limit - start) / step  # rounded to float32, as in TNN
    count = TensorType((max(math.ceil(min(steps, 2.0**62)), 0),)).size
    return n.b.constant((start + np.arange(count, dtype=start.dtype) * step).astype(start.dtype))


@reads("GridSample", exceptions="cubic mode")
def _grid_sample(n: TnnLayer) -> Value:
    mode, padding, align_corners = n.p.integers(_LINEAR, 0, 0)
    if mode not in (_NEAREST, _LINEAR):
        raise UnsupportedError(f"sampling mode {mode} is not supported")
    if padding not in _GRID_PADDINGS:
        raise FormatError(f"there is no padding mode {padding}")
    return grid_sample(n.b, n[0], n[1], Sampling(mode == _NEAREST, _GRID_PADDINGS[padding], bool(align_corners)))


@reads("RoiAlign")
def _roi_align(n: TnnLayer) -> Value:
    mode, height, width, samples = n.p.integers(1, None, None, None)
    op = ops.RoiAlign((height, width), n.p.real(), max(samples, 0), "mean" if mode == 1 else "max", half_pixel=False)
    return n.b(op, n[0], n[1], n[2])
