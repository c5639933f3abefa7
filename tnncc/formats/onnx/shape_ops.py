"""ONNX's ops that make or move data."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tnncc import limits
from tnncc.errors import TnnccWarning, UnsupportedError
from tnncc.formats.common.elements import Element, is_small
from tnncc.formats.composites import indexing
from tnncc.formats.onnx.node import OnnxNode, defined_by_function, translates
from tnncc.formats.onnx.tensors import as_inner, inner_dtype
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import Index, ceil_div, equal, is_settled, is_symbolic, maximum, minimum, possibly
from tnncc.ir.ops.elementwise import broadcast_shape
from tnncc.ir.sizes import depends_on_data, require
from tnncc.ir.types import DTYPES, TensorType

defined_by_function("AffineGrid", "CenterCropPad")


@translates("Identity", keeps_scales=True, exceptions="sequences and optionals")
def _identity(n: OnnxNode) -> Value:
    return n[0]


@translates("Constant", exceptions="strings and sparse tensors")
def _constant(n: OnnxNode) -> Value:
    names = [name for name in n.attributes if "value" in name]
    require(len(names) == 1, f"it needs one attribute with its value, and has {len(names)}")
    (name,) = names
    if name not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise UnsupportedError(f"{name} is not supported")
    return n.b.constant(as_inner(np.asarray(n.attribute(name), np.int64 if "int" in name else None)))


@translates("Shape", keeps_scales=True)
def _shape(n: OnnxNode) -> Value:
    return ops.size_tensor(n.b, n[0].shape[n.attribute("start", 0) : n.attribute("end", None)])


@translates("Size", keeps_scales=True)
def _size(n: OnnxNode) -> Value:
    return ops.size_tensor(n.b, n[0].type.size)


@translates("ConstantOfShape")
def _constant_of_shape(n: OnnxNode) -> Value:
    value = n.b.constant(as_inner(n.attribute("value", np.zeros(1, np.float32))).reshape(()))
    return n.b(ops.Broadcast(n.sizes("shape", 0)), value)


@translates("EyeLike")
def _eye_like(n: OnnxNode) -> Value:
    (rows, columns), code = n.ranked(0, 2, 2).shape, n.attribute("dtype", 0)
    eye = n.b.constant(np.eye(rows, columns, n.attribute("k", 0), bool))
    return n.b(ops.Cast(inner_dtype(code) if code else n[0].type.dtype), eye)


@translates("Range")
def _range(n: OnnxNode) -> Value:
    n.ignore("stash_type")  # it is computed in double
    require(all(x.type.size == 1 for x in n.leading(3)), "its start, limit and step must each be one number")
    start, stop, step = (x.data.item() if x.is_constant else n.b.number(Element(x, 0)) for x in n.leading(3))
    if None in (start, stop, step) or is_symbolic(step):
        is_count = (start, step) == (0, 1) and n[1].type.dtype != "f32"
        return _numbers(n, n.b.length(Element(n[1] if is_count else _count(n), 0)))
    require(step != 0, "its step is 0")
    if is_symbolic(start, stop):
        if not all(is_symbolic(x) or x == int(x) for x in (start, stop, step)):
            return _numbers(n, n.b.length(Element(_count(n), 0)))
        return _numbers(n, ops.between(*(x if is_symbolic(x) else int(x) for x in (start, stop, step))).size)
    rounded = zip(n.leading(3), (start, stop, step))
    start, stop, step = (n.exact[x].item() if x in n.exact else own for x, own in rounded)
    count = max(math.ceil((stop - start) / step), 0)
    limits.check("the range's size in bytes", 8 * count, limits.TENSOR_BYTES)
    return n.b.constant((start + np.arange(count) * step).astype(DTYPES[n[0].type.dtype]))


def _count(n: OnnxNode) -> Value:
    """Of the numbers in a range, at run time. It is negative if the step goes the wrong way."""
    b, (start, stop, step) = n.b, n.leading(3)
    span = b(ops.Sub(), stop, start)
    if span.type.dtype == "f32":
        return b(ops.Cast("i64"), b(ops.Minimum(), b(ops.Ceil(), b(ops.Div(), span, step)), 2.0**62))
    return b(ops.Div(), b(ops.Add(), span, b(ops.Sub(), step, b(ops.Sign(), step))), step)


def _numbers(n: OnnxNode, count: Index) -> Value:
    steps = n.b(ops.Cast(n[0].type.dtype), ops.positions(n.b, count))
    return n.b(ops.Add(), n.b(ops.Mul(), steps, ops.reshape(n.b, n[2], ())), ops.reshape(n.b, n[0], ()))


@translates("Reshape", keeps_scales=True)
def _reshape(n: OnnxNode) -> Value:
    copies = not n.attribute("allowzero", 0)
    if (given := n.optional(1)) and _is_opaque(n, given):
        return ops.reshape(n.b, n[0], n.b.lengths(_resolved_shape(n, given, copies), "input 1"))
    shape = n.sizes("shape", 1)
    if copies:
        require(0 not in shape[n[0].type.rank :], f"a 0 in the shape {shape} stands for an axis that {n[0].type} lacks")
        shape = [n[0].shape[i] if extent == 0 else extent for i, extent in enumerate(shape)]
    return ops.reshape(n.b, n[0], shape)


def _is_opaque(n: OnnxNode, shape: Value) -> bool:
    """Whether it comes whole from the data, so that any of its numbers might be -1 or 0."""
    if n.b.knows(shape) or not is_small(shape) or shape.type.rank != 1:
        return False
    sources = [Element(shape, place).source for place in range(shape.type.size)]
    return len({each.value for each in sources}) == 1 and all(n.b.number(each) is None for each in sources)


def _resolved_shape(n: OnnxNode, shape: Value, copies: bool) -> Value:
    b, zero = n.b, np.int64(0)
    if copies:
        own = ops.size_tensor(b, [*n[0].shape, *[0] * shape.type.size][: shape.type.size])
        shape = b(ops.Where(), b(ops.Equal(), shape, zero), own, shape)
    rest = b(ops.Div(), ops.size_tensor(b, n[0].type.size), b(ops.Abs(), ops.reduction(b, shape, "prod", [0])))
    return b(ops.Where(), b(ops.Equal(), shape, np.int64(-1)), rest, shape)


@translates("Flatten", keeps_scales=True)
def _flatten(n: OnnxNode) -> Value:
    return ops.flatten(n.b, n[0], n.attribute("axis", 1))


@translates("Squeeze", keeps_scales=True)
def _squeeze(n: OnnxNode) -> Value:
    ones = [axis for axis, extent in enumerate(n[0].shape) if extent == 1]
    if (axes := n.numbers("axes", 1, None)) is None:
        for axis, extent in enumerate(n[0].shape):
            if depends_on_data(extent) and possibly(equal(extent, 1)):
                note = f"layer '{n.b.stem}' keeps axis {axis} of {n[0].type}, even where the data makes it 1"
                warnings.warn(f"{note}, as a rank cannot change at run time", TnnccWarning, stacklevel=2)
            if is_symbolic(extent) and not depends_on_data(extent):
                require(extent > 1, f"with no axes, its rank depends on whether axis {axis} of {n[0].type} is 1")
    return ops.squeeze(n.b, n[0], ones if axes is None else axes)


@translates("Unsqueeze", keeps_scales=True)
def _unsqueeze(n: OnnxNode) -> Value:
    return ops.unsqueeze(n.b, n[0], n.numbers("axes", 1))


@translates("Transpose", keeps_scales=True)
def _transpose(n: OnnxNode) -> Value:
    rank = n[0].type.rank
    order = [ops.positive_axis(axis, rank) for axis in n.attribute("perm", range(rank)[::-1])]
    return n.b(ops.Transpose(tuple(order)), n[0])


@translates("Concat")
def _concat(n: OnnxNode) -> Value:
    return ops.concat(n.b, n.operands, n.attribute("axis"))


@translates("Split", keeps_scales=True)
def _split(n: OnnxNode) -> list[Value]:
    axis, parts = n.axis(0), len(n.source.output)
    require(n.attribute("num_outputs", parts) == parts, f"num_outputs does not fit its {parts} outputs")
    extent, each = n[0].shape[axis], ceil_div(n[0].shape[axis], parts)
    even = [maximum(minimum(each, extent - part * each), 0) for part in range(parts)]
    return ops.split(n.b, n[0], axis, n.sizes("split", 1, even))


@translates("Slice", keeps_scales=True)
def _slice(n: OnnxNode) -> Value:
    starts, ends = _places(n, "starts", 1), _places(n, "ends", 2)
    axes, steps = n.numbers("axes", 3, range(len(starts))), n.numbers("steps", 4, [1] * len(starts))
    require(len(starts) == len(ends) == len(axes) == len(steps) and all(steps), "starts, ends, axes and steps disagree")
    ranges = {}
    for start, end, axis, step in zip(starts, ends, axes, steps):
        axis = ops.positive_axis(axis, n[0].type.rank)
        if isinstance(start, Node) or isinstance(end, Node):
            ranges[axis] = indexing.sliced_at_run_time(n.b, n[0].shape[axis], start, end, step)
        else:
            ranges[axis] = ops.sliced(n[0].shape[axis], start, end, step)
    return ops.take(n.b, n[0], ranges)


def _places(n: OnnxNode, name: str, index: int) -> list[Index | Value]:
    """Each is a number or a size if that is known, with its sign. Otherwise it is a tensor."""
    x = n.optional(index)
    if x is None or x.is_constant or not is_small(x):
        return n.sizes(name, index)

    def place(i: int) -> Index | Value:
        known = n.b.number(Element(x, i))
        has_sign = known is not None and is_settled(known >= 0)
        return known if has_sign else n.b(ops.Cast("i64"), ops.pick(n.b, ops.reshape(n.b, x, [-1]), i))

    return list(map(place, range(x.type.size)))


@translates("Crop")
def _crop(n: OnnxNode) -> Value:
    x, border, scale = n.ranked(0, 4, 4), n.attribute("border"), n.attribute("scale", None)
    require(np.shape(border) == (4,) and (not scale or np.shape(scale) == (2,)), "it needs four borders, and two sides")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return ops.take(n.b, n[0], {2: ops.Steps(top, height), 3: ops.Steps(left, width)})


@translates("Expand")
def _expand(n: OnnxNode) -> Value:
    shape = broadcast_shape(n[0].type, TensorType(n.sizes("shape", 1), "bool"))
    return n.b(ops.Broadcast(shape), n[0])


@translates("Tile")
def _tile(n: OnnxNode) -> Value:
    return ops.tile(n.b, n[0], n.sizes("repeats", 1))


@translates("DepthToSpace", "SpaceToDepth", keeps_scales=True)
def _depth_and_space(n: OnnxNode) -> Value:
    move = ops.depth_to_space if n.kind == "DepthToSpace" else ops.space_to_depth
    return move(n.b, n[0], n.attribute("blocksize"), n.choice("mode", "DCR", "CRD") == "CRD")


def per_axis(values: Sequence[Any], axes: Sequence[int], others: Sequence[Any]) -> list[Any]:
    """`values` for the named axes, and `others` for the rest."""
    require(len(values) == len(axes), f"{list(values)} do not fit the axes {list(axes)}")
    named = {ops.positive_axis(axis, len(others)): value for axis, value in zip(axes, values)}
    return [named.get(axis, other) for axis, other in enumerate(others)]


@translates("Pad")
def _pad(n: OnnxNode) -> Value:
    x, pads, mode = n[0], n.sizes("pads", 1), n.attribute("mode", "constant")
    axes, zeros = n.numbers("axes", 3, range(x.type.rank)), [0] * x.type.rank
    before, after = (per_axis(half, axes, zeros) for half in (pads[: len(axes)], pads[len(axes) :]))
    kept = {
        i: ops.between(minimum(maximum(-before[i], 0), extent), extent + minimum(after[i], 0))
        for i, extent in enumerate(x.shape)
    }
    # A crop that passes the far edge goes on into the padding there.
    first, last = (
        tuple(maximum(own + minimum(extent + other, 0), 0) for own, other, extent in zip(near, far, x.shape))
        for near, far in ((before, after), (after, before))
    )
    op = ops.Pad(first, last, mode)
    x, value = ops.take(n.b, x, kept), n.optional(2)
    if mode != "constant" or value is None or value.type.size == 0:
        return n.b(op.replace(value=n.attribute("value", 0.0)), x)
    if value.is_constant and np.float32(value.data.item()).item() == value.data.item():
        return n.b(op.replace(value=value.data.item()), x)
    return ops.pad_with(n.b, x, op.before, op.after, ops.reshape(n.b, value, ()))
