"""The ops that ONNX Runtime's optimizer writes. Each is taken apart again, and our own passes fuse the parts."""

from collections.abc import Sequence

from tnncc.errors import FormatError, UnsupportedError
from tnncc.formats.onnx import nn_ops
from tnncc.formats.onnx.node import OPS, OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.graph import Value

# The attributes of each activation, in the order in which FusedConv lists their values.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _plus(n: OnnxNode, x: Value, index: int) -> Value:
    addend = n.optional(index)
    return n.b(ops.Add(), x, addend) if addend else x


def _parameters(n: OnnxNode) -> Sequence[str]:
    activation = n.attribute("activation", "")
    if activation and activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {activation} is not supported")
    return _ACTIVATIONS.get(activation, ())


def _activated(n: OnnxNode, x: Value, attributes: dict[str, float]) -> Value | Sequence[Value]:
    if not (kind := n.attribute("activation", "")):
        return x
    translate = OPS[kind].translate
    assert translate
    return translate(OnnxNode(n.b, n.source, kind, n.opset, [x], attributes, n.exact, n.codes))


@translates("com.microsoft.FusedConv")
def _fused_conv(n: OnnxNode) -> Value | Sequence[Value]:
    names, values = _parameters(n), n.attribute("activation_params", [])
    if len(values) < len(names):
        raise FormatError(f"activation_params {values} do not fit {n.attribute('activation')}")
    y = nn_ops.convolve(n, n[0], n[1], n.optional(2))
    return _activated(n, _plus(n, y, 3), dict(zip(names, values)))


@translates("com.microsoft.FusedGemm")
def _fused_gemm(n: OnnxNode) -> Value | Sequence[Value]:
    given = [name for name in _parameters(n) if f"activation_{name}" in n.attributes]
    attributes = {name: n.attribute(f"activation_{name}") for name in given}
    return _activated(n, nn_ops.gemm(n, n[0], n[1], n.optional(2)), attributes)


def _factor(n: OnnxNode, x: Value, side: str) -> Value:
    moves_batch, transposes = n.attribute(f"transBatch{side}", 0), n.attribute(f"trans{side}", 0)
    order = list(range(x.type.rank))
    if moves_batch:
        order = [*order[1:-1], order[0], order[-1]]
    if transposes:
        order[-2:] = reversed(order[-2:])
    return x if order == sorted(order) else n.b(ops.Transpose(tuple(order)), x)


@translates("com.microsoft.FusedMatMul")
def _fused_matmul(n: OnnxNode) -> Value:
    y, alpha = ops.matmul(n.b, _factor(n, n[0], "A"), _factor(n, n[1], "B")), n.attribute("alpha", 1.0)
    return y if alpha == 1 else n.b(ops.Mul(), y, alpha)


@translates("com.microsoft.QuickGelu")
def _quick_gelu(n: OnnxNode) -> Value:
    alpha = n.attribute("alpha", 1.702)
    scaled = n[0] if alpha == 1 else n.b(ops.Mul(), n[0], alpha)
    return n.b(ops.Mul(), n[0], n.b(ops.Sigmoid(), scaled))


@translates("com.microsoft.FastGelu", "com.microsoft.BiasGelu")
def _bias_gelu(n: OnnxNode) -> Value:
    return n.b(ops.Gelu(n.kind.endswith("FastGelu")), _plus(n, n[0], 1))


@translates("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(n: OnnxNode) -> list[Value]:
    total = _plus(n, n.b(ops.Add(), n[0], n[1]), 4)
    axes, epsilon = (total.type.rank - 1,), n.attribute("epsilon", 1e-12)
    return [*nn_ops.layer_norm(n.b, total, n[2], n.optional(3), axes, epsilon), total]
