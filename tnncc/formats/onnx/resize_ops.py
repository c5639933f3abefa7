"""ONNX's ops that resize."""

import math
from collections.abc import Sequence
from typing import Any

from tnncc.formats.common.elements import Element, is_small
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.formats.onnx.shape_ops import per_axis
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import Index, is_symbolic
from tnncc.ir.ops.reals import Real
from tnncc.ir.ops.resize import is_exact_scale, scaled_size
from tnncc.ir.sizes import require


def _reals(n: OnnxNode, name: str, index: int, default: Any) -> list[float | Value]:
    """Each is a number, or a tensor if only the run knows it."""
    x = n.optional(index)
    if x is None or x.is_constant or not is_small(x):
        return n.numbers(name, index, default)

    def real(place: int) -> float | Value:
        known = n.b.number(Element(x, place))
        is_number = known is not None and not is_symbolic(known)
        return float(known) if is_number else ops.pick(n.b, ops.reshape(n.b, x, [-1]), place)

    return list(map(real, range(x.type.size)))


def _scaled(n: OnnxNode, shape: Sequence[Index], scales: Sequence[float | Value]) -> tuple[Index, ...]:
    """Where float32 rounds the product in a way that no expression follows, it is computed at run time."""
    require(len(scales) == len(shape), f"scales {list(scales)} do not fit the shape {list(shape)}")

    def scaled(extent: Index, scale: float | Value) -> Index:
        if not isinstance(scale, Node):
            require(1e-6 < scale < 1e6, f"it cannot scale by {scale}")
            if not is_symbolic(extent) or is_exact_scale(scale):
                return scaled_size(extent, scale)
        product = (Real.of_size(n.b, extent) * scale).apply(ops.Minimum(), 2.0**62).apply(ops.Cast("i64"))
        bound = None if isinstance(scale, Node) else extent * (math.floor(scale * 256) + 1) // 256 + 1
        return ops.measured(n.b, product.node, bound)

    return tuple(map(scaled, shape, scales))


def _resized(n: OnnxNode, op: ops.Resize, x: Value, scales: Sequence[Any], region: Sequence[Any] = ()) -> Value:
    if any(isinstance(each, Node) for each in (*scales, *region)):
        return op.at_run_time(n.b, x, scales, region)
    return n.b(op.replace(scales=scales, roi=region), x)


def _resize_before_opset_11(n: OnnxNode, mode: Any) -> Value:
    """The nearest cell is found by rounding up along the axes that shrink, and down along those that grow."""
    x = n[0]
    if n.kind == "Upsample" or mode != "nearest":  # one rule serves every axis, so the scales may come at run time
        steps: list[tuple[Any, Sequence[float | Value]]] = [("floor", _reals(n, "scales", 1, []))]
    else:
        scales = n.numbers("scales", 1)
        steps = [("ceil", [min(scale, 1.0) for scale in scales])] if min(scales, default=1) < 1 else []
        if not steps or max(scales) > 1:
            steps.append(("floor", [max(scale, 1.0) for scale in scales]))
    for rounding, factors in steps:
        x = _resized(n, ops.Resize(_scaled(n, x.shape, factors), mode, "asymmetric", rounding), x, factors)
    return x


@translates(
    "Upsample",
    "Resize",
    exceptions="linear and cubic modes on integers; `antialias` and `exclude_outside` along a dynamic size",
)
def _resize(n: OnnxNode) -> Value:
    x, mode = n[0], n.attribute("mode", "nearest").replace("bilinear", "linear")
    if n.kind == "Upsample" or n.opset < 11:
        return _resize_before_opset_11(n, mode)

    rank = x.type.rank
    axes = [ops.positive_axis(axis, rank) for axis in n.attribute("axes", range(rank))]
    coordinates = n.attribute("coordinate_transformation_mode", "half_pixel")
    roi: list[float | Value] = []
    if coordinates == "tf_crop_and_resize":
        region = _reals(n, "roi", 1, [])
        roi = per_axis(region[: len(axes)], axes, [0] * rank) + per_axis(region[len(axes) :], axes, [1] * rank)
    else:
        n.ignore(1)  # only that rule has a region
    policy = n.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    scales, sizes = _reals(n, "scales", 2, []), n.sizes("sizes", 3, [])
    require(bool(scales) != bool(sizes), "it needs either scales or sizes")
    if scales:
        scales = per_axis(scales, axes, [1.0] * rank)
        shape = _scaled(n, x.shape, scales)
    elif policy == "stretch":
        shape, scales = tuple(per_axis(sizes, axes, x.shape)), []
    else:
        ratio = (min if policy == "not_larger" else max)(size / x.shape[axis] for size, axis in zip(sizes, axes))
        ratios = per_axis([ratio] * len(axes), axes, [1.0] * rank)
        scales = [*ratios]
        shape = tuple(int(extent * scale + 0.5) for extent, scale in zip(x.shape, ratios))
    op = ops.Resize(
        shape,
        mode,
        coordinates,
        n.attribute("nearest_mode", "round_prefer_floor"),
        cubic_a=n.attribute("cubic_coeff_a", -0.75),
        exclude_outside=n.attribute("exclude_outside", 0),
        antialias=n.attribute("antialias", 0),
        outside_value=n.attribute("extrapolation_value", 0.0),
    )
    return _resized(n, op, x, scales, roi)
