"""Picks or places elements by index. It all comes down to `gather` or `scatter` on a flattened tensor."""

from typing import Literal

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import Index, ceil_div
from tnncc.ir.sizes import depends_on_data, require, require_same
from tnncc.ir.strides import dense_strides
from tnncc.ir.types import Shape, TensorType, along


def check_indices(indices: Value, extent: int) -> None:
    """Those that are known now must lie within an axis."""
    if indices.is_constant and indices.type.size and not depends_on_data(extent):
        for needed in (-int(indices.data.min()), int(indices.data.max()) + 1):
            require(needed <= extent, f"an index lies outside an axis of length {extent!r}")


def _from_start(b: Builder, indices: Value, extent: int) -> Value:
    check_indices(indices, extent)
    if isinstance(indices.op, ops.ArgReduce):  # never negative
        return indices
    return b(ops.Mod(), b(ops.Cast("i64"), indices), ops.size_tensor(b, extent))


def flat_positions(b: Builder, shape: Shape, strides: Shape) -> Value:
    """dot(i, strides) for each index i of a tensor."""
    total = b.constant(np.int64(0))
    for axis, (extent, stride) in enumerate(zip(shape, strides)):
        if stride:
            steps = b(ops.Mul(), ops.positions(b, extent, axis, len(shape)), ops.size_tensor(b, stride))
            total = b(ops.Add(), total, steps)
    return total


def _element_places(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """The flat position in `x` of each element that `indices` pick along an axis."""
    require(indices.type.rank == x.type.rank, f"indices {indices.type} do not fit {x.type}")
    for other, (own, extent) in enumerate(zip(indices.shape, x.shape)):
        require(other == axis or own <= extent, f"indices {indices.type} do not fit {x.type}")
    strides = dense_strides(x.shape)
    moved = b(ops.Mul(), _from_start(b, indices, x.shape[axis]), ops.size_tensor(b, strides[axis]))
    return b(ops.Add(), moved, flat_positions(b, indices.shape, (*strides[:axis], 0, *strides[axis + 1 :])))


def _rows(b: Builder, x: Value, indices: Value, batch: int) -> tuple[Value, Value]:
    """`x` as a list of the parts that tuples of indices address, and each tuple's place in that list."""
    require(indices.type.rank > 0, f"indices {indices.type} do not fit {x.type}")
    stop = batch + indices.shape[-1]
    fits = 0 <= batch < stop <= x.type.rank
    require(fits, f"indices {indices.type} do not fit {x.type}")
    require_same(indices.shape[:batch], x.shape[:batch], f"indices {indices.type} do not fit {x.type}")
    if stop == 1:  # `gather` and `scatter` count from the end themselves
        check_indices(indices, x.shape[0])
        return x, ops.squeeze(b, indices, [-1])
    strides, last = dense_strides(x.shape[:stop]), indices.type.rank - 1
    places = flat_positions(b, indices.shape[:-1], strides[:batch])
    for axis in range(batch, stop):
        if x.shape[axis] == 1 and axis < stop - 1:  # its index can only be 0
            continue
        index = _from_start(b, b(ops.Gather(last), indices, np.int64(axis - batch)), x.shape[axis])
        places = b(ops.Add(), places, b(ops.Mul(), index, ops.size_tensor(b, strides[axis])))
    return ops.reshape(b, x, (-1, *x.shape[stop:])), places


def gather_elements(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    if x.type.rank == indices.type.rank == 1:
        check_indices(indices, x.type.size)
        return b(ops.Gather(), x, indices)
    return b(ops.Gather(), ops.reshape(b, x, [-1]), _element_places(b, x, indices, axis))


def gather_nd(b: Builder, x: Value, indices: Value, batch_axes: int) -> Value:
    return b(ops.Gather(), *_rows(b, x, indices, batch_axes))


def _update_rows(b: Builder, rows: Value, places: Value, updates: Value, kind: str) -> Value:
    """`kind` is one of `scatter`'s, or "mean"."""
    rows = ops.flatten(b, rows, 1)
    places, updates = (
        ops.reshape(b, places, (places.type.size, 1)),
        ops.reshape(b, updates, (places.type.size, rows.shape[1])),
    )
    if kind == "replace" and places.is_constant and not rows.type.is_symbolic:
        picks = np.arange(rows.shape[0])
        picks[places.data.ravel()] = len(picks) + np.arange(places.type.size)
        return b(ops.Gather(), ops.concat(b, [rows, updates], 0), picks)
    if kind != "mean":
        return b(ops.Scatter(kind), rows, places, updates)  # type: ignore[arg-type]
    if rows.type.dtype != "f32":
        raise UnsupportedError("a mean of integers is not supported")
    counts = b(ops.Scatter("add"), np.ones((rows.shape[0], 1)), places, np.ones((places.type.size, 1)))
    return b(ops.Div(), b(ops.Scatter("add"), rows, places, updates), counts)


def scatter_elements(b: Builder, x: Value, indices: Value, updates: Value, axis: int, kind: str = "replace") -> Value:
    require_same(updates.shape, indices.shape, f"the updates {updates.type} do not fit the indices {indices.type}")
    places = _element_places(b, x, indices, axis)
    return ops.reshape(b, _update_rows(b, ops.reshape(b, x, [-1]), places, updates, kind), x.shape)


def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, kind: str = "replace") -> Value:
    return ops.reshape(b, _update_rows(b, *_rows(b, x, indices, 0), updates, kind), x.shape)


def sliced_at_run_time(b: Builder, extent: Index, start: Index | Value, stop: Index | Value, step: int) -> ops.Steps:
    """As `ops.sliced`, where a place may be a tensor. The slice is still a view, at a place that is measured."""
    size, last = ops.size_tensor(b, extent), ops.size_tensor(b, extent if step > 0 else extent - 1)

    def clamped(place: Index | Value, lowest: int) -> Value:
        x = place if isinstance(place, Node) else ops.size_tensor(b, place)
        x = b(ops.Where(), b(ops.Less(), x, np.int64(0)), b(ops.Add(), x, size), x)
        return b(ops.Minimum(), b(ops.Maximum(), x, np.int64(lowest)), last)

    first, end = clamped(start, 0), clamped(stop, 0 if step > 0 else -1)
    count = b(ops.Sub(), end, first) if step > 0 else b(ops.Sub(), first, end)
    if abs(step) > 1:
        count = b(ops.Div(), b(ops.Add(), count, np.int64(abs(step) - 1)), np.int64(abs(step)))
    offset = ops.measured(b, first, extent) if isinstance(start, Node) else ops.sliced(extent, start, 0, step).start
    return ops.Steps(offset, ops.measured(b, count, ceil_div(extent, abs(step))), step)


def top_k(b: Builder, x: Value, count: int, axis: int, largest: bool) -> list[Value]:
    """The values, best first, and their indices."""
    kind: Literal["max", "min"] = "max" if largest else "min"
    indices = b(ops.ArgReduce(kind, axis, count=count), x)
    return [gather_elements(b, x, indices, axis), indices]


def one_hot(b: Builder, indices: Value, depth: int, axis: int, off: Value, on: Value) -> Value:
    """`axis` is the new one's place in the result. Negative indices count from its end."""
    classes = along(np.arange(TensorType((depth,), "i64").size), axis, indices.type.rank + 1)
    indices = ops.unsqueeze(b, b(ops.Cast("i64"), indices), [axis])
    hot = b(ops.Or(), b(ops.Equal(), indices, classes), b(ops.Equal(), indices, classes - depth))
    return b(ops.Where(), hot, on, off)


def non_zero(b: Builder, x: Value) -> Value:
    """The indices of the elements that are not zero, with a row for each axis."""
    if x.is_constant:
        TensorType((x.type.rank, int(np.count_nonzero(x.data))), "i64")  # within the limits
        return b.constant(np.argwhere(x.data).T.astype(np.int64))
    truths = x if x.type.dtype == "bool" else b(ops.Cast("bool"), x)
    places, rows = ops.counted(b, ops.TruePlaces(), ops.reshape(b, truths, [x.type.size])), []
    for extent in reversed(x.shape[1:]):
        if extent == 1:
            rows.append(b(ops.Broadcast(places.shape), np.int64(0)))
            continue
        rows.append(b(ops.Mod(), places, ops.size_tensor(b, extent)))
        places = b(ops.Div(), places, ops.size_tensor(b, extent))
    return ops.stack(b, [places, *reversed(rows)])
