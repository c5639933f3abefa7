"""The layers of TNN's text and speech models."""

import math

from tnncc.errors import FormatError
from tnncc.formats.composites.einsum import einsum
from tnncc.formats.composites.recurrent import Recurrence, lstm
from tnncc.formats.tnn.layer import TnnLayer, reads
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.sizes import require

_BACKWARD = {0: [False], 1: [True], 2: [False, True]}
_LSTM_ACTIVATIONS = (ops.Sigmoid(), ops.Tanh(), ops.Tanh())


@reads("LSTMONNX")
def _lstm(n: TnnLayer) -> list[Value]:
    b = n.b
    n.p.skip(1)  # a threshold to clip at, which TNN's converter leaves 0 and no device applies
    size, direction = n.p.integers(0, 0)
    if direction not in _BACKWARD:
        raise FormatError(f"there is no direction {direction}")
    require(n[0].type.rank >= 2 and size > 0, f"cannot run {size} hidden units over {n[0].type}")
    (length, batch), features, count = n[0].shape[:2], math.prod(n[0].shape[2:]), len(_BACKWARD[direction])
    shapes = [(count, 4 * size, features), (count, 4 * size, size), (count, 8 * size)]
    input_weights, state_weights, biases = (n.learned(index, shape) for index, shape in enumerate(shapes, 1))
    starts = [n.learned(index, (count, batch, size)) if len(n.inputs) >= 6 else None for index in (4, 5)]
    layer = Recurrence(input_weights, state_weights, biases, _BACKWARD[direction], starts)
    hidden, *finals = lstm(b, ops.reshape(b, n[0], (length, batch, features)), layer, _LSTM_ACTIVATIONS)
    y = ops.reshape(b, b(ops.Transpose((0, 2, 1, 3)), hidden), (length, batch, count * size))
    return [y, *finals][: len(n.layer.outputs)]


@reads("Einsum", exceptions="products of integers")
def _einsum(n: TnnLayer) -> Value:
    return einsum(n.b, n.p.word().replace(";", ","), n.operands)  # a comma would end the line


@reads("GLU")
def _gated_linear_unit(n: TnnLayer) -> Value:
    axis = n.axis(-1)
    x, gate = ops.split(n.b, n[0], axis, [n[0].shape[axis] // 2] * 2)
    return n.b(ops.Mul(), x, n.b(ops.Sigmoid(), gate))
