"""ONNX's ops that pick or place elements by index. They come down to `gather` on a flattened tensor."""

import functools
import itertools
import math

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.op import require
from tnncc.ir.types import DTYPES, Shape, TensorType, along, dense_strides


def _check_constant(indices: Value, extent: int) -> None:
    if indices.is_constant and indices.type.size:
        inside = -extent <= indices.data.min() and indices.data.max() < extent
        require(inside, f"an index lies outside an axis of length {extent}")


def _from_start(b: Builder, indices: Value, extent: int) -> Value:
    _check_constant(indices, extent)
    return b(ops.Mod(), b(ops.Cast("i64"), indices), np.int64(extent))


def _positions(shape: Shape, strides: Shape) -> np.ndarray:
    """dot(i, strides) for each index i of a tensor."""
    steps = (
        along(np.arange(extent) * stride, axis, len(shape)) for axis, (extent, stride) in enumerate(zip(shape, strides))
    )
    return sum(steps, np.zeros((), np.int64))


@translates("Gather")
def _gather(n: OnnxNode) -> Value:
    _check_constant(n[1], n[0].shape[n.axis(0)])
    return n.b(ops.Gather(n.axis(0)), n[0], n[1])


def _element_places(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """The flat position in `x` of each element that `indices` pick along an axis."""
    others_fit = all(i == axis or a <= extent for i, (a, extent) in enumerate(zip(indices.shape, x.shape)))
    require(indices.type.rank == x.type.rank and others_fit, f"indices {indices.type} do not fit {x.type}")
    strides = dense_strides(x.shape)
    moved = b(ops.Mul(), _from_start(b, indices, x.shape[axis]), np.int64(strides[axis]))
    return b(ops.Add(), moved, _positions(indices.shape, (*strides[:axis], 0, *strides[axis + 1 :])))


def _gather_elements(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    return b(ops.Gather(), ops.reshape(b, x, [-1]), _element_places(b, x, indices, axis))


@translates("GatherElements")
def _gather_elements_op(n: OnnxNode) -> Value:
    return _gather_elements(n.b, n[0], n[1], n.axis(0))


def _rows(b: Builder, x: Value, indices: Value, batch: int) -> tuple[Value, Value]:
    """`x` as a list of the parts that tuples of indices address, and each tuple's place in that list."""
    stop = batch + indices.shape[-1]
    fits = 0 <= batch < stop <= x.type.rank and indices.shape[:batch] == x.shape[:batch]
    require(fits, f"indices {indices.type} do not fit {x.type}")
    strides, last = dense_strides(x.shape[:stop]), indices.type.rank - 1
    places = b.constant(_positions(indices.shape[:-1], strides[:batch]))
    for axis in range(batch, stop):
        index = _from_start(b, b(ops.Gather(last), indices, np.int64(axis - batch)), x.shape[axis])
        places = b(ops.Add(), places, b(ops.Mul(), index, np.int64(strides[axis])))
    return ops.reshape(b, x, (-1, *x.shape[stop:])), places


@translates("GatherND")
def _gather_nd(n: OnnxNode) -> Value:
    return n.b(ops.Gather(), *_rows(n.b, n[0], n[1], n.attribute("batch_dims", 0)))


@translates("ScatterND", "ScatterElements", exceptions="reductions; indices that are only known at run time")
def _scatter(n: OnnxNode) -> Value:
    b, (x, indices, updates) = n.b, n.operands
    if n.attribute("reduction", "none") != "none":
        raise UnsupportedError("a scatter that reduces is not supported")
    if n.constant(1) is None:  # there is nothing to place
        n.ignore("axis")
        return x
    if n.kind == "ScatterND":
        rows, places = _rows(b, x, indices, 0)
    else:
        rows, places = ops.reshape(b, x, [-1]), _element_places(b, x, indices, n.axis(0))
    picks = np.arange(rows.shape[0])
    picks[places.data.ravel()] = len(picks) + np.arange(places.type.size)
    both = ops.concat(b, [rows, ops.reshape(b, updates, (places.type.size, *rows.shape[1:]))], 0)
    return ops.reshape(b, b(ops.Gather(), both, picks), x.shape)


@translates("TopK")
def _top_k(n: OnnxNode) -> list[Value]:
    n.ignore("sorted")  # they always are
    (count,), axis = np.ravel(n.numbers("k", 1)), n.axis(-1)
    indices = n.b(ops.ArgReduce("max" if n.attribute("largest", 1) else "min", axis, count=count), n[0])
    return [_gather_elements(n.b, n[0], indices, axis), indices]


@translates("NonZero", exceptions="an input that is only known at run time")
def _non_zero(n: OnnxNode) -> Value:
    n.constant(0)
    TensorType((n[0].type.rank, int(np.count_nonzero(n[0].data))), "i64")  # within the limits
    return n.b.constant(np.argwhere(n[0].data).T.astype(np.int64))


@translates("OneHot")
def _one_hot(n: OnnxNode) -> Value:
    b, rank, depth = n.b, n[0].type.rank + 1, int(n.numbers("depth", 1)[0])
    axis = n.axis(-1, rank)
    classes = along(np.arange(TensorType((depth,), "i64").size), axis, rank)
    indices = ops.unsqueeze(b, b(ops.Cast("i64"), n[0]), [axis])
    hot = b(ops.Or(), b(ops.Equal(), indices, classes), b(ops.Equal(), indices, classes - depth))
    return b(ops.Where(), hot, *(b(ops.Gather(), n[2], np.int64(i)) for i in (1, 0)))


@translates("Hardmax")
def _hardmax(n: OnnxNode) -> Value:
    x, axis = (n[0], n.axis(-1)) if n.opset >= 13 else (ops.flatten(n.b, n[0], n.axis(1)), 1)
    hot = n.b(ops.Equal(), n.b(ops.ArgReduce("max", axis), x), along(np.arange(x.shape[axis]), axis, x.type.rank))
    return ops.reshape(n.b, n.b(ops.Cast("f32"), hot), n[0].shape)


@translates("Trilu")
def _trilu(n: OnnxNode) -> Value:
    (diagonal,), upper = n.numbers("k", 1, [0]), n.attribute("upper", 1)
    rows, columns = n[0].shape[-2:]
    above = np.arange(columns) - np.arange(rows)[:, None]
    kept = above >= diagonal if upper else above <= diagonal
    return n.b(ops.Where(), kept, n[0], np.zeros((), DTYPES[n[0].type.dtype]))


def _reflected(b: Builder, x: Value, low: float, high: float) -> Value:
    """Folded into low..high, as by two mirrors."""
    period = max(2 * (high - low), 1e-30)
    moved = b(ops.Sub(), x, low)
    turns = b(ops.Mul(), b(ops.Round(), b(ops.Div(), moved, period)), period)
    return b(ops.Add(), b(ops.Abs(), b(ops.Sub(), moved, turns)), low)


def _grid_taps(n: OnnxNode, grid: Value, size: int) -> list[tuple[Value, Value]]:
    """Along one axis, the indices and weights of the cells that make each sample."""
    b, padding = n.b, n.choice("padding_mode", "zeros", "border", "reflection")
    margin = 0.0 if n.attribute("align_corners", 0) else 0.5
    place = b(ops.Add(), b(ops.Mul(), grid, (size - 1) / 2 + margin), (size - 1) / 2)
    if n.choice("mode", "linear", "bilinear", "nearest") == "nearest":
        taps = [(b(ops.Round(), place), b.constant(1.0))]
    else:
        first = b(ops.Floor(), place)
        part = b(ops.Sub(), place, first)
        taps = [(first, b(ops.Sub(), 1.0, part)), (b(ops.Add(), first, 1.0), part)]
    result = []
    for cell, weight in taps:
        cell = b(ops.Round(), _reflected(b, cell, -margin, size - 1 + margin)) if padding == "reflection" else cell
        inside = b(ops.Clip(0, size - 1), cell)
        weight = b(ops.Where(), b(ops.Equal(), inside, cell), weight, 0.0) if padding == "zeros" else weight
        result.append((b(ops.Cast("i32"), inside), weight))
    return result


@translates("GridSample", exceptions="cubic mode")
def _grid_sample(n: OnnxNode) -> Value:
    b, (x, grid), rank = n.b, n.operands, n[0].type.rank
    if "cubic" in n.attribute("mode", "linear"):
        raise UnsupportedError("cubic sampling is not supported")
    fits = grid.type.rank == rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank - 2)
    require(fits, f"the grid {grid.type} does not fit {x.type}")
    channels_last = ops.Transpose((0, *range(2, rank), 1))
    pixels = ops.reshape(b, b(channels_last, x), (-1, x.shape[1]))
    images = along(np.arange(x.shape[0], dtype=np.int32) * math.prod(x.shape[2:]), 0, rank - 1)
    coordinates = [b(ops.Gather(rank - 1), grid, np.int64(i)) for i in reversed(range(rank - 2))]
    terms = []
    for corner in itertools.product(*(_grid_taps(n, *axis) for axis in zip(coordinates, x.shape[2:]))):
        place = b.constant(images)
        for (cell, _), stride in zip(corner, dense_strides(x.shape[2:])):
            place = b(ops.Add(), place, b(ops.Mul(), cell, np.int32(stride)))
        weight = functools.reduce(functools.partial(b, ops.Mul()), (weight for _, weight in corner))
        terms.append(b(ops.Mul(), b(ops.Gather(), pixels, place), ops.unsqueeze(b, weight, [-1])))
    return b(channels_last.inverse, functools.reduce(functools.partial(b, ops.Add()), terms))
