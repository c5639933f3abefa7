"""Sums, extremes and products along axes. One thread makes each result, so none depends on how many there are."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc.codegen.emit.formulas import apply
from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.loops import loops_over, shared_tiles, tile_offsets
from tnncc.codegen.emit.shuffles import across_lanes, gather, scatter
from tnncc.codegen.emit.tensors import C_TYPES, MemRef, Span, merge_axes
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.index import ceil_div, most
from tnncc.ir.ops.elementwise import broadcast_shape
from tnncc.ir.ops.reduce import Reduce
from tnncc.ir.sizes import generous
from tnncc.ir.strides import memory_order
from tnncc.ir.types import DTYPES, FLOATS

_VECTORS = 4  # accumulated side by side, to hide their latency

# The vector primitive, the scalar spelling and the identity.
_KINDS = {
    "sum": ("add", "{0} + {1}", 0.0),
    "prod": ("mul", "{0} * {1}", 1.0),
    "max": ("max", "max({0}, {1})", -math.inf),
    "min": ("min", "min({0}, {1})", math.inf),
}


@generates(Reduce)
def reduce(code: Kernel, op: Reduce, y: MemRef, *xs: MemRef) -> None:
    code.summary += f", the {op.kind} along {list(op.axes)}"
    _Reduction(code, op, y, xs).emit()


class _Reduction:
    """Each operand is seen twice: along the axes that are kept, and along those that are reduced."""

    def __init__(self, code: Kernel, op: Reduce, y: MemRef, operands: Sequence[MemRef]) -> None:
        self.code = code
        self.op = op
        self.v = Vectors(code, "f32")
        # The largest operand, whose order in memory the loops follow.
        self.main = max(range(len(operands)), key=lambda i: generous(math.prod(operands[i].shape)))
        shape = broadcast_shape(*(x.type for x in operands))
        operands = [x.broadcast(shape) for x in operands]
        order = memory_order(operands[self.main].strides)
        kept, reduced = ([axis for axis in order if (axis in op.axes) == wanted] for wanted in (False, True))
        self.y, *self.kept = merge_axes([x.pick(kept) for x in (y, *operands)])
        self.reduced = merge_axes([x.pick(reduced) for x in operands])
        self.primitive, self.scalar, self.identity = _KINDS[op.kind]

    def emit(self) -> None:
        line = self.reduced[self.main]
        short = generous(line.shape[-1]) < self.v.lanes * 3 // 4 or line.strides[-1] != 1
        if self.y.dtype not in FLOATS:
            self._integers()
        elif short and self.y.shape[-1] != 1:
            self._across_results()
        else:
            self._within_each_result()

    def _start(self, vectors: int) -> list[str]:
        return self.v.start("acc", vectors, self.v.constant(self.identity))

    def _add(self, acc: str, value: str) -> None:
        self.v.update(acc, self.primitive, value)

    def _terms(self, spans: Sequence[Span], inner: Sequence[Span], vectors: Sequence[list[list[int]]]) -> list[str]:
        """Vectors of terms, given for each operand the offsets of their lanes from the start of a tile."""
        loads = []
        for kept, reduced, offsets in zip(self.kept, self.reduced, vectors):
            tile = self.code.pointer(f"{kept.pointer.base}_tile", reduced.moved_to(kept.at(*spans)).at(*inner))
            loads.append(gather(self.v, tile, offsets))
        return [apply(self.v, self.op.term, operands) for operands in zip(*loads)]

    def _reduced_loops(self, step: int) -> list[Loop]:
        *lines, length = self.reduced[0].shape
        return [*(Loop(f"k{i}", extent) for i, extent in enumerate(lines)), Loop("k", length, step)]

    def _across_results(self) -> None:
        """Each lane makes one result."""
        code, v, y = self.code, self.v, self.y
        length = max(generous(self.reduced[0].shape[-1]), 1)
        contiguous = self.kept[self.main].strides[-1] == 1
        width = min(_VECTORS, ceil_div(most(y.shape[-1]), v.lanes)) if contiguous else 1
        # Terms that share their loads are taken together.
        step = length if not contiguous and length < v.lanes else min(_VECTORS // width, length)
        for spans in shared_tiles(code, loops_over(y.shape, {len(y.shape) - 1: width * v.lanes})):
            chunks = [range(start, start + n) for start, n in v.chunks(spans[-1].size)]
            sums = self._start(len(chunks) * min(step, _VECTORS // width))
            for inner in code.tiles(self._reduced_loops(step)):
                tile = [(k, chunk) for k in range(inner[-1].size) for chunk in chunks]
                vectors = [
                    [[k * reduced.strides[-1] + i * kept.strides[-1] for i in chunk] for k, chunk in tile]
                    for kept, reduced in zip(self.kept, self.reduced)
                ]
                for j, term in enumerate(self._terms(spans, inner, vectors)):
                    self._add(sums[j % len(sums)], term)
            for j in range(len(chunks), len(sums)):
                self._add(sums[j % len(chunks)], sums[j])
            results = [apply(v, self.op.finish, [acc]) for acc in sums[: len(chunks)]]
            scatter(v, y.at(*spans), results, tile_offsets(y, [span.size for span in spans]))

    def _within_each_result(self) -> None:
        """The lanes share one result's terms, and are folded together at the end."""
        code, v, y = self.code, self.v, self.y
        line = self.reduced[self.main]
        width = min(_VECTORS, ceil_div(most(line.shape[-1]), v.lanes)) if line.strides[-1] == 1 else 1
        for spans in shared_tiles(code, loops_over(y.shape)):
            first, *rest = sums = self._start(width)
            for inner in code.tiles(self._reduced_loops(width * v.lanes)):
                chunks = [range(start, start + n) for start, n in v.chunks(inner[-1].size)]
                vectors = [[[k * x.strides[-1] for k in chunk] for chunk in chunks] for x in self.reduced]
                for acc, chunk, term in zip(sums, chunks, self._terms(spans, inner, vectors)):
                    if len(chunk) < v.lanes:
                        # The lanes past the end take the identity, from the shuffle's second operand.
                        picks = (lane if lane < len(chunk) else lane + v.lanes for lane in range(v.lanes))
                        term = v("shuffle", v.let("last", term), v.constant(self.identity), *picks)
                    self._add(acc, term)
            for other in rest:
                self._add(first, other)
            across_lanes(v, self.primitive, first)
            code.line(f"{y.at(*spans)[0]} = {v('lane', apply(v, self.op.finish, [first]), 0)}")

    def _integers(self) -> None:
        """Scalar code."""
        code, y, (kept,), (reduced,) = self.code, self.y, self.kept, self.reduced
        largest = np.iinfo(DTYPES[y.dtype]).max
        identity = {"max": f"-{largest}LL - 1", "min": f"{largest}LL"}.get(self.op.kind) or int(self.identity)
        for spans in shared_tiles(code, loops_over(y.shape)):
            code.let(C_TYPES[y.dtype], "result", identity)
            for inner in code.tiles(self._reduced_loops(1)):
                code.line(f"result = {self.scalar.format('result', reduced.moved_to(kept.at(*spans)).at(*inner)[0])}")
            code.line(f"{y.at(*spans)[0]} = result")
