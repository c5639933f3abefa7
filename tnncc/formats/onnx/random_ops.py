"""ONNX's random ops. All are made from uniform numbers."""

import math

import numpy as np

from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.formats.onnx.tensors import inner_dtype
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.ops.reals import Real
from tnncc.ir.sizes import require
from tnncc.ir.types import Shape

_SPREAD = np.int64(0x5851F42D4C957F2D)  # odd and large, so that no two streams or trips share a key


def _uniform(n: OnnxNode, shape: Shape) -> Real:
    """From a stream of its own. With a `seed` attribute, that is the same in every model."""
    b, seed = n.b, n.attribute("seed", None)
    key = b.constant(np.int64(next(b.random_streams) + (int(np.float32(seed or 0).view(np.int32)) << 32)))
    for trip in b.trips:
        key = b(ops.Add(), b(ops.Mul(), b(ops.Add(), key, np.int64(1)), _SPREAD), trip)
    return Real(b, b(ops.Uniform(shape, uses_seed=seed is None), key))


def _shape(n: OnnxNode) -> Shape:
    code = n.attribute("dtype", 0)
    require(not code or inner_dtype(code) == "f32", "its numbers must be floats")
    return n[0].shape if n.kind.endswith("Like") else tuple(n.attribute("shape"))


@translates("RandomUniform", "RandomUniformLike")
def _random_uniform(n: OnnxNode) -> Value:
    low, high = n.attribute("low", 0.0), n.attribute("high", 1.0)
    return (_uniform(n, _shape(n)) * (high - low) + low).node


@translates("RandomNormal", "RandomNormalLike")
def _random_normal(n: OnnxNode) -> Value:
    """The Box-Muller transform."""
    radius = (_uniform(n, _shape(n)).apply(ops.Log()) * -2.0).apply(ops.Sqrt())
    cosine = (_uniform(n, _shape(n)) * (2 * math.pi)).apply(ops.Cos())
    return (radius * cosine * n.attribute("scale", 1.0) + n.attribute("mean", 0.0)).node


@translates("Bernoulli")
def _bernoulli(n: OnnxNode) -> Value:
    code = n.attribute("dtype", 0)
    hits = _uniform(n, n[0].shape).apply(ops.Less(), n[0])
    return hits.apply(ops.Cast(inner_dtype(code) if code else "f32")).node


@translates("Multinomial")
def _multinomial(n: OnnxNode) -> Value:
    """The Gumbel-max trick: the class whose log-probability is highest once noise is added."""
    logits, count = n.ranked(0, 2, 2), n.attribute("sample_size", 1)
    noise = (_uniform(n, (logits.shape[0], count, logits.shape[1])).apply(ops.Log()) * -1.0).apply(ops.Log())
    classes = n.b(ops.ArgReduce("max", 2), n.b(ops.Sub(), ops.unsqueeze(n.b, logits, [1]), noise.node))
    return n.b(ops.Cast(inner_dtype(n.attribute("dtype", 6))), ops.squeeze(n.b, classes, [2]))
