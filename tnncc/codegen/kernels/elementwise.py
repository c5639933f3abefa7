"""The strided loop nest that serves every element-wise op, broadcast, copy and transposition."""

import itertools
import math
from collections.abc import Sequence

from tnncc.codegen.emit.formulas import apply, computing_in, store_offset
from tnncc.codegen.emit.loops import aligned, loops_over, shared_tiles, tile_offsets
from tnncc.codegen.emit.shuffles import gather, is_run, scatter, shuffle_count, transpose_function
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.kernels import indexing
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir import ops
from tnncc.ir.expression import Apply, Argument, Expression
from tnncc.ir.index import Index, is_symbolic
from tnncc.ir.sizes import generous
from tnncc.ir.types import FLOATS, QUANTIZED
from tnncc.schedules.problem import leaves_cache

_BLOCKS_AHEAD = 4
_TILE_VECTORS = 8  # the most in an unrolled tile


@generates(ops.Map)
def fused(code: Kernel, op: ops.Map, y: MemRef, *xs: MemRef) -> None:
    _VectorNest(code, op.body, y, xs).emit()


@generates(ops.Elementwise)
def elementwise(code: Kernel, op: ops.Elementwise, y: MemRef, *xs: MemRef) -> None:
    if op.vectorises([x.type for x in xs]):
        _VectorNest(code, Apply(op, tuple(map(Argument, range(len(xs))))), y, xs).emit()
    else:
        indexing.elementwise(code, op, y, xs)


@generates(ops.Copy)
def copy(code: Kernel, op: ops.Copy, y: MemRef, x: MemRef) -> None:
    """Scalar code is best for one that writes no two elements side by side."""
    is_scattered = 1 not in (stride for stride, extent in zip(y.strides, y.shape) if extent != 1) and any(x.strides)
    if not is_scattered and (
        y.dtype in (*QUANTIZED, "bool") or (y.dtype in FLOATS and code.core.isa.multiplies(y.dtype))
    ):
        _VectorNest(code, None, y, [x]).emit()
    else:
        indexing.elementwise(code, op, y, [x])


class _VectorNest:
    """Computes `expression` of the operands, or with none copies the only one."""

    def __init__(self, code: Kernel, expression: Expression | None, y: MemRef, operands: Sequence[MemRef]) -> None:
        self.code = code
        self.expression = expression
        self.v = computing_in(code, expression, (x.dtype for x in (y, *operands)))
        self.y, *self.operands = aligned(y, operands)

    def emit(self) -> None:
        """Takes the way that needs the fewest instructions for each vector of results."""
        y, inner, lanes = self.y, len(self.y.shape) - 1, self.v.lanes
        readable = [axis for axis in range(inner + 1) if all(x.strides[axis] in (0, 1) for x in self.operands)]
        moving = [axis for axis in readable if any(x.strides[axis] for x in self.operands)]
        work = len(self.operands) + 1 + 2 * (self.expression.size if self.expression else 0)
        steps = self._tile()
        shuffled = work / self._fill(math.prod(steps)) + self._shuffles(steps) * lanes / math.prod(steps)
        rows = self._fill(y.shape[inner]) if y.strides[inner] == 1 else 1e-9
        if inner in readable and work / rows <= shuffled * 1.1:
            self._contiguous()
        elif (
            moving
            and inner not in readable
            and (work + lanes.bit_length() / rows) / self._fill(y.shape[moving[-1]]) < shuffled
        ):
            self._transpose(moving[-1])
        else:
            self._interleave(steps)

    def _fill(self, count: int) -> float:
        """The share of lanes that a run of elements uses."""
        count = max(generous(count), 1)
        return count / (count + -count % self.v.lanes)

    def _tile(self) -> list[int]:
        """Short inner axes are taken whole, with as much of the next one as fills the vectors best."""
        shape, most = [self._room(extent) for extent in self.y.shape], _TILE_VECTORS * self.v.lanes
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

    def _room(self, extent: Index) -> int:
        """An axis of symbolic size counts as a long one."""
        return _TILE_VECTORS * self.v.lanes + 1 if is_symbolic(extent) else extent

    def _vectors(self, tensor: MemRef, counts: Sequence[int]) -> list[list[int]]:
        offsets = tile_offsets(tensor, counts)
        return [offsets[start : start + count] for start, count in self.v.chunks(len(offsets))]

    def _shuffles(self, steps: Sequence[int]) -> int:
        """The instructions with which a tile's elements are moved between memory and their lanes."""
        broken = [part for part in self._vectors(self.y, steps) if not is_run(part)]
        gaps = sum(2 * (1 + sum(b - a != 1 for a, b in itertools.pairwise(part))) for part in broken)
        return gaps + sum(shuffle_count(self._vectors(x, steps), self.v.lanes) for x in self.operands)

    def _value(self, spans: Sequence[Span], axis: int, count: int, along: int, distance: Index) -> str:
        """One vector of results along `axis`, from a tile's start moved by `distance` along an axis."""
        loads = [self.v.load(x.at(*spans) + distance * x.strides[along], count, x.strides[axis]) for x in self.operands]
        return apply(self.v, self.expression, loads)

    def _store(self, pointer: Pointer, values: Sequence[str], count: int) -> None:
        self.v.store(pointer, values, count, store_offset(self.expression))

    def _contiguous(self) -> None:
        y, v, inner = self.y, self.v, len(self.y.shape) - 1
        is_memcpy = not self.expression and y.itemsize == 1 and self.operands[0].strides[inner] == 1
        for spans in shared_tiles(self.code, loops_over(y.shape, {inner: 4 * v.lanes})):
            target, count = y.at(*spans), spans[inner].size
            if is_memcpy:
                self.code.line(f"memcpy({target}, {self.operands[0].at(*spans)}, {count})")
            else:
                self._store(target, [self._value(spans, inner, n, inner, at) for at, n in v.chunks(count)], count)

    def _interleave(self, steps: Sequence[int]) -> None:
        """Any strides: a small tile is unrolled, and shuffles bring each of its elements to its lane."""
        code, v = self.code, self.v
        for spans in shared_tiles(code, loops_over(self.y.shape, dict(enumerate(steps)))):
            counts = [span.size for span in spans]
            tiles = ((code.pointer(f"{x.pointer.base}_tile", x.at(*spans)), x) for x in self.operands)
            loads = [gather(v, tile, self._vectors(x, counts)) for tile, x in tiles]
            values = [apply(v, self.expression, operands) for operands in zip(*loads)]
            target = code.pointer("y_tile", self.y.at(*spans))
            scatter(v, target, values, tile_offsets(self.y, counts), store_offset(self.expression))

    def _transpose(self, along: int) -> None:
        """Square blocks are computed along the operands' memory, transposed in registers, and stored along y's."""
        code, y, v, inner = self.code, self.y, self.v, len(self.y.shape) - 1
        block = code.array(v.ctype, "block", v.lanes)
        for spans in shared_tiles(code, loops_over(y.shape, {along: v.lanes, inner: v.lanes})):
            with code.loop("row", spans[inner].size) as row:
                code.line(f"{block}[{row}] = {self._value(spans, along, spans[along].size, inner, row)}")
            code.line(code.call(transpose_function(v), block))
            with code.loop("row", spans[along].size) as row:
                target = y.at(*spans) + row * y.strides[along]
                if leaves_cache(code.core, y.type.nbytes):  # the hardware does not follow so many streams of stores
                    code.line(f"prefetch({target + _BLOCKS_AHEAD * v.lanes})")
                self._store(target, [f"{block}[{row}]"], spans[inner].size)
