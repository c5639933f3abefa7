"""Max pooling with the places of its maxima, and its inverse."""

import math

import numpy as np

from tnncc.formats.composites import indexing
from tnncc.formats.onnx.nn_ops import as_2d, like_input, pool, pool_op
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.sizes import require
from tnncc.ir.types import DTYPES

_MOST_TAPS = 256  # each costs a comparison of its own


@translates(
    "MaxPool", exceptions=f"the indices of a 3-D window, or of one with over {_MOST_TAPS} cells", keeps_scales=True
)
def _max_pool(n: OnnxNode) -> list[Value]:
    is_column_major, y = n.attribute("storage_order", 0), pool(n, n[0], ops.MaxPool)
    if not any(n.source.output[1:]) or n[0].type.rank > 4:
        return [y]
    x = as_2d(n, n[0])
    op = pool_op(n, x, ops.MaxPool)
    if math.prod(op.kernel) > _MOST_TAPS:
        return [y]
    return [y, like_input(n, _places_of_maxima(n, op, x, as_2d(n, y), is_column_major))]


def _places_of_maxima(n: OnnxNode, op: ops.Pool, x: Value, y: Value, is_column_major: bool) -> Value:
    """In the flattened `x`. Of equal cells in a window, the first counts."""
    b, (top, left, bottom, right) = n.b, op.window.pads
    batch, channels, height, width = x.shape
    x, y = (b(ops.Cast("f32"), b(ops.Retag(), each) if each.type.is_quantized else each) for each in (x, y))
    padded = b(ops.Pad((0, 0, top, left), (0, 0, bottom, right), value=math.nan), x)  # which equals nothing
    tap = b.constant(np.zeros((1, 1, 1, 1)))
    for number, cell in reversed(list(enumerate(np.ndindex(op.kernel)))):
        steps = {2 + i: ops.Steps(cell[i] * op.dilation[i], y.shape[2 + i], op.stride[i]) for i in range(2)}
        tap = b(ops.Where(), b(ops.Equal(), ops.take(b, padded, steps), y), float(number), tap)
    strides = (1, height) if is_column_major else (width, 1)
    offsets = [
        sum((cell[i] * op.dilation[i] - op.pads[i]) * strides[i] for i in range(2)) for cell in np.ndindex(op.kernel)
    ]
    places = b(ops.Gather(), ops.size_tensor(b, offsets), b(ops.Cast("i64"), tap))
    window_strides = (channels * height * width, height * width, *(op.stride[i] * strides[i] for i in range(2)))
    return b(ops.Add(), places, indexing.flat_positions(b, (batch, channels, *y.shape[2:]), window_strides))


@translates("MaxUnpool")
def _max_unpool(n: OnnxNode) -> Value:
    b, x, kernel = n.b, n.ranked(0, 3), n.attribute("kernel_shape")
    axes = x.type.rank - 2
    strides, pads = n.attribute("strides", [1] * axes), n.attribute("pads", [0] * 2 * axes)
    require(len(kernel) == len(strides) == len(pads) / 2 == axes, f"its window does not fit {x.type}")
    sides = [(x.shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[axes + i] for i in range(axes)]
    shape = tuple(n.sizes("", 2, [*x.shape[:2], *sides]))
    zeros = b(ops.Broadcast((math.prod(shape),)), np.zeros((), DTYPES[x.type.dtype]))
    places, values = (ops.reshape(b, each, [each.type.size]) for each in (n[1], x))
    return ops.reshape(b, indexing.scatter_elements(b, zeros, places, values, 0), shape)
