"""The strided loop nest that serves every element-wise op, broadcast, copy and transposition."""

import math
from collections.abc import Iterator, Sequence

from tnncc.codegen.code import Function, Loop, Span, total
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.tensor import Tensor, memory_order, merge_axes
from tnncc.codegen.vectors import Vectors, store_offset
from tnncc.ir.expression import Expression

_ENOUGH_ITEMS = 48  # to share out evenly; loops below them stay plain, which is cheaper
_FEW_CHANNELS = 4


def shared_tiles(code: Function, loops: Sequence[Loop]) -> Iterator[list[Span]]:
    """Run `loops`, with as many of the outer ones shared between threads as it takes."""
    outer = next((n for n in range(len(loops)) if math.prod(x.tiles for x in loops[:n]) >= _ENOUGH_ITEMS), len(loops))
    return code.shared(loops[:outer], loops[outer:])


def open_nest(stem: str, y: Tensor, operands: Sequence[Tensor]) -> tuple[Kernel, Tensor, list[Tensor]]:
    """A kernel whose tensors all have one shape, with the fewest axes, in the order of the result's memory."""
    code = Kernel(stem, f"{y.dtype}{list(y.shape)}")
    tensors = [code.takes("y", y, writes=True)]
    tensors += [code.takes(f"x{i}", x.broadcast(y.shape)) for i, x in enumerate(operands)]
    y, *operands = merge_axes([tensor.pick(memory_order(y)) for tensor in tensors])
    return code, y, operands


def loops_over(shape: Sequence[int], steps: dict[int, int] | None = None) -> list[Loop]:
    return [Loop(f"i{axis}", extent, (steps or {}).get(axis, 1)) for axis, extent in enumerate(shape)]


class VectorNest:
    """Computes `expression` of the operands, or with none copies the only one."""

    def __init__(self, v: Vectors, expression: Expression | None, y: Tensor, operands: Sequence[Tensor]) -> None:
        self.v, self.expression = v, expression
        self.code, self.y, self.operands = open_nest("map" if expression else "copy", y, operands)

    def emit(self) -> Kernel:
        inner = len(self.y.shape) - 1
        readable = [axis for axis in range(inner + 1) if all(x.strides[axis] in (0, 1) for x in self.operands)]
        moving = [axis for axis in readable if any(x.strides[axis] for x in self.operands)]
        if self.y.strides[inner] != 1 or (inner not in readable and not moving):
            self._lane_by_lane()
        elif inner in readable:
            self._contiguous()
        elif self.y.shape[inner] == self.y.strides[moving[-1]] <= _FEW_CHANNELS:
            self._interleave(moving[-1])
        else:
            self._transpose(moving[-1])
        return self.code

    def _value(self, spans: Sequence[Span], axis: int, count: int, *shifts: tuple[int, int | str]) -> str:
        """One vector of results along `axis`, from a tile's start moved by (axis, distance) `shifts`."""
        loads = []
        for x in self.operands:
            moves = [(str(distance), x.strides[along]) for along, distance in shifts]
            loads.append(self.v.load(x.dtype, x.at(*x.terms(spans), *moves), count, x.strides[axis]))
        return self.v.apply(self.expression, loads)

    def _store(self, pointer: str, values: Sequence[str], count: int) -> None:
        self.v.store(self.code, self.y.dtype, pointer, values, count, store_offset(self.expression))

    def _contiguous(self) -> None:
        y, v, inner = self.y, self.v, len(self.y.shape) - 1
        is_memcpy = not self.expression and y.itemsize == 1 and self.operands[0].strides[inner] == 1
        for spans in shared_tiles(self.code, loops_over(y.shape, {inner: 4 * v.lanes})):
            target, count = y.at(*y.terms(spans)), spans[inner].count
            if is_memcpy:
                self.code.line(f"memcpy({target}, {self.operands[0].at(*self.operands[0].terms(spans))}, {count})")
            else:
                self._store(target, [self._value(spans, inner, n, (inner, at)) for at, n in v.chunks(count)], count)

    def _interleave(self, along: int) -> None:
        """A few planes become pixels: vectors run `along` the planes, and shuffles weave them together."""
        y, v, inner = self.y, self.v, len(self.y.shape) - 1
        planes = y.shape[inner]
        for spans in shared_tiles(self.code, loops_over(y.shape[:inner], {along: v.lanes})):
            count = spans[along].count
            rows = [
                self.code.let(v.floats, f"plane{k}", self._value(spans, along, count, (inner, k)))
                for k in range(planes)
            ]
            woven = []
            for start, _ in v.chunks(count * planes):
                sources = [divmod(start + lane, planes) for lane in range(v.lanes)]
                value = v("shuffle", *rows[:2], *(pixel + v.lanes * (k == 1) for pixel, k in sources))
                for plane in range(2, planes):
                    picks = (v.lanes + pixel if k == plane else lane for lane, (pixel, k) in enumerate(sources))
                    value = v("shuffle", self.code.let(v.floats, f"woven{start}", value), rows[plane], *picks)
                woven.append(value)
            self._store(y.at(*y.terms(spans)), woven, count * planes)

    def _transpose(self, along: int) -> None:
        """Square blocks are computed along the operands' memory, turned in registers, and stored along y's."""
        code, y, v, inner = self.code, self.y, self.v, len(self.y.shape) - 1
        block = code.array(v.floats, "block", v.lanes)
        for spans in shared_tiles(code, loops_over(y.shape, {along: v.lanes, inner: v.lanes})):
            with code.loop("row", spans[inner].count) as row:
                code.line(f"{block}[{row}] = {self._value(spans, along, spans[along].count, (inner, row))}")
            code.line(f"{self._transpose_function()}({block})")
            with code.loop("row", spans[along].count) as row:
                self._store(y.at(*y.terms(spans), (row, y.strides[along])), [f"{block}[{row}]"], spans[inner].count)

    def _transpose_function(self) -> str:
        code, v, half = (
            Function(summary="Each round zips the first half of the rows with the second."),
            self.v,
            self.v.lanes // 2,
        )
        code.parameter(f"{v.floats}*", "block")
        rows = [code.let(v.floats, f"a{i}", f"block[{i}]") for i in range(v.lanes)]
        for turn in range(half.bit_length()):
            zipped = []
            for i in range(v.lanes):
                picks = (i % 2 * half + lane // 2 + lane % 2 * v.lanes for lane in range(v.lanes))
                value = v("shuffle", rows[i // 2], rows[half + i // 2], *picks)
                zipped.append(code.let(v.floats, f"{'ba'[turn % 2]}{i}", value))
            rows = zipped
        for i, row in enumerate(rows):
            code.line(f"block[{i}] = {row}")
        return v.functions.define("transpose", code)

    def _lane_by_lane(self) -> None:
        """Any strides: what is not contiguous passes through a buffer of one vector."""
        code, y, v = self.code, self.y, self.v
        axis = max(range(len(y.shape)), key=lambda axis: (min(y.shape[axis], v.lanes), axis))
        for spans in shared_tiles(code, loops_over(y.shape, {axis: v.lanes})):
            count, loads = spans[axis].count, []
            for x in self.operands:
                pointer, stride = x.at(*x.terms(spans)), x.strides[axis]
                if stride not in (0, 1):
                    staged = code.array(x.ctype, f"{x.pointer}_lanes", v.lanes)
                    with code.loop("k", count) as k:
                        code.line(f"{staged}[{k}] = ({pointer})[{total((k, stride))}]")
                    pointer, stride = staged, 1
                loads.append(v.load(x.dtype, pointer, count, stride))
            value, target = v.apply(self.expression, loads), y.at(*y.terms(spans))
            if y.strides[axis] == 1:
                self._store(target, [value], count)
                continue
            self._store(staged := code.array(y.ctype, "y_lanes", v.lanes), [value], v.lanes)
            with code.loop("k", count) as k:
                code.line(f"({target})[{total((k, y.strides[axis]))}] = {staged}[{k}]")


def is_scattered(y: Tensor, x: Tensor) -> bool:
    """Whether a copy has no axis that both sides could vectorise, and so is best done by scalar code."""
    return not all(1 in (stride for stride, n in zip(t.strides, t.shape) if n > 1) for t in (y, x)) and any(x.strides)
