"""TNN's layers that move or resize data."""

from typing import Any

import numpy as np

from tnncc.errors import FormatError
from tnncc.formats.tnn.layer import TnnLayer, reads
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.index import Index, is_symbolic
from tnncc.ir.ops.elementwise import broadcast_shape
from tnncc.ir.ops.resize import scaled_size
from tnncc.ir.sizes import require
from tnncc.ir.types import Shape, TensorType

PAD_MODES: tuple[Any, ...] = ("constant", "reflect", "edge")


@reads("Concat")
def _concat(n: TnnLayer) -> Value:
    return ops.concat(n.b, n.operands, n.p.integer(1))


@reads("Split")
def _fan_out(n: TnnLayer) -> list[Value]:
    return [n[0]] * len(n.layer.outputs)


@reads("Reformat")
def _reformat(n: TnnLayer) -> list[Value]:
    n.p.skip(2)  # the two types: a quantized layer rounds its own inputs
    return n.operands


@reads("SplitV")
def _split(n: TnnLayer) -> list[Value]:
    axis, sizes, parts = n.axis(0), n.p.counted(), len(n.layer.outputs)
    n.allow_copies(sizes)
    return ops.split(n.b, n[0], axis, sizes or [n[0].shape[axis] // parts] * parts)


@reads("StridedSlice")
def _strided_slice(n: TnnLayer) -> Value:
    begins, ends, strides = n.p.counted(), n.p.counted(), n.p.counted()
    fits = len(begins) == len(ends) == len(strides) == n[0].type.rank and min(strides, default=1) > 0
    require(fits, f"its begins, ends and strides do not fit {n[0].type}")
    ranges = {}
    for axis, (begin, end, stride, extent) in enumerate(zip(begins, ends, strides, n[0].shape)):
        begin = begin + extent if begin < 0 else begin
        end = end + extent if end <= 0 else end
        if len(n.inputs) > 1 and n[1].type.rank == len(begins):  # a crop to the second input's shape
            end = begin + n[1].shape[axis] * stride
        ranges[axis] = ops.between(begin, end, stride)
    return ops.take(n.b, n[0], ranges)


@reads("StridedSliceV2")
def _strided_slice_v2(n: TnnLayer) -> Value:
    begins, ends, axes, strides = (
        n.override(1, n.p.counted()),
        n.override(2, n.p.counted()),
        n.p.counted(),
        n.p.counted(),
    )
    require(len(begins) == len(ends) == len(axes) == len(strides) and all(strides), "its four lists disagree")
    n.allow_copies(axes, strides)
    axes = [ops.positive_axis(axis, n[0].type.rank) for axis in axes]
    parts = zip(axes, begins, ends, strides)
    return ops.take(
        n.b, n[0], {a: ops.sliced(n[0].shape[a], _whole(begin), _whole(end), step) for a, begin, end, step in parts}
    )


def _whole(number: Any) -> Index:
    return number if is_symbolic(number) else int(number)


def _channels_last(rank: int) -> ops.Transpose:
    return ops.Transpose((0, *range(2, rank), 1) if rank > 2 else tuple(range(rank)))


def reshape(n: TnnLayer, x: Value) -> Value:
    axis, used, stated, in_tensorflow_order = n.p.integer(0), n.p.integer(0), n.p.counted(), n.p.integer(0)
    stated = n.override(1, [extent if used == -1 or i < used else 1 for i, extent in enumerate(stated)])
    shape = [*x.shape[:axis], *stated]
    require(all(extent or i < x.type.rank for i, extent in enumerate(shape)), f"cannot reshape {x.type} to {shape}")
    shape = [extent or x.shape[i] for i, extent in enumerate(shape)]
    if not in_tensorflow_order:
        return ops.reshape(n.b, x, shape)
    order = _channels_last(len(shape))
    return n.b(order.inverse, ops.reshape(n.b, n.b(_channels_last(x.type.rank), x), [shape[i] for i in order.order]))


def permute(n: TnnLayer, x: Value) -> Value:
    order = n.p.counted()
    return n.b(ops.Transpose((*order, *(axis for axis in range(x.type.rank) if axis not in order))), x)


@reads("Reshape", "Permute")
def _reshape_or_permute(n: TnnLayer) -> Value:
    return (reshape if n.kind == "Reshape" else permute)(n, n[0])


@reads("Flatten")
def _flatten(n: TnnLayer) -> Value:
    return ops.flatten(n.b, n[0], n.p.integer(1))


@reads("Squeeze", "Unsqueeze")
def _squeeze(n: TnnLayer) -> Value:
    x, axes = n[0], n.p.counted()
    n.allow_copies(axes)
    for axis in reversed(axes) if n.kind == "Squeeze" else axes:
        x = (ops.squeeze if n.kind == "Squeeze" else ops.unsqueeze)(n.b, x, [axis])
    return x


@reads("ShuffleChannel")
def _shuffle(n: TnnLayer) -> Value:
    return ops.shuffle_channels(n.b, n[0], n.p.integer(1))


@reads("PixelShuffle")
def _pixel_shuffle(n: TnnLayer) -> Value:
    return ops.depth_to_space(n.b, n[0], n.p.integer(), channels_first=True)


@reads("Reorg")
def _reorg(n: TnnLayer) -> Value:
    block, forward, _, mode = n.p.integers(None, None, 0, 0)
    return (ops.depth_to_space if forward else ops.space_to_depth)(n.b, n[0], block, bool(mode))


@reads("Pad", "PadV2")
def _pad(n: TnnLayer) -> Value:
    if n.kind == "Pad":
        _, _, top, bottom, left, right, first, last = n.p.integers(*[None] * 6, 0, 0)
        pads = [0, first, top, left, 0, last, bottom, right]
    else:
        pads = n.override(1, [n.p.integer() for _ in range(2 * n.p.integer())])
    mode, value, half = n.p.integer(0), n.p.real(0), len(pads) // 2
    n.allow_copies(pads, value)
    if not 0 <= mode < len(PAD_MODES):
        raise FormatError(f"there is no padding mode {mode}")
    return n.b(ops.Pad(tuple(pads[:half]), tuple(pads[half:]), PAD_MODES[mode], value), n[0])


@reads("Shape", "Size")
def _shape(n: TnnLayer) -> Value:
    return n.b(ops.Cast("i32"), ops.size_tensor(n.b, n[0].shape if n.kind == "Shape" else [n[0].type.size]))


@reads("Const")
def _const(n: TnnLayer) -> Value:
    shape = TensorType(tuple(n.p.counted())).shape
    data = n.weights(shape or (1,))
    return n.b.constant(data.reshape(shape))


@reads("ConstantOfShape")
def _constant_of_shape(n: TnnLayer) -> Value:
    value = np.float32(1) if n.invent else n.sized(n.stored("weights"), [1], "a value")[0]
    return n.b(ops.Broadcast(tuple(n.override(0, []))), value)


@reads("Expand")
def _expand(n: TnnLayer) -> Value:
    shape = [1 if extent == -1 else extent for extent in n.override(1, n.p.counted())]
    return n.b(ops.Broadcast(broadcast_shape(n[0].type, TensorType(tuple(shape), "bool"))), n[0])


@reads("Tile")
def _tile(n: TnnLayer) -> Value:
    return ops.tile(n.b, n[0], n.override(1, n.p.rest()))


def upsample_op(mode: int, align_corners: bool, shape: Shape) -> ops.Resize:
    if mode == 1:
        return ops.Resize(shape, "nearest", "size_ratio")
    return ops.Resize(
        shape, "linear" if mode == 2 else "cubic", "align_corners" if align_corners else "pytorch_half_pixel"
    )


@reads("Upsample")
def _upsample(n: TnnLayer) -> Value:
    mode, scales, align_corners = n.p.integer(), [n.p.real(), n.p.real()], n.p.integer(0)
    sizes = n.p.integers(None, None) if n.p.remaining >= 2 else []
    if len(n.inputs) > 1:
        n.skip_inputs(range(1, min(len(n.inputs) - 1, 3)))  # ONNX's region, and its empty scales if sizes follow
        given = n.override(min(len(n.inputs) - 1, 3), [])[-2:]
        sizes, scales = (given, scales) if len(n.inputs) == 4 else ([], given)
    fits = n[0].type.rank == 4 and mode in (1, 2, 3) and len(scales) == 2 and all(abs(scale) < 1e6 for scale in scales)
    require(fits, f"cannot upsample {n[0].type} by {scales} in mode {mode}")
    if len(sizes) < 2:
        sizes = [scaled_size(size, scale, 0.5) for size, scale in zip(n[0].shape[2:], scales)]
        align_corners = min(scales) < 1 if align_corners < 0 else align_corners
    return n.b(upsample_op(mode, bool(align_corners), (*n[0].shape[:2], *sizes)), n[0])
