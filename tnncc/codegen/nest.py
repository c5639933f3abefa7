"""The strided loop nest that serves every element-wise op, broadcast, copy and transposition."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tnncc.codegen.code import Function, Loop, Span
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.shuffles import gather, is_run, scatter, shuffle_count
from tnncc.codegen.tensor import Tensor, memory_order, merge_axes
from tnncc.codegen.vectors import Vectors, store_offset
from tnncc.ir.expression import Expression

_ENOUGH_ITEMS = 48  # to share out evenly; loops below them stay plain, which is cheaper
_TILE_VECTORS = 8  # the most in an unrolled tile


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


def tile_offsets(tensor: Tensor, counts: Sequence[int]) -> list[int]:
    """The offset of each element of a tile from its first, with the last axis running fastest."""
    return (np.indices(counts).reshape(len(counts), -1).T @ tensor.strides).tolist()


class VectorNest:
    """Computes `expression` of the operands, or with none copies the only one."""

    def __init__(self, v: Vectors, expression: Expression | None, y: Tensor, operands: Sequence[Tensor]) -> None:
        self.v, self.expression = v, expression
        self.code, self.y, self.operands = open_nest("map" if expression else "copy", y, operands)

    def emit(self) -> Kernel:
        """Takes the way that needs the fewest instructions for each vector of results."""
        y, inner, lanes = self.y, len(self.y.shape) - 1, self.v.lanes
        readable = [axis for axis in range(inner + 1) if all(x.strides[axis] in (0, 1) for x in self.operands)]
        moving = [axis for axis in readable if any(x.strides[axis] for x in self.operands)]
        work = len(self.operands) + 1 + 2 * (self.expression.size if self.expression else 0)
        steps = self._tile()
        woven = work / self._fill(math.prod(steps)) + self._shuffles(steps) * lanes / math.prod(steps)
        rows = self._fill(y.shape[inner]) if y.strides[inner] == 1 else 1e-9
        if inner in readable and work / rows <= woven * 1.1:
            self._contiguous()
        elif (
            moving
            and inner not in readable
            and (work + lanes.bit_length() / rows) / self._fill(y.shape[moving[-1]]) < woven
        ):
            self._transpose(moving[-1])
        else:
            self._weave(steps)
        return self.code

    def _fill(self, count: int) -> float:
        """The share of lanes that a run of elements uses."""
        return count / (count + -count % self.v.lanes)

    def _tile(self) -> list[int]:
        """Short inner axes are taken whole, with as much of the next one as fills the vectors best."""
        shape, most = self.y.shape, _TILE_VECTORS * self.v.lanes
        steps = [1] * len(shape)
        for axis in reversed(range(len(shape))):
            size = math.prod(steps)
            if size * shape[axis] > 2 * self.v.lanes:
                steps[axis] = max(range(1, min(shape[axis], most // size) + 1), key=lambda n: self._fill(n * size))
                break
            steps[axis] = shape[axis]
        for outer in range(axis):  # an axis whose elements lie between those of the tile shares its loads
            if any(x.strides[outer] == 1 for x in self.operands) and math.prod(steps) * shape[outer] <= most:
                steps[outer] = shape[outer]
        return steps

    def _vectors(self, tensor: Tensor, counts: Sequence[int]) -> list[list[int]]:
        offsets = tile_offsets(tensor, counts)
        return [offsets[start : start + count] for start, count in self.v.chunks(len(offsets))]

    def _shuffles(self, steps: Sequence[int]) -> int:
        """The instructions with which a tile's elements are moved between memory and their lanes."""
        gaps = sum(
            2 * (1 + int((np.diff(part) != 1).sum())) for part in self._vectors(self.y, steps) if not is_run(part)
        )
        return gaps + sum(shuffle_count(self._vectors(x, steps), self.v.lanes) for x in self.operands)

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

    def _weave(self, steps: Sequence[int]) -> None:
        """Any strides: a small tile is unrolled, and shuffles bring each of its elements to its lane."""
        code, v = self.code, self.v
        for spans in shared_tiles(code, loops_over(self.y.shape, dict(enumerate(steps)))):
            counts, loads = [span.count for span in spans], []
            for x in self.operands:
                tile = replace(x, pointer=code.let(f"const {x.ctype}*", f"{x.pointer}_tile", x.at(*x.terms(spans))))
                loads.append(gather(code, v, tile, x.pointer, self._vectors(x, counts)))
            y = replace(self.y, pointer=code.let(f"{self.y.ctype}*", "y_tile", self.y.at(*self.y.terms(spans))))
            values = [v.apply(self.expression, operands) for operands in zip(*loads)]
            scatter(code, v, y, values, tile_offsets(y, counts), store_offset(self.expression))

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
        v, half = self.v, self.v.lanes // 2
        code = Function(summary="Each round zips the first half of the rows with the second.")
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


def is_scattered(y: Tensor, x: Tensor) -> bool:
    """Whether a copy writes no two elements side by side, and so is best done by scalar code."""
    return 1 not in (stride for stride, extent in zip(y.strides, y.shape) if extent > 1) and any(x.strides)
