"""Finds the parameters with which TNN places its windows and samples where ours are, if there are any."""

from typing import NamedTuple

import numpy as np

from tnncc.formats.tnn.nn_layers import EXPLICIT, SAME
from tnncc.formats.tnn.shape_layers import upsample_op
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.ops.window import Window, same_padding
from tnncc.ir.types import Shape


class Padding(NamedTuple):
    type: int
    ceil_mode: bool = False


def padding(node: Value, window: Window) -> Padding | None:
    """TNN pads both ends alike, or by its SAME rule. What counts is where the windows start, and their number."""
    axes = list(zip(node.operands[0].shape[2:], node.shape[2:], window.span, window.stride, window.pads))
    rooms = [(size + 2 * lead - span, stride, count) for size, count, span, stride, lead in axes]
    is_pool = isinstance(node.op, ops.Pool)
    if all(room // s + 1 == count for room, s, count in rooms) and (not is_pool or _pool_loads(node, window)):
        return Padding(EXPLICIT)
    if all(count == -(-n // s) and int(same_padding(n, span, s) / 2) == lead for n, count, span, s, lead in axes):
        return Padding(SAME)
    if is_pool and all(room >= 0 and -(-room // s) + 1 == count for room, s, count in rooms):
        return Padding(EXPLICIT, ceil_mode=True)
    return None


def _pool_loads(node: Value, window: Window) -> bool:
    """Where cells are left over, TNN checks the width again, but with the bottom pad in place of the left one."""
    sizes, counts = node.operands[0].shape[2:], node.shape[2:]
    reaches = [(count - 1) * stride + span for count, stride, span in zip(counts, window.stride, window.span)]
    bottom, right = (reach - size - lead for reach, size, lead in zip(reaches, sizes, window.pads))
    room = sizes[1] + max(bottom, 0) + max(right, 0) - window.span[1]
    return min(bottom, right) >= 0 or room // window.stride[1] + 1 == counts[1]


def pool_padding(node: Node[ops.Pool]) -> Padding | None:
    """TNN's average never counts the padding."""
    counts_pads = isinstance(node.op, ops.AveragePool) and node.op.count_pads and any(node.op.pads)
    return None if counts_pads else padding(node, node.op.window)


def common_dilation(kernel: Shape, dilation: Shape) -> int | None:
    """TNN's reference device takes the first dilation for both axes."""
    gaps = {gap for size, gap in zip(kernel, dilation) if size > 1} or {1}
    return gaps.pop() if len(gaps) == 1 else None


def upsampling(node: Node[ops.Resize]) -> tuple[int, bool] | None:
    """Upsample's mode and `align_corners`. Rules with other names often pick the same pixels, so try them."""
    op, shape = node.op, node.operands[0].shape
    if len(shape) != 4 or op.roi or node.type.dtype != "f32" or not op.tables(shape).keys() <= {2, 3}:
        return None
    mode = 1 + ("nearest", "linear", "cubic").index(op.mode)
    probe = np.random.default_rng(0).random((1, 1, *shape[2:]), np.float32)
    plane = (1, 1, *node.shape[2:])
    wanted = op.replace(shape=plane).reference(probe)
    for align_corners in (False, True):
        if np.allclose(upsample_op(mode, align_corners, plane).reference(probe), wanted, rtol=0, atol=1e-4):
            return mode, align_corners
    return None
