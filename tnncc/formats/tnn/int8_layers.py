"""TNN's quantized layers, with the arithmetic of its reference device.

A fused intermediate is never rounded, so getting TNN's bytes takes the fusions that it makes when it loads a model,
and those depend on the order of the lines.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tnncc.errors import FormatError
from tnncc.formats.tnn import nn_layers, pool_layers, shape_layers
from tnncc.formats.tnn.layer import LAYERS, TnnLayer
from tnncc.formats.tnn.proto import Layer, Params, Proto
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.ops.quantized import quant_of
from tnncc.ir.types import Quant, Shape

QUANTIZED = {  # the layers that have a `Quantized` form
    *("Convolution", "InnerProduct", "Add", "BiasAdd", "Concat", "ReLU"),
    *("Pooling", "Reshape", "Permute", "Sigmoid", "Upsample"),
}

_ACTIVATION = 13  # its place among a convolution's parameters
_CLIPS = {"ReLU": ops.Clip(0), "ReLU6": ops.Clip(0, 6)}
_WHOLE_NUMBERS = Quant((1.0,))


@dataclass
class FusedConv(Layer):
    """A quantized convolution and the lines after it that TNN folds in."""

    clip: ops.Clip | None = None
    clip_first: bool = False
    has_residual: bool = False  # as its second input
    absorbed: list[str] = field(default_factory=list)


def fuse_as_tnn_does(proto: Proto) -> list[Layer]:
    last_reader = {blob: layer for layer in proto.layers for blob in layer.inputs}
    layers: list[Layer] = []
    for layer in proto.layers:
        conv = layers[-1] if layers else None
        if isinstance(conv, FusedConv) and conv.outputs[0] not in proto.outputs:  # noqa: SIM102
            if last_reader.get(conv.outputs[0]) is layer and _absorb(conv, layer):
                conv.outputs, conv.absorbed = layer.outputs, [*conv.absorbed, layer.name]
                continue
        if layer.is_quantized and layer.kind == "Convolution":
            code = layer.params[_ACTIVATION] if len(layer.params) > _ACTIVATION else "0"
            layer = FusedConv(**vars(layer), clip={"1": _CLIPS["ReLU"], "2": _CLIPS["ReLU6"]}.get(code))
        layers.append(replace(layer))
    return layers


def _absorb(conv: FusedConv, layer: Layer) -> bool:
    if conv.params[_ACTIVATION:][:1] == ["256"]:
        return False
    if layer.kind in _CLIPS and conv.clip is None and len(layer.inputs) == 1 and not layer.params:
        conv.clip = _CLIPS[layer.kind]
        return True
    others = [blob for blob in layer.inputs if blob != conv.outputs[0]]
    is_pointwise = conv.params[:1] + conv.params[3:9] == ["1", "1", "1", "1", "1", "0", "0"]
    is_add = layer.type == "QuantizedAdd" and len(layer.inputs) == 2 and len(layer.params) <= 1
    if is_add and is_pointwise and len(conv.inputs) == len(others) == 1:
        conv.inputs, conv.clip_first, conv.has_residual = [*conv.inputs, *others], conv.clip is not None, True
        return True
    return False


def read_quantized(n: TnnLayer, qparams_of: Callable[[str], Quant]) -> Sequence[Value]:
    """Every blob that a quantized layer touches has a scale. Float inputs are rounded to theirs first."""
    b = n.b
    n.inputs = [
        x if x.type.is_quantized or x.type.dtype != "f32" else b(ops.Quantize(qparams_of(blob), "away"), x)
        for x, blob in zip(n.inputs, n.layer.inputs)
    ]
    x, to = n.blob(0), qparams_of(n.layer.outputs[0])
    match n.kind:
        case "Convolution":
            y = _convolution(n, to)
        case "InnerProduct":
            has_bias, shape, result = nn_layers.dense_parts(n)
            if not quant_of(x.type).per_tensor and x.type.rank > 2:  # its scales are in the weights already
                x = _retag(n, x, Quant((1.0,), quant_of(x.type).zero[:1]))
            x = ops.reshape(b, x, (-1, shape[1]))
            y = ops.reshape(b, b(ops.QConv(ops.Dense(), to, "away"), x, *_weights(n, shape, has_bias)), result)
        case "Concat" if any(not quant_of(part.type).per_tensor for part in n.inputs):
            parts = [_retag(n, n.blob(index), _WHOLE_NUMBERS) for index in range(len(n.inputs))]
            y = ops.concat(b, parts, n.p.integer(1))
        case "ReLU":
            y = b(ops.QRelu(), x)
        case "Pooling":
            y = _pooling(n, x)
        case "Reshape" | "Permute":
            move = shape_layers.reshape if n.kind == "Reshape" else shape_layers.permute
            y = move(n, _retag(n, x, _WHOLE_NUMBERS))
        case _:
            real = LAYERS[n.kind].translate(n)
            assert not isinstance(real, Sequence)
            y = b(ops.Quantize(to, "away"), real)
    return [_retag(n, y, to)]


def _retag(n: TnnLayer, x: Value, qparams: Quant) -> Value:
    return x if x.type.quant == qparams else n.b(ops.Retag(qparams), x)


def _weights(n: TnnLayer, shape: Shape, has_bias: bool) -> tuple[Value, Value]:
    weights, scale = n.sized(n.raw("weights"), shape, "weights"), n.raw("scale")
    bias = n.raw("bias") if has_bias and n.raw("bias").size else np.zeros(shape[0], np.int32)
    if (weights.dtype, bias.dtype) != (np.int8, np.int32):
        raise FormatError(f"it is quantized, but the .tnnmodel has {weights.dtype} weights and a {bias.dtype} bias")
    assert n.record
    qparams = Quant.of(scale, n.raw("zero") if "zero" in n.record.buffers else 0, "i8", 0)
    return n.b.constant(weights, qparams), n.b.constant(n.sized(bias, shape[:1], "a bias"))


def _convolution(n: TnnLayer, to: Quant) -> Value:
    assert isinstance(n.layer, FusedConv)
    params, conv, x, shape = nn_layers.conv_parts(n, n.blob(0))
    residual = [n.blob(1)] if n.layer.has_residual else []
    operands = (x, *_weights(n, shape, params.has_bias), *residual)
    if isinstance(params.activation, ops.Silu):
        return n.b(ops.Quantize(to, "away"), n.b(ops.Exact(params.activation), n.b(ops.QConv(conv), *operands)))
    return n.b(ops.QConv(conv, to, "away", n.layer.clip, n.layer.clip_first), *operands)


def _pooling(n: TnnLayer, x: Value) -> Value:
    """Both kinds ignore scales. An average is truncated, and a maximum starts from -127."""
    if Params(n.layer.params).integer():
        whole = _retag(n, x, _WHOLE_NUMBERS)
        is_adaptive = Params(n.layer.params[11:]).integer(0)
        mean = pool_layers.pool(n, n.b(ops.Dequantize(), whole) if is_adaptive else whole)
        return n.b(ops.Quantize(_WHOLE_NUMBERS), n.b(ops.Trunc(), mean))
    y = pool_layers.pool(n, x)
    is_rectified = isinstance(x.op, ops.QRelu) or (isinstance(x.op, ops.QConv) and x.op.clip and not x.op.clip_first)
    return y if is_rectified else n.b(ops.QRelu(-127), _retag(n, y, _WHOLE_NUMBERS))
