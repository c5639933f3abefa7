"""3-D convolutions as 2-D ones: the planes of a volume are a batch, and the planes under a filter are its channels."""

import functools
from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.ops.window import Window
from tnncc.ir.sizes import require
from tnncc.ir.types import NO_PADS, TensorType

_SWAP_DEPTH = ops.Transpose((0, 2, 1, 3, 4))  # with the channels


def conv(b: Builder, op: ops.Conv, depth: Window, x: Value, weights: Value, bias: Value) -> Value:
    """`op` moves over each plane. `depth` is the window along the other axis, as that of an image's rows."""
    _check(x, weights, depth)
    count, _ = depth.positions(TensorType((*x.shape[:3], 1)))
    if weights.shape[3:] == op.stride == (1, 1) and op.pads == NO_PADS:  # each plane is one row of an image
        rows, filters = (ops.reshape(b, each, (*each.shape[:3], -1)) for each in (x, weights))
        y = b(op.replace(stride=depth.stride, pads=depth.pads, dilation=depth.dilation), rows, filters, bias)
        return ops.reshape(b, y, (*y.shape[:3], *x.shape[3:]))
    (stride, _), (gap, _) = depth.stride, depth.dilation
    firsts = {tap: tap * gap - depth.pads[0] for tap in range(weights.shape[2])}
    taps = {tap: range(first, first + count * stride, stride) for tap, first in firsts.items()}
    return b(_SWAP_DEPTH, _over_planes(b, op, x, weights, bias, taps))


def conv_transpose(b: Builder, op: ops.ConvTranspose, depth: Window, x: Value, weights: Value, bias: Value) -> Value:
    """Each phase of the depth's stride has its own taps, so no multiply meets an inserted zero."""
    _check(x, weights, depth._replace(pads=NO_PADS))
    (stride, _), (gap, _), (before, _, after, _) = depth.stride, depth.dilation, depth.pads
    limits.check("the stride", stride, limits.PHASES)
    size = (x.shape[2] - 1) * stride + depth.span[0] - before - after
    require(size > 0, f"the padding leaves nothing of {x.type}")
    count, phases = -(-size // stride), []
    for phase in range(min(stride, size)):
        places = {tap: divmod(phase + before - tap * gap, stride) for tap in range(weights.shape[2])}
        taps = {tap: range(first, first + count) for tap, (first, rest) in places.items() if rest == 0}
        y = _over_planes(b, op, x, weights, bias, taps or {0: range(-count, 0)})  # with no tap, it is the bias
        phases.append(ops.unsqueeze(b, y, [2]))
    woven = ops.reshape(b, ops.concat(b, phases, 2), (x.shape[0], -1, *y.shape[2:]))
    return b(_SWAP_DEPTH, ops.take(b, woven, {1: range(size)}))


def _check(x: Value, weights: Value, depth: Window) -> None:
    require(x.type.rank == weights.type.rank == 5, f"weights {weights.type} do not fit {x.type}")
    depth.check()


def _planes(b: Builder, x: Value, depths: range) -> Value:
    """Of `x` [batch, depth, ...], these planes as one batch. Those outside it are zeros."""
    before, after = (sum(depth < 0 for depth in depths), sum(depth >= x.shape[1] for depth in depths))
    inside = depths[before : len(depths) - after]
    parts = [b(ops.Broadcast((x.shape[0], count, *x.shape[2:])), 0.0) for count in (before, after)]
    parts.insert(1, ops.take(b, x, {1: inside}))
    return ops.reshape(b, ops.concat(b, parts, 1), (-1, *x.shape[2:]))


def _over_planes(
    b: Builder, op: ops.Conv | ops.ConvTranspose, x: Value, weights: Value, bias: Value, taps: dict[int, range]
) -> Value:
    """The sum of `op` over the taps, each of which meets the planes of `x` that it lists, as [batch, depth, ...]."""
    x = b(_SWAP_DEPTH, x)
    inputs: Sequence[Value] = [_planes(b, x, depths) for depths in taps.values()]
    filters: Sequence[Value] = [b(ops.Gather(2), weights, np.int64(tap)) for tap in taps]
    if op.groups == 1:
        inputs, filters = [ops.concat(b, inputs, 1)], [ops.concat(b, filters, 1 if isinstance(op, ops.Conv) else 0)]
    biases = [bias, *[np.zeros(bias.shape)] * len(inputs)]
    y = functools.reduce(functools.partial(b, ops.Add()), map(functools.partial(b, op), inputs, filters, biases))
    return ops.reshape(b, y, (x.shape[0], -1, *y.shape[1:]))
