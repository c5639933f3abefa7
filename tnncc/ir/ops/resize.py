"""Resizing. Every mode and coordinate rule comes down to a table of taps for each axis."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tnncc import limits
from tnncc.errors import SymbolicSizeError
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import Index, is_symbolic
from tnncc.ir.needs import ROW_MAJOR, Need, Needs
from tnncc.ir.op import Op, require_axes, require_float
from tnncc.ir.ops.elementwise import Abs, Cast, Floor, Less, Or, Where
from tnncc.ir.ops.reals import Real
from tnncc.ir.ops.shape import reshape
from tnncc.ir.sizes import require
from tnncc.ir.types import FLOATS, Array, Shape, TensorType, along

Taps = tuple[Array, Array]  # indices and weights, each [positions, taps]

_MOST_TAPS = 16  # in one pass; beyond that a pass for each axis does less work
_TIE = 1e-6  # float32 misses a point halfway between two cells by this much, which ONNX Runtime forgives too


class Resample(Op, name="resample"):
    """Along each of `axes`, y[i] = sum over t of weights[i, t] * x[indices[i, t]].

    The operands are x, then each axis's indices, then each axis's weights. With no weights there is one tap.
    """

    axes: Shape

    def infer(self, x: TensorType, *tables: TensorType) -> TensorType:
        require_axes(self.axes, x)
        indices, weights = tables[: len(self.axes)], tables[len(self.axes) :]
        fits = len(indices) == len(self.axes) and all(table.rank == 2 and table.dtype == "i32" for table in indices)
        if weights:
            require_float(*weights)
            require(x.dtype in FLOATS, f"cannot blend {x}")
            fits = fits and [table.shape for table in weights] == [table.shape for table in indices]
        require(fits and (weights or all(table.shape[1] == 1 for table in indices)), "the tables do not fit the axes")
        lengths = {axis: table.shape[0] for axis, table in zip(self.axes, indices)}
        kept = {axis: axis for axis in range(x.rank) if axis not in lengths}
        return x.moved([lengths.get(axis, extent) for axis, extent in enumerate(x.shape)], kept)

    def reference(self, x: Array, *tables: Array) -> Array:
        indices, weights = tables[: len(self.axes)], tables[len(self.axes) :]
        for i, axis in enumerate(self.axes):
            taps = [np.take(x, column, axis, mode="clip") for column in indices[i].T]
            if weights:
                taps = [tap * along(column, axis, x.ndim) for tap, column in zip(taps, weights[i].T)]
            x = sum(taps[1:], taps[0])
        return x

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need(like_result=True), *[ROW_MAJOR] * (len(operands) - 1)])


def resample(b: Builder, x: Value, tables: dict[int, Taps]) -> Value:
    if math.prod(indices.shape[1] for indices, _ in tables.values()) > _MOST_TAPS and len(tables) > 1:
        for axis in sorted(tables, reverse=True):
            x = resample(b, x, {axis: tables[axis]})
        return x
    indices = [table.astype(np.int32) for table, _ in tables.values()]
    weights = [table for _, table in tables.values()]
    plain = all(table.shape[1] == 1 and (table == 1).all() for table in weights)
    return b(Resample(tuple(tables)), x, *indices, *([] if plain else weights)) if tables else x


def adaptive_average_taps(size: int, result: int) -> Taps:
    """Cell i averages from floor(i * size / result) up to ceil((i + 1) * size / result)."""
    require(result > 0, f"cannot pool to a size of {result}")
    limits.check("the pooled size", result, limits.WINDOW)
    cells = np.arange(result)[:, None]
    start, stop = cells * size // result, -(-(cells + 1) * size // result)
    indices = start + np.arange((stop - start).max())
    return np.minimum(indices, size - 1), (indices < stop) / (stop - start)


def is_exact_scale(scale: float) -> bool:
    """Whether float32 holds its product with any size."""
    return float(np.float32(scale)).as_integer_ratio()[1] <= 256


def scaled_size(size: Index, scale: float, plus: float = 0) -> Index:
    """floor(size * scale + plus), with the product in float32. For a symbolic size, that must be exact."""
    if not is_symbolic(size):
        return math.floor(float(np.float32(size) * np.float32(scale)) + plus)
    if not is_exact_scale(scale):
        raise SymbolicSizeError(f"float32 rounds the product of {size} and {scale:g}")
    above, below = float(np.float32(scale)).as_integer_ratio()
    return (2 * size * above + round(2 * plus) * below) // (2 * below)


class Resize(Op, name="resize"):
    """ONNX's Resize. `scales` default to the ratio of the sizes, and `roi` lists all starts, then all ends.

    The `size_ratio` rule is `asymmetric` computed as i * (in / out), which breaks ties differently in float32.
    """

    shape: Shape
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinates: Literal[
        "asymmetric",
        "size_ratio",
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
        "align_corners",
        "tf_crop_and_resize",
    ] = "asymmetric"
    rounding: Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] = "floor"
    scales: tuple[float, ...] = ()
    roi: tuple[float, ...] = ()
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    outside_value: float = 0.0

    def infer(self, x: TensorType) -> TensorType:
        problem = f"cannot resize {x} to {list(self.shape)}"
        require(len(self.shape) == x.rank, problem)
        for size, length in zip(x.shape, self.shape):
            if size != length:
                require(size > 0, problem)
                require(length > 0, problem)
        fits = len(self.scales) in (0, x.rank) and all(1e-6 < scale < 1e6 for scale in self.scales)
        require(fits, f"scales {list(self.scales)} do not fit {x}")
        crops = self.coordinates == "tf_crop_and_resize"
        fits = len(self.roi) == 2 * x.rank * crops and all(map(math.isfinite, self.roi))
        require(fits, f"region {list(self.roi)} does not fit {x}")
        moves_symbolic_axis = any(
            is_symbolic(*pair) and not self._stays(axis, x.shape[axis])
            for axis, pair in enumerate(zip(x.shape, self.shape))
        )
        if moves_symbolic_axis:
            self._require_plain_filter(x)
        if self.mode != "nearest" or crops:
            require_float(x)
        return x.moved(self.shape, {axis: axis for axis in range(x.rank) if x.shape[axis] == self.shape[axis]})

    def _require_plain_filter(self, x: TensorType) -> None:
        if self.antialias or self.exclude_outside:
            raise SymbolicSizeError(f"it can antialias or exclude cells only along fixed sizes, not those of {x}")

    def _scale(self, axis: int, size: int) -> np.float32:
        return np.float32(self.scales[axis]) if self.scales else np.float32(self.shape[axis]) / np.float32(size)

    def _source(self, axis: int, size: int) -> Array:
        """Where each result position lies in the operand, in float32 as other runtimes compute it."""
        length, scale = self.shape[axis], self._scale(axis, size)
        i = np.arange(length, dtype=np.float32)
        if self.coordinates == "tf_crop_and_resize":
            start, end = np.float32(self.roi[axis]), np.float32(self.roi[len(self.shape) + axis])
            if length == 1:
                return i + (start + end) * (size - 1) / 2
            return start * (size - 1) + i * (end - start) * (size - 1) / (length - 1)
        if self.coordinates == "half_pixel_symmetric":
            i = i.astype(np.float64)
        return self._mapped(i, np.float32(size), np.float32(length), scale).astype(np.float32)

    def _mapped(self, i: Any, size: Any, length: Any, scale: Any) -> Any:
        """The rules that need no region. They work on arrays, and on `Real`s."""
        match self.coordinates:
            case "asymmetric":
                return i / scale
            case "size_ratio":
                return i * (size / length)
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "align_corners":
                return i * (size - 1) / (length - 1).clip(1, np.inf)
            case "pytorch_half_pixel":  # a single cell comes from the first
                return ((i + 0.5) / scale - 0.5) * (length - 1).clip(0, 1)
            case "half_pixel_symmetric":
                return size / 2 * (1 - length / (scale * size)) + (i + 0.5) / scale - 0.5
        return (i + 0.5) / scale - 0.5

    def _cubics(self, distance: Any) -> tuple[Any, Any]:
        """The weight of a cell at a distance of up to 1, and of one from there up to 2."""
        a = self.cubic_a
        near = ((a + 2) * distance - (a + 3)) * (distance * distance) + 1
        return near, ((distance - 5) * distance + 8) * distance * a - 4 * a

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        near, far = self._cubics(distance)
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))

    def _taps(self, axis: int, size: int) -> Taps:
        source = np.clip(self._source(axis, size).astype(np.float64), -size, 2 * size)[:, None]
        if self.mode == "nearest":
            whole = {
                "floor": np.floor(source),
                "ceil": np.ceil(source),
                "round_prefer_floor": np.ceil(source - 0.5 - _TIE),
                "round_prefer_ceil": np.floor(source + 0.5 + _TIE),
            }[self.rounding]
            return np.clip(whole, 0, size - 1).astype(np.int64), np.ones_like(source)
        shrink = min(float(self._scale(axis, size)), 1.0) if self.antialias else 1.0
        reach = math.ceil((1 if self.mode == "linear" else 2) / shrink)
        indices = np.floor(source).astype(np.int64) + np.arange(1 - reach, reach + 1)
        weights = self._filter(np.abs(indices - source) * shrink)
        if self.exclude_outside:
            weights *= (indices >= 0) & (indices < size)
        total = weights.sum(1, keepdims=True)
        return np.clip(indices, 0, size - 1), weights / np.where(total, total, 1)

    def tables(self, shape: Shape) -> dict[int, Taps]:
        """The taps of each axis of fixed size that changes."""
        return {
            axis: self._taps(axis, size)
            for axis, size in enumerate(shape)
            if not (self._stays(axis, size) or is_symbolic(size, self.shape[axis]))
        }

    def _stays(self, axis: int, size: Index) -> bool:
        if size != self.shape[axis]:
            return False
        if self.roi:
            return size == 1 or (self.roi[axis], self.roi[len(self.shape) + axis]) == (0, 1)
        return not self.scales or self.scales[axis] == 1

    def _inside(self, shape: Shape) -> Array:
        inside = np.ones((), bool)
        if not self.roi:
            return inside
        for axis in self.tables(shape):
            source = self._source(axis, shape[axis])
            inside = inside & along((source >= 0) & (source <= shape[axis] - 1), axis, len(shape))
        return inside

    def reference(self, x: Array) -> Array:
        y = x
        for axis, (indices, weights) in self.tables(x.shape).items():
            y = Resample((axis,)).reference(y, indices, weights)
        return np.where(self._inside(x.shape), y, self.outside_value)

    def expand(self, b: Builder, x: Value) -> Value:
        y, inside = resample(b, x, self.tables(x.shape)), self._inside(x.shape)
        y = y if inside.all() else b(Where(), inside, y, self.outside_value)
        moved = [i for i, size in enumerate(x.shape) if is_symbolic(size, self.shape[i]) and not self._stays(i, size)]
        return self._resampled(b, y, moved, self.scales, self.roi)

    def at_run_time(self, b: Builder, x: Value, scales: Sequence[Any], region: Sequence[Any]) -> Value:
        """With these in place of its own `scales` and `roi`. Each of their numbers may be a tensor."""
        self._require_plain_filter(x.type)
        if self.mode != "nearest" or region:
            require_float(x.type)

        def stays(axis: int) -> bool:
            is_whole = tuple(region[axis :: x.type.rank]) in ((), (0, 1))
            return x.shape[axis] == self.shape[axis] and is_whole and (not scales or scales[axis] == 1)

        moved = [axis for axis in range(x.type.rank) if not stays(axis)]
        for axis in moved:
            require(x.shape[axis] > 0, f"cannot resize {x.type}")
        return self._resampled(b, x, moved, scales, region)

    def _resampled(self, b: Builder, x: Value, moved: list[int], scales: Sequence[Any], region: Sequence[Any]) -> Value:
        """Along the `moved` axes, with taps that are computed at run time."""
        y, rank = x, x.type.rank
        sources = {axis: self._run_time_source(b, axis, x.shape[axis], scales, region[axis::rank]) for axis in moved}
        for axes in [moved] if self.mode != "cubic" and 0 < len(moved) < 3 else [[axis] for axis in moved]:
            indices, weights = zip(*(self._run_time_taps(b, sources[axis]) for axis in axes))
            y = b(Resample(tuple(axes)), y, *indices, *filter(None, weights))
        if not region:
            return y
        for axis in moved:
            last = Real.of_size(b, x.shape[axis] - 1)
            is_outside = b(Or(), sources[axis].apply(Less(), 0.0).node, last.apply(Less(), sources[axis]).node)
            is_outside = reshape(b, is_outside, [self.shape[axis] if i == axis else 1 for i in range(rank)])
            y = b(Where(), is_outside, self.outside_value, y)
        return y

    def _run_time_source(self, b: Builder, axis: int, size: Index, scales: Sequence[Any], ends: Sequence[Any]) -> Real:
        """As `_source`, in a column."""

        def real(number: float | Value) -> Real:
            return Real(b, number if isinstance(number, Node) else b.constant(np.float32(number)))

        i = Real.column(b, self.shape[axis])
        extent, length = Real.of_size(b, size), Real.of_size(b, self.shape[axis])
        if not ends:
            return self._mapped(i, extent, length, real(scales[axis]) if scales else length / extent)
        start, end = map(real, ends)
        spread = start * (extent - 1) + i * (end - start) * (extent - 1) / (length - 1).clip(1, np.inf)
        middle = (start + end) * (extent - 1) / 2
        return length.apply(Less(), 2.0).apply(Where(), middle, spread)

    def _run_time_taps(self, b: Builder, source: Real) -> tuple[Value, Value | None]:
        """As `_taps`. The kernel clamps the indices."""
        floor = source.apply(Floor())
        part = source - floor
        if self.mode == "nearest":
            last_down = {"floor": 1, "ceil": 0, "round_prefer_floor": 0.5 + _TIE, "round_prefer_ceil": 0.5 - _TIE}
            goes_up = (last_down[self.rounding] - part).apply(Less(), 0.0).apply(Cast("f32"))
            return (floor + goes_up).apply(Cast("i32")).node, None
        taps = np.arange(2.0) if self.mode == "linear" else np.arange(-1.0, 3.0)
        distance = (part - taps).apply(Abs())
        weights = (1.0 - distance).node
        if self.mode == "cubic":
            weights = b(Where(), np.abs(taps - 0.5) < 1, *(piece.node for piece in self._cubics(distance)))
        return (floor + taps).apply(Cast("i32")).node, weights
