"""ONNX's element-wise ops and reductions."""

import functools
import math

import numpy as np
from onnx import TensorProto

from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.formats.onnx.tensors import inner_dtype, own_dtype
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.op import Op
from tnncc.ir.types import DTYPES, DType

_SAME_NAME = """Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Expm1 Floor Less Log Log1p
Mul Neg Not Or PRelu Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh Where HardSwish""".split()  # noqa: SIM905


@translates(*_SAME_NAME)
def _same_name(n: OnnxNode) -> Value:
    return n.b(getattr(ops, n.kind)(), *n.operands)


@translates("Max", "Min", "Sum", "Mean")
def _variadic(n: OnnxNode) -> Value:
    op: Op = {"Max": ops.Maximum(), "Min": ops.Minimum()}.get(n.kind, ops.Add())
    result = functools.reduce(functools.partial(n.b, op), n.operands)
    return n.b(ops.Div(), result, len(n.operands)) if n.kind == "Mean" else result


@translates("Greater")
def _greater(n: OnnxNode) -> Value:
    return n.b(ops.Less(), n[1], n[0])


@translates("LessOrEqual", "GreaterOrEqual")
def _or_equal(n: OnnxNode) -> Value:
    low, high = (n[0], n[1]) if n.kind == "LessOrEqual" else (n[1], n[0])
    return n.b(ops.Or(), n.b(ops.Less(), low, high), n.b(ops.Equal(), low, high))


@translates("Xor")
def _xor(n: OnnxNode) -> Value:
    return n.b(ops.Not(), n.b(ops.Equal(), n[0], n[1]))


@translates("IsNaN")
def _is_nan(n: OnnxNode) -> Value:
    return n.b(ops.Not(), n.b(ops.Equal(), n[0], n[0]))


@translates("IsInf")
def _is_inf(n: OnnxNode) -> Value:
    signs = (("detect_negative", -math.inf), ("detect_positive", math.inf))
    return n.b(
        ops.Or(), *(n.b(ops.Equal(), n[0], value if n.attribute(name, 1) else math.nan) for name, value in signs)
    )


@translates("Reciprocal")
def _reciprocal(n: OnnxNode) -> Value:
    return n.b(ops.Div(), 1.0, n[0])


def _cast(n: OnnxNode, x: Value, dtype: DType) -> Value:
    return x if x.type.dtype == dtype else n.b(ops.Cast(dtype), x)


@translates("Pow", exceptions="an integer base that is only known at run time")
def _pow(n: OnnxNode) -> Value:
    if n[0].type.dtype == "f32":
        return n.b(ops.Pow(), n[0], _cast(n, n[1], "f32"))
    base, exponent = n.constant(0), n.constant(1)
    return n.b.constant(np.power(base, exponent, dtype=np.float64).astype(DTYPES[n[0].type.dtype]))  # type: ignore[arg-type]


@translates("Mod", exceptions="floats that are only known at run time")
def _mod(n: OnnxNode) -> Value:
    if n[0].type.dtype == "f32":
        with np.errstate(all="ignore"):
            return n.b.constant((np.fmod if n.attribute("fmod", 0) else np.mod)(n.constant(0), n.constant(1)))  # type: ignore[arg-type]
    return n.b(ops.Mod(bool(n.attribute("fmod", 0))), n[0], n[1])


def _wrapped(n: OnnxNode, x: Value, bounds: np.iinfo) -> Value:
    """`x` cut down to the bits of the narrower integer type that it stands in for."""
    low, count = (np.array(number, DTYPES[x.type.dtype]) for number in (bounds.min, 1 << bounds.bits))
    return n.b(ops.Add(), n.b(ops.Mod(), n.b(ops.Sub(), x, low), count), low)


@translates("Cast", "CastLike", exceptions="strings, bfloat16, 8-bit floats and types of under 8 bits")
def _cast_op(n: OnnxNode) -> Value:
    n.ignore("saturate", "round_mode")  # they are for 8-bit floats
    x, code = n[0], n.type_code(1) if n.kind == "CastLike" else n.attribute("to")
    dtype, own = inner_dtype(code), own_dtype(code)
    if code == TensorProto.FLOAT16:
        x = _cast(n, x, "f16")
    # Where one type stands in for both, the result must still be a value of its own, which can have the new type.
    y = x if code == n.type_code(0) and x.type.dtype == dtype else n.b(ops.Cast(dtype), x)
    if own.kind in "iu" and own != DTYPES[dtype] and x.type.dtype in ("i8", "i32", "i64"):
        return _wrapped(n, y, np.iinfo(own.name))
    return y


@translates("Relu")
def _relu(n: OnnxNode) -> Value:
    dtype = n[0].type.dtype
    return n.b(ops.Relu(), n[0]) if dtype == "f32" else n.b(ops.Maximum(), n[0], np.zeros((), DTYPES[dtype]))


@translates("Clip")
def _clip(n: OnnxNode) -> Value:
    bounds = [n.optional(1), n.optional(2)]
    if n[0].type.dtype == "f32" and all(bound is None or bound.is_constant for bound in bounds):
        low, high = (np.ravel(n.numbers(name, i, end))[0] for name, i, end in (("min", 1, -np.inf), ("max", 2, np.inf)))
        return n.b(ops.Clip(low, high), n[0])
    x = n[0]
    for op, bound in zip((ops.Maximum(), ops.Minimum()), bounds):
        x = n.b(op, x, ops.reshape(n.b, bound, ())) if bound else x
    return x


@translates("LeakyRelu")
def _leaky_relu(n: OnnxNode) -> Value:
    return n.b(ops.PRelu(), n[0], n.attribute("alpha", 0.01))


@translates("ThresholdedRelu")
def _thresholded_relu(n: OnnxNode) -> Value:
    return n.b(ops.Where(), n.b(ops.Less(), n.attribute("alpha", 1.0), n[0]), n[0], 0.0)


@translates("Elu")
def _elu(n: OnnxNode) -> Value:
    return n.b(ops.Elu(n.attribute("alpha", 1.0)), n[0])


@translates("Selu")
def _selu(n: OnnxNode) -> Value:
    return n.b(ops.Elu(n.attribute("alpha", 1.67326324), n.attribute("gamma", 1.05070098)), n[0])


@translates("Celu")
def _celu(n: OnnxNode) -> Value:
    alpha = n.attribute("alpha", 1.0)
    below = n.b(ops.Mul(), n.b(ops.Sub(), n.b(ops.Exp(), n.b(ops.Div(), n[0], alpha)), 1.0), alpha)
    return n.b(ops.Where(), n.b(ops.Less(), n[0], 0.0), below, n[0])


@translates("HardSigmoid")
def _hard_sigmoid(n: OnnxNode) -> Value:
    return n.b(ops.HardSigmoid(n.attribute("alpha", 0.2), n.attribute("beta", 0.5)), n[0])


@translates("Softsign")
def _softsign(n: OnnxNode) -> Value:
    return n.b(ops.Div(), n[0], n.b(ops.Add(), n.b(ops.Abs(), n[0]), 1.0))


@translates("Mish")
def _mish(n: OnnxNode) -> Value:
    return n.b(ops.Mul(), n[0], n.b(ops.Tanh(), n.b(ops.Softplus(), n[0])))


@translates("Swish")
def _swish(n: OnnxNode) -> Value:
    return n.b(ops.Mul(), n[0], n.b(ops.Sigmoid(), n.b(ops.Mul(), n[0], n.attribute("alpha", 1.0))))


@translates("Gelu", "com.microsoft.Gelu")
def _gelu(n: OnnxNode) -> Value:
    return n.b(ops.Gelu(n.choice("approximate", "none", "tanh") == "tanh"), n[0])


@translates("Shrink")
def _shrink(n: OnnxNode) -> Value:
    b, x, bias, edge = n.b, n[0], n.attribute("bias", 0.0), n.attribute("lambd", 0.5)
    above = b(ops.Where(), b(ops.Less(), edge, x), b(ops.Sub(), x, bias), 0.0)
    return b(ops.Where(), b(ops.Less(), x, -edge), b(ops.Add(), x, bias), above)


@translates("Affine")
def _affine(n: OnnxNode) -> Value:
    return n.b(ops.Add(), n.b(ops.Mul(), n[0], n.attribute("alpha", 1.0)), n.attribute("beta", 0.0))


@translates("ImageScaler")
def _image_scaler(n: OnnxNode) -> Value:
    bias = np.reshape(n.attribute("bias", [0.0]), (-1, 1, 1))
    return n.b(ops.Add(), n.b(ops.Mul(), n[0], n.attribute("scale", 1.0)), bias)


_REDUCTIONS = {
    "ReduceSum": "sum",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceMean": "mean",
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceSumSquare": "sum_square",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
}


@translates(*_REDUCTIONS)
def _reduce(n: OnnxNode) -> Value:
    rank = n[0].type.rank
    axes = [ops.positive_axis(axis, rank) for axis in n.numbers("axes", 1, [])]
    if not n.attribute("noop_with_empty_axes", 0) and not axes:
        axes = list(range(rank))
    y = ops.reduction(n.b, n[0], _REDUCTIONS[n.kind], axes)
    return y if n.attribute("keepdims", 1) else ops.squeeze(n.b, y, axes)


@translates("ArgMax", "ArgMin")
def _arg_reduce(n: OnnxNode) -> Value:
    op = ops.ArgReduce("max" if n.kind == "ArgMax" else "min", n.axis(0), n.attribute("select_last_index", 0))
    y = n.b(op, n[0])
    return y if n.attribute("keepdims", 1) else ops.squeeze(n.b, y, [op.axis])
