"""TNN's element-wise layers and reductions."""

import functools
import math

import numpy as np

from tnncc.errors import FormatError, UnsupportedError
from tnncc.formats.tnn.layer import TnnLayer, reads
from tnncc.formats.tnn.proto import DTYPE_CODES
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.op import Op
from tnncc.ir.types import DTYPES, Array, along

UNARY: dict[str, Op] = {
    "ReLU": ops.Relu(),
    "ReLU6": ops.Clip(0, 6),
    "Swish": ops.Silu(),
    "GELU": ops.Gelu(),
    **{
        name: getattr(ops, name)()
        for name in "Sigmoid Tanh Softplus Abs Neg Sign Floor Ceil Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan".split()  # noqa: SIM905
    },
}
BINARY: dict[str, Op] = {name: getattr(ops, name)() for name in ("Add", "Sub", "Mul", "Div", "Maximum", "Minimum")}
REDUCTIONS = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceSumSquare": "sum_square",
}


@reads(*UNARY)
def _unary(n: TnnLayer) -> Value:
    if n.kind == "GELU":
        n.p.skip(1)  # TNN's converter notes whether the source approximated it, and TNN uses erf either way
    if n.kind == "ReLU6":
        n.allow_copies(0, 6)
    return n.b(UNARY[n.kind], n[0])


@reads("Reciprocal", "Rsqrt")
def _reciprocal(n: TnnLayer) -> Value:
    return n.b(ops.Div(), 1.0, n.b(ops.Sqrt(), n[0]) if n.kind == "Rsqrt" else n[0])


@reads("Softsign")
def _softsign(n: TnnLayer) -> Value:
    return n.b(ops.Div(), n[0], n.b(ops.Add(), n.b(ops.Abs(), n[0]), 1.0))


@reads("LogSigmoid")
def _log_sigmoid(n: TnnLayer) -> Value:
    return n.b(ops.Neg(), n.b(ops.Softplus(), n.b(ops.Neg(), n[0])))


@reads("PReLU")
def _prelu(n: TnnLayer) -> Value:
    is_shared = n.p.integer(0)
    n.p.skip(1)  # whether Caffe had a rule for the slope's first value
    if n.invent or is_shared or n.raw("weights").size == 1:
        return n.b(ops.PRelu(), n[0], 0.25 if n.invent else n.sized(n.stored("weights").ravel()[:1], [1], "a slope")[0])
    return n.b(ops.PRelu(), n[0], along(n.per_channel("weights", n.channels, 0), 1, n[0].type.rank))


@reads("Clip")
def _clip(n: TnnLayer) -> Value:
    low, high = n.p.real(0), n.p.real(0)
    n.allow_copies(low, high)
    return n.b(ops.Clip(low, high), n[0])


@reads("HardSigmoid", "HardSwish")
def _hard_activation(n: TnnLayer) -> Value:
    gate = ops.HardSigmoid(n.p.real(1), n.p.real(0))
    if n.kind == "HardSigmoid":
        return n.b(gate, n[0])
    return n.b(ops.Mul(), n[0], n.b(gate, n[1] if len(n.inputs) > 1 else n[0]))


@reads("Elu", "Selu")
def _elu(n: TnnLayer) -> Value:
    return n.b(ops.Elu(n.p.real(1)) if n.kind == "Elu" else ops.Elu(n.p.real(), n.p.real()), n[0])


@reads("Power")
def _power(n: TnnLayer) -> Value:
    exponent, scale, shift = n.p.real(1), n.p.real(1), n.p.real(0)
    n.allow_copies(exponent)
    return n.b(ops.Pow(), n.b(ops.Add(), n.b(ops.Mul(), n[0], float(scale)), float(shift)), float(exponent))


@reads("SignedMul")
def _signed_mul(n: TnnLayer) -> Value:
    b, (alpha, beta, gamma) = n.b, (n.p.real(), n.p.real(), n.p.real())
    t = b(ops.Div(), b(ops.Add(), b(ops.Sign(), b(ops.Sub(), n[0], alpha)), beta), gamma)
    return b(ops.Mul(), t, ops.take(b, t, {1: range(1)}))


def _constant_operand(n: TnnLayer) -> Array:
    """A constant without a shape gets the first one that its count fits."""
    if n.invent:
        return np.ones((), DTYPES[n[0].type.dtype])
    array = n.stored("weights").astype(DTYPES[n[0].type.dtype])
    if n.record and "weights" not in n.record.shapeless:
        return array
    shape, rank = n[0].shape, n[0].type.rank
    for axes in ((), (1,), range(1, rank), (3,), (2, 3)):
        candidate = [extent if axis in axes else 1 for axis, extent in enumerate(shape)]
        if math.prod(candidate) == array.size:
            return array.reshape(candidate)
    raise FormatError(f"a constant of {array.size} numbers does not fit {n[0].type}")


def _two_or_more(n: TnnLayer) -> list[Value]:
    side = n.p.integer(1)
    if len(n.inputs) > 1:
        operands = n.operands
        n.allow_copies(*(x.data for x in operands if x.is_constant))
        return operands
    if side not in (0, 1):
        raise FormatError(f"it has one input, but says that its constant is operand {side}")
    return [n[0], n.b.constant(_constant_operand(n))][:: 1 if side else -1]


@reads(*BINARY)
def _binary(n: TnnLayer) -> Value:
    return functools.reduce(functools.partial(n.b, BINARY[n.kind]), _two_or_more(n))


@reads("SquaredDifference")
def _squared_difference(n: TnnLayer) -> Value:
    difference = n.b(ops.Sub(), *_two_or_more(n))
    return n.b(ops.Mul(), difference, difference)


def _truth(n: TnnLayer, x: Value) -> Value:
    return n.b(ops.Cast("bool"), x)


@reads("Equal", "Less", "Greater", "And", "Not")
def _logic(n: TnnLayer) -> Value:
    """TNN holds truth values as int8."""
    if n.kind == "Not":
        result = n.b(ops.Not(), _truth(n, n[0]))
    elif n.kind == "And":
        result = n.b(ops.And(), *(_truth(n, x) for x in _two_or_more(n)))
    else:
        op = ops.Equal() if n.kind == "Equal" else ops.Less()
        result = n.b(op, *_two_or_more(n)[:: -1 if n.kind == "Greater" else 1])
    return n.b(ops.Cast("i8"), result)


@reads("Where")
def _where(n: TnnLayer) -> Value:
    return n.b(ops.Where(), _truth(n, n[2]), n[0], n[1])


@reads("Cast")
def _cast(n: TnnLayer) -> Value:
    code = n.p.integer(0)
    if code not in DTYPE_CODES:
        raise UnsupportedError(f"data type {code} is not supported")
    return n.b(ops.Cast("f32" if DTYPE_CODES[code] == "f16" else DTYPE_CODES[code]), n[0])


@reads(*REDUCTIONS)
def _reduce(n: TnnLayer) -> Value:
    keep, stated, rank = n.p.integer(), n.p.rest(), n[0].type.rank
    n.allow_copies(stated)
    axes = [ops.positive_axis(axis, rank) for axis in stated] or list(range(rank))
    y = ops.reduction(n.b, n[0], REDUCTIONS[n.kind], axes)
    return y if keep else ops.squeeze(n.b, y, axes)


@reads("ArgMaxOrMin")
def _arg_reduce(n: TnnLayer) -> Value:
    largest, axis, keep, last = n.p.integer(), n.axis(), n.p.integer(1), n.p.integer(0)
    y = n.b(ops.Cast("i32"), n.b(ops.ArgReduce("max" if largest else "min", axis, bool(last)), n[0]))
    return y if keep else ops.squeeze(n.b, y, [axis])
