"""Rewrites the scatters that TNN's ScatterND gets wrong."""

import numpy as np

from tnncc.formats.tnn.writing.ends import computed_from
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.op import Op
from tnncc.ir.ops.shape import clamp_indices
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import DTYPES


@pattern(ops.Scatter)
def into_constant(node: Node[ops.Scatter], rw: Rewriter) -> None:
    """A TNN layer has the type of its first input that is no constant, which must not be the indices."""
    x, places, updates = node.operands
    if x.is_constant and not places.is_constant:
        rw.replace(node, rw(node.op, computed_from(rw, x, places), places, updates))


@pattern(ops.Scatter)
def wrap_places(node: Node[ops.Scatter], rw: Rewriter) -> None:
    """TNN takes an index as it is, and writes outside the blob for a negative one."""
    x, places, updates = node.operands
    length = x.shape[0]
    zero, last, rows = (np.array(number, DTYPES[places.type.dtype]) for number in (0, length - 1, length))
    if places.is_constant:
        wrapped = clamp_indices(places.data, length).astype(places.data.dtype)
        if not np.array_equal(wrapped, places.data):
            rw.replace(node, rw(node.op, x, wrapped, updates))
    elif not _is_clamped(places, length):
        from_start = rw(ops.Where(), rw(ops.Less(), places, zero), rw(ops.Add(), places, rows), places)
        rw.replace(node, rw(node.op, x, rw(ops.Minimum(), rw(ops.Maximum(), from_start, zero), last), updates))


def _is_clamped(places: Value, length: int) -> bool:
    """Whether it is `minimum(maximum(..., 0), length - 1)`."""

    def limits(x: Value, op: Op, bound: int) -> bool:
        return x.op == op and x.operands[1].is_constant and bool((x.operands[1].data == bound).all())

    return limits(places, ops.Minimum(), length - 1) and limits(places.operands[0], ops.Maximum(), 0)
