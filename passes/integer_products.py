"""Moves the products of a dynamically quantized model onto the integer kernels.

Such a layer multiplies whole-number weights by bytes less a zero point that is only known at run time. So the kernel
takes the bytes as they are, and each sum starts from minus the zero point times that filter's total weight. That
term is an integer too: in float32 it would be rounded, and it can be far larger than the result.
"""

from typing import NamedTuple

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.ops.quantized import weight_zeros
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import BYTES, DTYPES, NO_PADS, Quant, along
from tnncc.passes.manager import pattern_pass


class _Centred(NamedTuple):
    """Floats that are `bytes` less `zero`, after the views between."""

    bytes: Value
    zero: Value | None
    views: list[Value]

    @classmethod
    def of(cls, x: Value) -> "_Centred | None":
        views, zero = list[Value](), None
        while isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice):
            views, x = [x, *views], x.operands[0]
        if isinstance(x.op, ops.Sub) and x.operands[0].shape == x.shape:
            x, zero = x.operands
        is_bytes = x.op == ops.Cast("f32") and x.operands[0].type.dtype in BYTES
        return cls(x.operands[0], zero, views) if is_bytes and (not zero or _is_one_byte(zero, x.operands[0])) else None


def _is_one_byte(zero: Value, like: Value) -> bool:
    while isinstance(zero.op, ops.Reshape):
        (zero,) = zero.operands
    if zero.is_constant:
        bounds = np.iinfo(DTYPES[like.type.dtype])
        return zero.type.size == 1 and zero.data.item() in range(bounds.min, bounds.max + 1)
    return zero.type.size == 1 and zero.op == ops.Cast("f32") and zero.operands[0].type.dtype == like.type.dtype


def multiplies_bytes(graph: Graph) -> bool:
    if any(isinstance(node.op, ops.Recurrent) and node.operands[0].type.dtype in BYTES for node in graph):
        return True
    convs = (node.operands for node in graph if isinstance(node.op, ops.Conv))
    return any(_Centred.of(x) and w.is_constant and weight_zeros(w.data) is not None for x, w, *_ in convs)


def _bordered(rw: Rewriter, x: Value, fill: Value, axis: int, before: int, after: int) -> Value:
    first, last = (
        [rw(ops.Broadcast((*x.shape[:axis], n, *x.shape[axis + 1 :])), fill)] if n else [] for n in (before, after)
    )
    return ops.concat(rw, [*first, x, *last], axis)


@pattern(ops.Conv)
def integer_product(node: Node[ops.Conv], rw: Rewriter) -> None:
    op, (source, weights, bias, *_), rank = node.op, node.operands, node.type.rank
    if not ((centred := _Centred.of(source)) and weights.is_constant and bias.is_constant) or op.epilogue:
        return
    zeros = weight_zeros(weights.data)
    if zeros is None or weights.shape[1] == 1 or is_symbolic(*op.pads):
        return rw.decline("the weights are not bytes, or the float kernel is as fast")
    x, zero, dtype = centred.bytes, centred.zero and ops.reshape(rw, centred.zero, ()), centred.bytes.type.dtype
    for view in centred.views:
        x = rw(view.op, x)
    if zero and any(op.pads):  # padding stands for the zero point
        for axis in (2, 3):
            x = _bordered(rw, x, rw(ops.Saturate(dtype), zero), axis, *op.pads[axis - 2 :: 2])  # type: ignore[arg-type]
        op = op.replace(pads=NO_PADS)
    integers = rw.constant(
        (weights.data + along(zeros, 0, rank)).astype(np.int8), Quant.of(np.ones(len(zeros)), zeros, "i8", 0)
    )
    totals = weights.data.reshape(len(zeros), -1).astype(np.int32).sum(1, np.int32)
    start = rw(ops.Mul(), rw(ops.Cast("i32"), zero or 0.0), -totals)
    y = rw(ops.QConv(op), rw(ops.Retag(Quant.of(1.0, 0, dtype)), x), integers, start)
    rw.replace(node, rw(ops.Add(), y, along(bias.data, 1, rank)) if bias.data.any() else y)


integer_products = pattern_pass(
    "integer-products",
    "Move the products of a dynamically quantized model onto the integer kernels.",
    [integer_product],
)
