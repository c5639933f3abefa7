"""ONNX's ops that make, move or resize data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tnncc import limits
from tnncc.errors import SymbolicSizeError, UnsupportedError
from tnncc.formats.common.advice import UnsupportedFormError
from tnncc.formats.onnx.node import OnnxNode, defined_by_function, translates
from tnncc.formats.onnx.tensors import as_inner, inner_dtype
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.index import ceil_div, equal, is_symbolic, maximum, minimum, possibly
from tnncc.ir.ops.elementwise import broadcast_shape
from tnncc.ir.ops.resize import scaled_size
from tnncc.ir.sizes import depends_on_data, require
from tnncc.ir.types import TensorType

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
    start, stop, step = (n.size("", index) for index in range(3))
    require(step != 0, "its step is 0")
    if is_symbolic(start, stop):
        if not all(is_symbolic(x) or x == int(x) for x in (start, stop, step)):
            raise SymbolicSizeError("a range with a dynamic end must go in whole numbers")
        count = ops.between(*(x if is_symbolic(x) else int(x) for x in (start, stop, step))).size
        steps = n.b(ops.Cast(n[0].type.dtype), ops.positions(n.b, count))
        return n.b(ops.Add(), n.b(ops.Mul(), steps, ops.reshape(n.b, n[2], ())), ops.reshape(n.b, n[0], ()))
    count = max(math.ceil((stop - start) / step), 0)
    limits.check("the range's size in bytes", 8 * count, limits.TENSOR_BYTES)
    return n.b.constant((start + np.arange(count) * step).astype(n[0].data.dtype))


@translates("Reshape", keeps_scales=True)
def _reshape(n: OnnxNode) -> Value:
    copies = not n.attribute("allowzero", 0)
    shape = n.sizes("shape", 1)
    if copies:
        require(0 not in shape[n[0].type.rank :], f"a 0 in the shape {shape} stands for an axis that {n[0].type} lacks")
        shape = [n[0].shape[i] if extent == 0 else extent for i, extent in enumerate(shape)]
    return ops.reshape(n.b, n[0], shape)


@translates("Flatten", keeps_scales=True)
def _flatten(n: OnnxNode) -> Value:
    return ops.flatten(n.b, n[0], n.attribute("axis", 1))


@translates("Squeeze", keeps_scales=True)
def _squeeze(n: OnnxNode) -> Value:
    ones = [axis for axis, extent in enumerate(n[0].shape) if extent == 1]
    if (axes := n.numbers("axes", 1, None)) is None:
        for axis, extent in enumerate(n[0].shape):
            if depends_on_data(extent) and possibly(equal(extent, 1)):
                problem = f"with no axes, its rank depends on whether the data makes axis {axis} of {n[0].type} 1"
                raise UnsupportedFormError(problem, "export it with the axes to squeeze, as in x.squeeze(1)")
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
    starts, ends = n.sizes("starts", 1), n.sizes("ends", 2)
    axes, steps = n.numbers("axes", 3, range(len(starts))), n.numbers("steps", 4, [1] * len(starts))
    require(len(starts) == len(ends) == len(axes) == len(steps) and all(steps), "starts, ends, axes and steps disagree")
    ranges = {}
    for start, end, axis, step in zip(starts, ends, axes, steps):
        axis = ops.positive_axis(axis, n[0].type.rank)
        ranges[axis] = ops.sliced(n[0].shape[axis], start, end, step)
    return ops.take(n.b, n[0], ranges)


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


def _per_axis(values: Sequence[Any], axes: Sequence[int], others: Sequence[Any]) -> list[Any]:
    """`values` for the named axes, and `others` for the rest."""
    require(len(values) == len(axes), f"{list(values)} do not fit the axes {list(axes)}")
    named = {ops.positive_axis(axis, len(others)): value for axis, value in zip(axes, values)}
    return [named.get(axis, other) for axis, other in enumerate(others)]


@translates("Pad")
def _pad(n: OnnxNode) -> Value:
    x, pads, mode = n[0], n.sizes("pads", 1), n.attribute("mode", "constant")
    axes, zeros = n.numbers("axes", 3, range(x.type.rank)), [0] * x.type.rank
    before, after = (_per_axis(half, axes, zeros) for half in (pads[: len(axes)], pads[len(axes) :]))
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


def _resize_before_opset_11(n: OnnxNode, mode: Any) -> Value:
    """The nearest cell is found by rounding up along the axes that shrink, and down along those that grow."""
    x, scales = n[0], n.numbers("scales", 1)
    steps: list[tuple[Any, list[float]]] = [("floor", scales)]
    if mode == "nearest" and min(scales) < 1:
        steps = [("ceil", [min(scale, 1.0) for scale in scales])]
        if max(scales) > 1:
            steps.append(("floor", [max(scale, 1.0) for scale in scales]))
    for rounding, factors in steps:
        x = n.b(ops.Resize(_scaled(x.shape, factors), mode, "asymmetric", rounding, tuple(factors)), x)
    return x


@translates("Upsample", "Resize", exceptions="linear and cubic modes on integers")
def _resize(n: OnnxNode) -> Value:
    x, mode = n[0], n.attribute("mode", "nearest").replace("bilinear", "linear")
    if n.kind == "Upsample" or n.opset < 11:
        return _resize_before_opset_11(n, mode)

    rank = x.type.rank
    axes = [ops.positive_axis(axis, rank) for axis in n.attribute("axes", range(rank))]
    coordinates = n.attribute("coordinate_transformation_mode", "half_pixel")
    roi: list[float] = []
    if coordinates == "tf_crop_and_resize":
        region = n.numbers("roi", 1)
        roi = _per_axis(region[: len(axes)], axes, [0] * rank) + _per_axis(region[len(axes) :], axes, [1] * rank)
    else:
        n.ignore(1)  # only that rule has a region
    policy = n.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    scales, sizes = n.numbers("scales", 2, []), n.sizes("sizes", 3, [])
    require(bool(scales) != bool(sizes), "it needs either scales or sizes")
    if scales:
        scales = _per_axis(scales, axes, [1.0] * rank)
        shape = _scaled(x.shape, scales)
    elif policy == "stretch":
        shape, scales = tuple(_per_axis(sizes, axes, x.shape)), []
    else:
        ratio = (min if policy == "not_larger" else max)(size / x.shape[axis] for size, axis in zip(sizes, axes))
        scales = _per_axis([ratio] * len(axes), axes, [1.0] * rank)
        shape = tuple(int(extent * scale + 0.5) for extent, scale in zip(x.shape, scales))
    op = ops.Resize(
        shape,
        mode,
        coordinates,
        n.attribute("nearest_mode", "round_prefer_floor"),
        tuple(scales),
        tuple(roi),
        n.attribute("cubic_coeff_a", -0.75),
        n.attribute("exclude_outside", 0),
        n.attribute("antialias", 0),
        n.attribute("extrapolation_value", 0.0),
    )
    return n.b(op, x)


def _scaled(shape: Sequence[int], scales: Sequence[float]) -> tuple[int, ...]:
    require(len(scales) == len(shape), f"scales {list(scales)} do not fit the shape {list(shape)}")
    return tuple(scaled_size(extent, scale) for extent, scale in zip(shape, scales))
