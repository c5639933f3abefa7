"""Sums, extremes and products along axes. One thread makes each result, so none depends on how many there are."""

import math

import numpy as np

from tnncc.codegen.code import Loop
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.nest import loops_over, shared_tiles
from tnncc.codegen.scalar import element
from tnncc.codegen.tensor import Tensor, memory_order, merge_axes
from tnncc.codegen.vectors import Vectors, literal
from tnncc.ir.ops.reduce import Reduce
from tnncc.ir.types import DTYPES

_VECTORS = 4  # accumulated side by side, to hide their latency

# The vector primitive, the scalar spelling and the identity.
_KINDS = {
    "sum": ("add", "{0} + {1}", 0.0),
    "prod": ("mul", "{0} * {1}", 1.0),
    "max": ("max", "max({0}, {1})", -math.inf),
    "min": ("min", "min({0}, {1})", math.inf),
}


class Reduction:
    def __init__(self, v: Vectors, op: Reduce, y: Tensor, x: Tensor) -> None:
        self.v, self.code = v, Kernel(f"reduce_{op.kind}", f"{x.dtype}{list(x.shape)} along {list(op.axes)}")
        y, x = self.code.takes("y", y, writes=True), self.code.takes("x", x)
        kept = [axis for axis in memory_order(x) if axis not in op.axes]
        self.y, self.kept = merge_axes([y.pick(kept), x.pick(kept)])
        (self.reduced,) = merge_axes([x.pick([axis for axis in memory_order(x) if axis in op.axes])])
        self.primitive, self.scalar, self.identity = _KINDS[op.kind]

    def emit(self) -> Kernel:
        side_by_side = self.y.strides[-1] == self.kept.strides[-1] == 1 < self.y.shape[-1]
        if self.y.dtype == "f32" and side_by_side:
            self._across_results()
        else:
            self._within_each_result()
        return self.code

    def _start(self, vectors: int) -> list[str]:
        sums = [self.code.declare(self.v.floats, f"acc{j}") for j in range(vectors)]
        self.code.line(" = ".join([*sums, self.v.constant(self.identity)]))
        return sums

    def _across_results(self) -> None:
        code, v, y = self.code, self.v, self.y
        for spans in shared_tiles(code, loops_over(y.shape, {len(y.shape) - 1: _VECTORS * v.lanes})):
            chunks = list(v.chunks(spans[-1].count))
            sums = self._start(len(chunks))
            for inner in code.tiles([Loop(f"k{i}", extent) for i, extent in enumerate(self.reduced.shape)]):
                for acc, (start, n) in zip(sums, chunks):
                    value = v.load("f32", self.kept.at(*self.kept.terms(spans), *self.reduced.terms(inner), start), n)
                    code.line(f"{acc} = {v(self.primitive, acc, value)}")
            v.store(code, "f32", y.at(*y.terms(spans)), sums, spans[-1].count)

    def _within_each_result(self) -> None:
        code, v, y, reduced = self.code, self.v, self.y, self.reduced
        *lines, length = reduced.shape
        whole = length // v.lanes if y.dtype == "f32" and reduced.strides[-1] == 1 else 0
        for spans in shared_tiles(code, loops_over(y.shape)):
            code.let(f"const {y.ctype}*", "source", self.kept.at(*self.kept.terms(spans)))
            code.let(y.ctype, "result", self._scalar_identity())
            sums = self._start(min(whole, _VECTORS)) if whole else []
            for line in code.tiles([Loop(f"k{i}", extent) for i, extent in enumerate(lines)]):
                source = Tensor("source", y.dtype, reduced.shape, reduced.strides)
                for (run,) in code.tiles([Loop("k", whole, _VECTORS)]):
                    for j, acc in enumerate(sums[: run.count]):
                        value = v("load", source.at(*source.terms(line), (run.start, v.lanes), j * v.lanes))
                        code.line(f"{acc} = {v(self.primitive, acc, value)}")
                if whole * v.lanes < length:
                    with code.loop("k", length, whole * v.lanes) as k:
                        self._add_to_result(element(source, line, (k, reduced.strides[-1])))
            if sums:
                self._add_to_result(self._fold(sums))
            code.line(f"{element(y, spans)} = result")

    def _add_to_result(self, value: str) -> None:
        self.code.line(f"result = {self.scalar.format('result', value)}")

    def _fold(self, sums: list[str]) -> str:
        """All lanes of all accumulators as one scalar, by halving."""
        v, (acc, *rest) = self.v, sums
        distances = [v.lanes >> shift for shift in range(1, v.lanes.bit_length())]
        for other in rest + [v("shuffle", acc, acc, *(lane ^ d for lane in range(v.lanes))) for d in distances]:
            self.code.line(f"{acc} = {v(self.primitive, acc, other)}")
        return v("lane", acc, 0)

    def _scalar_identity(self) -> str:
        if self.y.dtype == "f32" or math.isfinite(self.identity):
            return literal(self.identity) if self.y.dtype == "f32" else str(int(self.identity))
        largest = np.iinfo(DTYPES[self.y.dtype]).max
        return f"{largest}LL" if self.identity > 0 else f"-{largest}LL - 1"
