"""Rewrites ops on integers and truth values, which few of TNN's layers take."""

import numpy as np

from tnncc.formats.tnn.writing.draft import STORED
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import DTYPES


@pattern(ops.Cast)
def truth_of_number(node: Node[ops.Cast], rw: Rewriter) -> None:
    (x,) = node.operands
    if node.op.to == "bool" != x.type.dtype:
        rw.replace(node, rw(ops.Not(), rw(ops.Equal(), rw(ops.Cast("f32"), x), 0.0)))


@pattern(ops.Concat, ops.Slice, ops.Pad, ops.Where)
def bytes_as_floats(node: Value, rw: Rewriter) -> None:
    """These layers take any int8 blob for a quantized one, or refuse it."""
    if STORED[node.type.dtype] != "i8" or node.type.is_quantized:
        return
    first = 1 if isinstance(node.op, ops.Where) else 0
    floats = [rw(ops.Cast("f32"), x) for x in node.operands[first:]]
    rw.replace(node, rw(ops.Cast(node.type.dtype), rw(node.op, *node.operands[:first], *floats)))


@pattern(ops.Mod)
def remainder(node: Node[ops.Mod], rw: Rewriter) -> None:
    """TNN's division truncates, which gives the remainder the dividend's sign."""
    x, divisor = node.operands
    if STORED[node.type.dtype] != "i32":
        return
    rest = rw(ops.Sub(), x, rw(ops.Mul(), rw(ops.Div(), x, divisor), divisor))
    if not node.op.truncated:
        signs_differ = rw(ops.Less(), rw(ops.Mul(), rw(ops.Cast("f32"), rest), rw(ops.Cast("f32"), divisor)), 0.0)
        rest = rw(ops.Where(), signs_differ, rw(ops.Add(), rest, divisor), rest)
    rw.replace(node, rest)


@pattern(ops.Neg, ops.Abs)
def integer_sign(node: Value, rw: Rewriter) -> None:
    (x,) = node.operands
    if STORED[x.type.dtype] == "i32":
        negated = rw(ops.Sub(), np.zeros((), DTYPES[x.type.dtype]), x)
        rw.replace(node, negated if isinstance(node.op, ops.Neg) else rw(ops.Maximum(), x, negated))


@pattern(ops.Maximum, ops.Minimum)
def integer_extreme(node: Value, rw: Rewriter) -> None:
    if STORED[node.type.dtype] == "i32":
        choices = node.operands if isinstance(node.op, ops.Minimum) else node.operands[::-1]
        rw.replace(node, rw(ops.Where(), rw(ops.Less(), *node.operands), *choices))


PATTERNS = [truth_of_number, bytes_as_floats, remainder, integer_sign, integer_extreme]
