"""Ops that turn sizes into tensors, and ops whose data decides how many results they have.

One of the latter gives a list of the greatest length that it could need, whose first row starts with the count.
`counted` makes a size of that, and cuts the list to it.
"""

from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import Index, is_symbolic, minimum
from tnncc.ir.needs import ROW_MAJOR, Need, Needs
from tnncc.ir.op import Input, Measure, Op
from tnncc.ir.ops.elementwise import Cast
from tnncc.ir.ops.shape import Slice, Steps, reshape, take
from tnncc.ir.sizes import found_size, require
from tnncc.ir.types import Array, TensorType


class Sizes(Op, name="sizes"):
    """Symbolic sizes as the elements of a tensor. The operand only gives that its shape."""

    values: tuple[Index, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(x.size == len(self.values), f"{len(self.values)} sizes do not fill {x}")
        return TensorType(x.shape, "i64")

    def reference(self, x: Array) -> Array:
        return np.reshape(self.values, x.shape)

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need()], ROW_MAJOR)


def size_tensor(b: Builder, sizes: Index | Sequence[Index] | Array) -> Value:
    """A constant, if none of them is symbolic."""
    array = np.array(sizes, object)
    if not is_symbolic(*array.flat):
        return b.constant(array.astype(np.int64))
    return b(Sizes(tuple(array.flat)), np.zeros(array.shape, np.int64))


class Arange(Op, name="arange"):
    """`count` whole numbers in a row, from its operand."""

    count: Index

    def infer(self, start: TensorType) -> TensorType:
        require(start.bare == TensorType((), "i64"), f"cannot count from {start}")
        return TensorType((self.count,), "i64")

    def reference(self, start: Array) -> Array:
        return start + np.arange(self.count)


def positions(b: Builder, count: Index, axis: int = 0, rank: int = 1) -> Value:
    """0, 1, 2... along an axis."""
    return reshape(b, b(Arange(count), np.int64(0)), [count if each == axis else 1 for each in range(rank)])


def measured(b: Builder, x: Value, bound: Index | None = None) -> Index:
    """The number in `x` as a size, which is clamped to 0..bound. With no bound, its memory grows on demand."""
    limit = limits.COMPUTED_SIZE if bound is None else bound
    if x.is_constant:
        return minimum(max(int(x.data.item()), 0), limit)
    measures = b.graph.measures
    for measure in measures:
        if (measure.operands[0], measure.op.found.bound) == (x, limit) and measure.is_visible_in(b.owner):
            return measure.op.size
    names = {size.name for size in (*b.graph.input_sizes, *(node.op.found for node in measures))}
    name = next(name for index in range(1, len(names) + 2) if (name := f"count{index}") not in names)
    size = found_size(name, limit, grows=bound is None).index
    b.add(Measure(size), [x if x.type.dtype == "i64" else b(Cast("i64"), x)], TensorType(x.shape, "i64"))
    return size


def counted(b: Builder, op: Op, *operands: Value) -> Value:
    """The rows that `op` finds. Exporters repeat such a node, and then both must have the same size."""
    rows = b.add(op, operands, op.result_type([x.type for x in operands]))
    rows = next(
        node
        for node in b.graph.with_op(type(op))
        if node.op == op and node.is_visible_in(b.owner) and _are_equal(node, rows)
    )
    rank = rows.type.rank
    first = Slice((0,) * rank, (1,) * rank, (1,) * rank)
    count = next((user for user in rows.users if user.op == first and user.is_visible_in(b.owner)), None) or b(
        first, rows
    )
    return take(b, rows, {0: Steps(1, measured(b, count, rows.shape[0] - 1))})


def _are_equal(a: Value, b: Value) -> bool:
    """Whether two values are computed alike from the same inputs."""
    pending, seen = [(a, b)], set()
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        seen.add(pair)
        if (x.op, x.type, len(x.operands)) != (y.op, y.type, len(y.operands)):
            return False
        if isinstance(x.op, Input) or not x.op.is_pure:
            return False
        if x.is_constant and not np.array_equal(x.data, y.data):
            return False
        pending += zip(x.operands, y.operands)
    return True


class TruePlaces(Op, name="true_places"):
    """The count, and then the indices, of the elements of a vector that are true. What follows them is not defined."""

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 1 and x.dtype == "bool", f"expected a vector of truth values, not {x}")
        return TensorType((x.size + 1,), "i64")

    def reference(self, x: Array) -> Array:
        places = np.flatnonzero(x)
        return np.pad([len(places), *places], (0, x.size - len(places)))

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need()], ROW_MAJOR)
