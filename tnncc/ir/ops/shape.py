"""Ops that move data, and helpers that spell the usual moves with them."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import Index, ceil_div, equal, is_symbolic, least, maximum, minimum, most
from tnncc.ir.needs import Need, Needs
from tnncc.ir.op import Assembly, Movement, View, require_axes
from tnncc.ir.sizes import agreed, generous, require, require_same
from tnncc.ir.strides import broadcast_strides
from tnncc.ir.types import DTYPES, NO_PADS, Array, Layout, Pads, Pair, Quant, Shape, TensorType


class Reshape(View, name="reshape"):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        require(equal(math.prod(self.shape), x.size), f"cannot reshape {x} to {list(self.shape)}")
        for extent in filter(is_symbolic, self.shape):
            require(extent >= 0, f"cannot reshape {x} to {list(self.shape)}")
        whole = {old[0]: new[0] for old, new in self.runs(x.shape) if len(old) == len(new) == 1}
        return x.moved(self.shape, whole)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def runs(self, shape: Shape) -> list[tuple[list[int], list[int]]]:
        """The shortest runs of old and new axes that hold the same elements. Axes of length 1 are left out."""
        old, new = ([axis for axis, extent in enumerate(sizes) if extent != 1] for sizes in (shape, self.shape))
        runs = []
        while old and new and 0 not in (*shape, *self.shape):
            source, target = [old.pop(0)], [new.pop(0)]
            while gap := math.prod(shape[i] for i in source) - math.prod(self.shape[i] for i in target):
                if not (old or new):  # they are equal by a condition
                    break
                takes_new = not old or (new and generous(gap) > 0)
                (target if takes_new else source).append((new if takes_new else old).pop(0))
            runs.append((source, target))
        return runs

    def before(self, source: Shape, other: Shape) -> Shape | None:
        """A shape that broadcasts against `source` as `other` does against the result, if there is one."""
        shape = [1] * len(source)
        for old, new in self.runs(source):
            if all(other[axis] == self.shape[axis] for axis in new):
                shape[old[0] : old[-1] + 1] = source[old[0] : old[-1] + 1]
            elif any(other[axis] != 1 for axis in new):
                return None
        return tuple(shape)

    def view(self, shape: Shape, layout: Layout) -> Layout | None:
        strides = [0] * len(self.shape)
        for source, target in self.runs(shape):
            if any(layout.strides[i] != layout.strides[j] * shape[j] for i, j in zip(source, source[1:])):  # noqa: RUF007
                return None
            step = layout.strides[source[-1]]
            for axis in reversed(target):
                strides[axis] = step
                step *= self.shape[axis]
        return Layout(layout.buffer, tuple(strides), layout.offset)

    def source(self, shape: Shape, layout: Layout) -> Layout | None:
        return Reshape(shape).view(self.shape, layout)


class Transpose(View, name="transpose"):
    order: Shape

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no order of the axes of {x}")
        return x.moved([x.shape[axis] for axis in self.order], {old: new for new, old in enumerate(self.order)})

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order)

    def view(self, shape: Shape, layout: Layout) -> Layout:
        return Layout(layout.buffer, tuple(layout.strides[axis] for axis in self.order), layout.offset)

    @property
    def inverse(self) -> "Transpose":
        return Transpose(tuple(np.argsort(self.order)))


class Slice(View, name="slice"):
    """Along every axis, `size` elements from `start`, `step` apart."""

    start: Shape
    size: Shape
    step: Shape

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.start) == len(self.size) == len(self.step) == x.rank, f"the slice does not fit {x}")
        for start, size, step, extent in zip(self.start, self.size, self.step, x.shape):
            problem, last = (
                f"{size!r} elements from {start!r} in steps of {step} do not fit {x}",
                start + (size - 1) * step,
            )
            require(step and not is_symbolic(step) and size >= 0, problem)
            if size != 0:
                require((start if step > 0 else last) >= 0, problem)
                require((last if step > 0 else start) < extent, problem)
        if (quant := x.quant) and x.is_quantized and not quant.per_tensor:
            scale, zero = (values[self._indices(quant.axis)] for values in quant.spread(x.shape[quant.axis]))
            return TensorType(self.size, x.dtype, Quant.of(scale, zero, quant.dtype, quant.axis))
        return x.moved(self.size)

    def _indices(self, axis: int) -> slice:
        stop = self.start[axis] + self.size[axis] * self.step[axis]
        return slice(self.start[axis], stop if stop >= 0 else None, self.step[axis]) if self.size[axis] else slice(0)

    def reference(self, x: Array) -> Array:
        return x[tuple(map(self._indices, range(x.ndim)))]

    def keeps_halo(self, shape: Shape) -> bool:
        """Whether it takes whole images, as a split of the channels does."""
        return len(shape) == 4 and self.size[2:] == shape[2:] and self.step[2:] == (1, 1)

    def view(self, shape: Shape, layout: Layout) -> Layout:
        strides = tuple(stride * step for stride, step in zip(layout.strides, self.step))
        offset = layout.offset + sum(stride * start for stride, start in zip(layout.strides, self.start))
        return Layout(layout.buffer, strides, offset, layout.halo if self.keeps_halo(shape) else NO_PADS)

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need(like_result=True)])


class Broadcast(View, name="broadcast"):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        problem = f"cannot broadcast {x} to {list(self.shape)}"
        require(x.rank <= len(self.shape), problem)
        for own, wanted in itertools.zip_longest(x.shape[::-1], self.shape[::-1], fillvalue=1):
            require(own == 1 or equal(own, wanted), problem)
            require(not is_symbolic(wanted) or wanted >= 0, problem)
        return x.moved(self.shape)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def view(self, shape: Shape, layout: Layout) -> Layout:
        return Layout(layout.buffer, broadcast_strides(shape, layout.strides, len(self.shape)), layout.offset)


class Copy(Movement, name="copy"):
    """The same value in memory of its own. `order`, if given, lists its axes from outermost to innermost."""

    order: Shape | None = None

    def infer(self, x: TensorType) -> TensorType:
        require(self.order is None or sorted(self.order) == list(range(x.rank)), f"the order does not fit {x}")
        return x.bare

    def reference(self, x: Array) -> Array:
        return x

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need()], Need(order=self.order))


class Concat(Assembly, name="concat"):
    """Quantized operands keep their bytes, so along their channel axis the result lists all their scales."""

    axis: int = 1

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        require_axes([self.axis], first)
        operands = [first.bare, *(x.bare for x in rest)]
        shape: Any = first.shape
        for x in operands[1:]:
            shape = [a + b if axis == self.axis else agreed(a, b) for axis, (a, b) in enumerate(zip(shape, x.shape))]
            alike = (x.rank, x.dtype, x.is_quantized) == (first.rank, first.dtype, first.is_quantized)
            require(alike and None not in shape, f"cannot join {first} and {x} along axis {self.axis}")
        return TensorType(tuple(shape), first.dtype, self._quant(operands))

    def _quant(self, operands: Sequence[TensorType]) -> Quant | None:
        quants = [x.quant for x in operands if x.quant]
        if not quants or (len(set(quants)) == 1 and (quants[0].per_tensor or quants[0].axis != self.axis)):
            return quants[0] if quants else None
        joinable = self.axis == 1 and all(quant.axis == 1 for quant in quants)
        require(joinable, f"operands with different scales cannot be joined along axis {self.axis}")
        scales, zeros = zip(*(quant.spread(x.shape[1]) for quant, x in zip(quants, operands)))
        return Quant.of(np.concatenate(scales), np.concatenate(zeros), quants[0].dtype)

    def reference(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    def parts(self, operands: Sequence[TensorType], result: Layout) -> list[Layout]:
        starts = itertools.accumulate((x.shape[self.axis] for x in operands[:-1]), initial=0)
        halo = result.halo if self.axis < 2 else NO_PADS
        return [result.replace(offset=result.offset + start * result.strides[self.axis], halo=halo) for start in starts]

    @property
    def shares_halo(self) -> bool:
        return self.axis == 1


class Interleave(Assembly, name="interleave"):
    """Weaves images together: operand `i * stride[1] + j` becomes `result[:, :, i::stride[0], j::stride[1]]`."""

    stride: Pair

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        operands, (rows, columns) = [first, *rest], self.stride
        fits = min(self.stride) > 0 and len(operands) == rows * columns and all(x.rank == 4 for x in operands)
        require(fits, f"{len(operands)} operands do not fit a stride of {list(self.stride)}")
        height, width = sum(x.shape[2] for x in operands[::columns]), sum(x.shape[3] for x in operands[:columns])
        for (i, j), x in zip(np.ndindex(self.stride), operands):
            shape = (*first.shape[:2], ceil_div(height - i, rows), ceil_div(width - j, columns))
            is_plain = x.dtype == first.dtype and not x.is_quantized
            require_same(
                x.shape if is_plain else (), shape, f"{x} is not phase {i}, {j} of a {height!r}x{width!r} image"
            )
        return TensorType((*first.shape[:2], height, width), first.dtype)

    def reference(self, *operands: Array) -> Array:
        result = np.empty(self.infer(*map(TensorType.of, operands)).shape, operands[0].dtype)
        for (i, j), x in zip(np.ndindex(self.stride), operands):
            result[:, :, i :: self.stride[0], j :: self.stride[1]] = x
        return result

    def parts(self, operands: Sequence[TensorType], result: Layout) -> list[Layout]:
        batch, channel, row, column = result.strides
        strides = (batch, channel, row * self.stride[0], column * self.stride[1])
        return [
            Layout(result.buffer, strides, result.offset + i * row + j * column) for i, j in np.ndindex(self.stride)
        ]


class Gather(Movement, name="gather"):
    """numpy's `take`. Negative indices count from the end, and those out of range are clamped.

    From an axis that turns out to be empty, it takes zeros.
    """

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_axes([self.axis], x)
        require(indices.dtype in ("i32", "i64"), f"cannot index {x} with {indices}")
        shape = x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :]
        return x.moved(shape, {axis: axis for axis in range(self.axis)})

    def reference(self, x: Array, indices: Array) -> Array:
        if not x.shape[self.axis]:
            x = np.zeros(_with(x.shape, self.axis, 1), x.dtype)
        return np.take(x, clamp_indices(indices, x.shape[self.axis]), self.axis)


class Pad(Movement, name="pad"):
    before: Shape
    after: Shape
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"
    value: float = 0.0

    def infer(self, x: TensorType) -> TensorType:
        problem = f"padding {list(self.before)} and {list(self.after)} does not fit {x}"
        require(len(self.before) == len(self.after) == x.rank and not x.is_quantized, problem)
        for width in self.before + self.after:
            require(width >= 0, problem)
        for extent, before, after in zip(x.shape, self.before, self.after):
            require(self.mode == "constant" or (before, after) == (0, 0) or extent > 0, problem)
        return TensorType(tuple(map(sum, zip(self.before, x.shape, self.after))), x.dtype)

    def reference(self, x: Array) -> Array:
        widths = list(zip(self.before, self.after))
        if not x.ndim:
            return x
        if self.mode == "constant":
            return np.pad(x, widths, constant_values=np.array(self.value).astype(x.dtype))
        return np.pad(x, widths, self.mode)

    def expand(self, b: Builder, x: Value) -> Value:
        if self.mode == "constant":
            return pad_with(
                b, x, self.before, self.after, b.constant(np.array(self.value).astype(DTYPES[x.type.dtype]))
            )
        for axis, widths in enumerate(zip(self.before, self.after)):
            if any(widths) and is_symbolic(x.shape[axis], *widths):
                x = self._with_borders(b, x, axis, *widths)
            elif any(widths):
                x = b(Gather(axis), x, np.pad(np.arange(x.shape[axis]), widths, self.mode))
        return x

    def _with_borders(self, b: Builder, x: Value, axis: int, before: Index, after: Index) -> Value:
        """Each border is a slice, so but for an edge's it cannot be longer than the axis."""
        extent = x.shape[axis]
        ends = {
            "reflect": (Steps(before, before, -1), Steps(extent - 2, after, -1)),
            "wrap": (Steps(extent - before, before), Steps(0, after)),
            "edge": (Steps(0, 1), Steps(extent - 1, 1)),
        }[self.mode]
        first, last = (
            [b(Broadcast(_with(x.shape, axis, width)), take(b, x, {axis: steps}))] if width else []
            for width, steps in zip((before, after), ends)
        )
        return concat(b, [*first, x, *last], axis)


class Steps(NamedTuple):
    """A `range` whose start and size may be symbolic."""

    start: Index
    size: Index
    step: int = 1

    @classmethod
    def of(cls, indices: "range | Steps") -> "Steps":
        start, size, step = (indices.start, len(indices), indices.step) if isinstance(indices, range) else indices
        return cls(start, size, step if most(size) > 1 else 1)


def between(start: Index, stop: Index, step: int = 1) -> Steps:
    return Steps(start, maximum(ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0), step)


def sliced(extent: Index, start: Index, stop: Index, step: int) -> Steps:
    """What a slice takes of an axis. Negative places count from its end, and those outside it are clamped."""
    start, stop = (place + extent if place < 0 else place for place in (start, stop))
    # The span is the least of the distances from a lower limit to an upper one. Where the places are constants, bounds
    # decide among them, so that `extent` appears once, and a slice of a slice does not double in length.
    if step > 0:
        first = minimum(maximum(start, 0), extent)
        spans = [stop - start, stop, extent - start, extent]
    else:
        first = minimum(maximum(start, 0), extent - 1)
        spans = [maximum(start, 0) - stop, maximum(start, 0) + 1, extent - 1 - stop, extent]
    return Steps(first, maximum(ceil_div(functools.reduce(minimum, spans), abs(step)), 0), step)


def _with(shape: Sequence[int], axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def clamp_indices(indices: Array, extent: int) -> Array:
    """As the kernels' `clamp_index`: negative ones count from the end, and those out of range are clamped."""
    return np.where(indices < 0, indices + extent, indices).clip(0, extent - 1)


def positive_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} in a tensor of rank {rank}")
    return int(axis) % rank


def reshape(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    """Reshape, where one extent may be -1."""
    shape = [extent if is_symbolic(extent) else int(extent) for extent in shape]
    if shape.count(-1) == 1 and most(known := -math.prod(shape)) > 0:
        rest = x.type.size // known
        shape[shape.index(-1)] = rest if is_symbolic(x.type.size, known) or rest * known == x.type.size else -1
    return x if tuple(shape) == x.shape else b(Reshape(tuple(shape)), x)


def per_channel(b: Builder, values: Value, rank: int) -> Value:
    """A vector, shaped to broadcast along axis 1."""
    return reshape(b, values, [-1] + [1] * (rank - 2))


def squeeze(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    axes = [positive_axis(axis, x.type.rank) for axis in axes]
    require_same([x.shape[axis] for axis in axes], [1] * len(axes), f"cannot squeeze axes {axes} of {x.type}")
    return reshape(b, x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


def unsqueeze(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for axis in sorted(positive_axis(axis, x.type.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(b, x, shape)


def flatten(b: Builder, x: Value, axis: int) -> Value:
    require(abs(axis) <= x.type.rank, f"there is no axis {axis} in {x.type}")
    return reshape(b, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def take(b: Builder, x: Value, ranges: Mapping[int, range | Steps]) -> Value:
    """Slice some axes."""
    whole = [Steps.of(ranges.get(axis, Steps(0, extent))) for axis, extent in enumerate(x.shape)]
    if whole == [Steps(0, extent) for extent in x.shape]:
        return x
    return b(Slice(*zip(*whole)), x)


def pick(b: Builder, x: Value, index: int, axis: int = 0) -> Value:
    """One slice, without its axis."""
    return squeeze(b, take(b, x, {axis: Steps(index, 1)}), [axis])


def stack(b: Builder, operands: Sequence[Value], axis: int = 0) -> Value:
    return concat(b, [unsqueeze(b, x, [axis]) for x in operands], axis)


def split(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    fits = min(map(most, sizes)) >= 0 and equal(sum(sizes), x.shape[axis])
    require(fits, f"parts of {list(sizes)} do not add up to axis {axis} of {x.type}")
    stops = itertools.accumulate(sizes)
    return [take(b, x, {axis: Steps(stop - size, size)}) for size, stop in zip(sizes, stops)]


def concat(b: Builder, operands: Sequence[Value], axis: int) -> Value:
    operands = [x for x in operands if x.type.size] or operands
    return operands[0] if len(operands) == 1 else b(Concat(positive_axis(axis, operands[0].type.rank)), *operands)


def pad_with(b: Builder, x: Value, before: Sequence[int], after: Sequence[int], fill: Value) -> Value:
    """Padding as concats, so that `x` can be computed in place. The scalar `fill` need not be a constant."""
    for axis in reversed(range(x.type.rank)):
        widths = (before[axis], after[axis])
        first, last = ([b(Broadcast(_with(x.shape, axis, width)), fill)] if width else [] for width in widths)
        x = concat(b, [*first, x, *last], axis)
    return x


def crop_negative_pads(b: Builder, x: Value, pads: Sequence[int]) -> tuple[Value, Pads]:
    """An image with its negative padding cut off, and the padding that remains."""
    top, left, bottom, right = (maximum(pad, 0) for pad in pads)
    cut = [i for i in range(2) if min(map(least, pads[i::2])) < 0]
    kept = {2 + i: between(maximum(-pads[i], 0), x.shape[2 + i] + minimum(pads[2 + i], 0)) for i in cut}
    return take(b, x, kept), (top, left, bottom, right)


def tile(b: Builder, x: Value, repeats: Sequence[int]) -> Value:
    rank = max(x.type.rank, len(repeats))
    x = reshape(b, x, (1,) * (rank - x.type.rank) + x.shape)
    for axis, count in enumerate([1] * (rank - len(repeats)) + list(repeats)):
        if count != 1:
            spread = unsqueeze(b, x, [axis])
            spread = b(Broadcast(_with(spread.shape, axis, count)), spread)
            x = reshape(b, spread, _with(x.shape, axis, count * x.shape[axis]))
    return x


def _regroup(b: Builder, x: Value, split: Sequence[int], order: Shape, joined: Sequence[int]) -> Value:
    return reshape(b, b(Transpose(order), reshape(b, x, split)), joined)


def shuffle_channels(b: Builder, x: Value, groups: int) -> Value:
    require(x.type.rank >= 2 and groups > 0, f"cannot shuffle {x.type} in {groups} groups")
    order = (0, 2, 1, *range(3, x.type.rank + 1))
    return _regroup(b, x, (x.shape[0], groups, -1, *x.shape[2:]), order, x.shape)


def depth_to_space(b: Builder, x: Value, block: int, channels_first: bool) -> Value:
    """`channels_first` is ONNX's CRD mode and PyTorch's pixel shuffle; otherwise it is DCR."""
    require(x.type.rank == 4 and block > 0, f"cannot spread {x.type} in blocks of {block}")
    n, _, h, w = x.shape
    if channels_first:
        return _regroup(b, x, (n, -1, block, block, h, w), (0, 1, 4, 2, 5, 3), (n, -1, h * block, w * block))
    return _regroup(b, x, (n, block, block, -1, h, w), (0, 3, 4, 1, 5, 2), (n, -1, h * block, w * block))


def space_to_depth(b: Builder, x: Value, block: int, channels_first: bool) -> Value:
    require(x.type.rank == 4 and block > 0, f"cannot gather {x.type} in blocks of {block}")
    n, c, h, w = x.shape
    order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
    return _regroup(b, x, (n, c, h // block, block, w // block, block), order, (n, -1, h // block, w // block))
