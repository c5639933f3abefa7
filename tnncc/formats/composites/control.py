"""Builds branches and loops. A size that differs between branches, or between trips, is measured at run time."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tnncc.errors import ShapeError, SymbolicSizeError, UnsupportedError
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.control import Append, Assert, Carried, Else, If, Loop, Merge, Next, Variable, Yield
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import Index, maximum, most
from tnncc.ir.sizes import require, sizes_in

Branch = Callable[[], Sequence[Value]]
Body = Callable[..., Sequence[Value]]  # from a trip's number and the states, to whether to go on, states and rows

_MOST_PLANNED_ROWS = 4096  # if a loop may stop early, memory for more rows than this is found on demand


class BranchError(ShapeError):
    """The sizes of one branch do not fit. That matters only if it is taken."""

    def __init__(self, error: ShapeError, is_then: bool) -> None:
        super().__init__(str(error))
        self.is_then = is_then


@contextlib.contextmanager
def _inside(b: Builder, block: Value) -> Iterator[None]:
    outer, b.owner = b.owner, block
    try:
        with b.graph.noting(block.layer_names[0], block):
            yield
    finally:
        b.owner = outer


@contextlib.contextmanager
def _next_to(b: Builder, node: Value) -> Iterator[None]:
    before, b.near = b.near, node
    try:
        yield
    finally:
        b.near = before


@contextlib.contextmanager
def _erased_on_error(b: Builder, blocks: list[Value]) -> Iterator[None]:
    try:
        yield
    except Exception:
        for block in reversed(blocks):
            b.graph.erase_block(block)
        raise


def _is_known_outside(b: Builder, extent: Index) -> bool:
    sizes = sizes_in(extent)
    return all(node.is_visible_in(b.owner) for node in b.graph.measures if node.op.found in sizes) if sizes else True


def _require_alike(x: Value, y: Value, what: str) -> None:
    if (x.type.rank, x.type.dtype) != (y.type.rank, y.type.dtype):
        problem = f"a result must have one rank and one type, but {what} give {x.type} and {y.type}"
        # At fixed sizes, the choice may be known.
        raise SymbolicSizeError(problem) if x.graph.input_sizes else UnsupportedError(problem)


def choose(b: Builder, condition: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """The results of the branch that `condition` picks."""
    blocks: list[Value] = []
    sides: list[list[Value]] = []
    with _erased_on_error(b, blocks):
        for op, branch in ((If(), then), (Else(), otherwise)):
            blocks.append(b(op, blocks[0] if blocks else condition))
            try:
                with _inside(b, blocks[-1]):
                    sides.append([b(Yield(), x) for x in branch()])
            except ShapeError as error:
                raise error if isinstance(error, SymbolicSizeError) else BranchError(error, branch is then) from None
        require(len(sides[0]) == len(sides[1]), "its two branches differ in their number of results")
        for x, y in zip(*sides):
            _require_alike(x, y, "its branches")
    extents: dict[tuple[Index, Index], Index] = {}

    def extent(yields: tuple[Value, Value], pair: tuple[Index, Index]) -> Index:
        if pair[0] != pair[1] and pair not in extents:
            sizes = []
            for neighbour, own in zip(yields, pair):
                with _next_to(b, neighbour):
                    sizes.append(b(Yield(), ops.size_tensor(b, own)))
            bound = maximum(*pair) if all(_is_known_outside(b, each) for each in pair) else None
            extents[pair] = ops.measured(b, b(Merge(()), *sizes), bound)
        return extents.get(pair, pair[0])

    def result(x: Value, y: Value) -> Value:
        (first,), (second,) = x.operands, y.operands
        if first is second or (first.is_constant and second.is_constant and np.array_equal(first.data, second.data)):
            return first
        return b(Merge(tuple(extent((x, y), pair) for pair in zip(x.shape, y.shape))), x, y)

    return list(map(result, *sides))


def loop(b: Builder, count: Index | Value | None, going: Value, starts: Sequence[Value], body: Body) -> list[Value]:
    """The last states, and then each row stacked over the trips. It makes at most `count` trips, while `going`."""
    varying: list[set[int]] = [set() for _ in starts]  # for each state, the axes whose size changes
    while (results := _Loop(b, count, going).build(starts, varying, body)) is None:
        pass
    return results


class _Loop:
    """One try at a loop. The trip's number, the condition and every size that changes are variables too."""

    def __init__(self, b: Builder, count: Index | Value | None, going: Value) -> None:
        self.b = b
        self.count = count
        self.always_starts = going.is_constant and bool(going.data.all())
        first = b.constant(np.int64(0))
        self.going = b(Variable(), self._goes_on(going, first))
        self.trip = b(Variable(), first)
        self.block = b(Loop(), self.going)
        self.nexts: dict[Value, Value] = {}  # by variable

    def _goes_on(self, going: Value, trip: Value) -> Value:
        b, count = self.b, self.count
        going = ops.reshape(b, going, ())
        if count is None:
            return going
        has_more = b(
            ops.Less(), trip, ops.reshape(b, count, ()) if isinstance(count, Node) else ops.size_tensor(b, count)
        )
        return has_more if going.is_constant and going.data.all() else b(ops.And(), going, has_more)

    def _variable(self, first: Value | Index) -> Value:
        with _next_to(self.b, self.trip):
            return self.b(Variable(), first if isinstance(first, Node) else ops.size_tensor(self.b, first))

    def _set(self, variable: Value, new: Value | Index) -> None:
        self.nexts[variable] = self.b(Next(), variable, new if isinstance(new, Node) else ops.size_tensor(self.b, new))

    def _last(self, variable: Value, shape: Sequence[Index] = ()) -> Value:
        return self.b(Merge(tuple(shape)), variable, self.nexts[variable])

    def build(self, starts: Sequence[Value], varying: list[set[int]], body: Body) -> list[Value] | None:
        """None if it found more axes that change. It has then added them to `varying`."""
        b = self.b
        variables = list(map(self._variable, starts))
        extents = [{axis: self._variable(x.shape[axis]) for axis in sorted(axes)} for x, axes in zip(starts, varying)]

        def shape(x: Value, own: dict[int, Value], read: Callable[[Value], Value]) -> tuple[Index, ...]:
            return tuple(ops.measured(b, read(own[axis])) if axis in own else size for axis, size in enumerate(x.shape))

        with _erased_on_error(b, [self.block]), _inside(b, self.block):
            trip = b(Carried(()), self.trip)
            shapes = (shape(x, own, lambda size: b(Carried(()), size)) for x, own in zip(starts, extents))
            states = [b(Carried(own), variable) for own, variable in zip(shapes, variables)]
            again, *results = body(trip, *states)
            require(len(results) >= len(states), f"its body gives {len(results)} results for {len(states)} states")
            news, rows = results[: len(states)], results[len(states) :]
            for x, new in zip(starts, news):
                _require_alike(x, new, "two trips")
            changed = [{i for i, size in enumerate(x.shape) if new.shape[i] != size} for x, new in zip(starts, news)]
            if is_settled := all(map(set.issubset, changed, varying)):
                runs_to_end = self.always_starts and again.is_constant and bool(again.data.all())
                stacks = [self._append(row, trip, runs_to_end) for row in rows]
                following = b(ops.Add(), trip, np.int64(1))
                self._set(self.going, self._goes_on(again, following))
                self._set(self.trip, following)
                for variable, own, new in zip(variables, extents, news):
                    self._set(variable, new)
                    for axis, size in own.items():
                        self._set(size, new.shape[axis])
        if not is_settled:
            b.graph.erase_block(self.block)
            for axes, more in zip(varying, changed):
                axes |= more
            return None
        lasts = [self._last(each, shape(x, own, self._last)) for each, x, own in zip(variables, starts, extents)]
        if not stacks:
            return lasts
        bound = self._most_trips(runs_to_end)
        trips = bound if runs_to_end and bound is not None else ops.measured(b, self._last(self.trip), bound)
        return lasts + [
            b(Merge((trips, *shape(row, own, self._last))), stack) for row, (stack, own) in zip(rows, stacks)
        ]

    def _most_trips(self, runs_to_end: bool) -> Index | None:
        if self.count is None or isinstance(self.count, Node):
            return None
        return maximum(self.count, 0) if runs_to_end or most(self.count) <= _MOST_PLANNED_ROWS else None

    def _append(self, row: Value, trip: Value, runs_to_end: bool) -> tuple[Value, dict[int, Value]]:
        """The stack, and a variable for each of the row's sizes that only the body knows."""
        b, extents = self.b, {}
        inner = {node.op.found for node in b.graph.measures if node.owner is self.block}
        for axis, extent in enumerate(row.shape):
            if not inner.isdisjoint(sizes_in(extent)):
                extents[axis] = self._variable(0)
                is_same = b(ops.Equal(), b(Carried(()), extents[axis]), ops.size_tensor(b, extent))
                fits = b(ops.Or(), b(ops.Equal(), trip, np.int64(0)), is_same)
                b(Assert(f"layer '{b.stem}' stacks results whose shapes differ"), fits)
                self._set(extents[axis], extent)
        bound = self._most_trips(runs_to_end)
        return b(Append(ops.measured(b, trip, None if bound is None else maximum(bound - 1, 0))), row), extents
