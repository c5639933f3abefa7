"""Microkernels whose sums are in half precision. A long sum would lose too much there, so it is made in parts."""

from collections.abc import Sequence
from dataclasses import dataclass

from tnncc.codegen.emit.functions import Function, Loop
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index, most
from tnncc.ir.schedule import LONGEST_HALF_SUM
from tnncc.microkernels.base import Interleaved, Rows, Weights
from tnncc.microkernels.by_lane import ByLane
from tnncc.microkernels.vector import VectorMicrokernel, VectorTile

_PART = 256  # products of a long run that are added up at a time


class HalfSums(VectorMicrokernel):
    """Adds this to another way of multiplying."""

    def tile_class(self, length: Index) -> type[VectorTile]:
        return _TileWithTotals if most(length) > LONGEST_HALF_SUM else VectorTile


@dataclass(frozen=True, eq=False, kw_only=True)
class HalfByLane(HalfSums, ByLane):
    """Arm's fmla on halves."""


class _TileWithTotals(VectorTile):
    """Flushes its sums, now and then, into float32 totals in memory."""

    def __init__(self, code: Function, microkernel: VectorMicrokernel, rows: int, initial: Sequence[str]) -> None:
        super().__init__(code, microkernel, rows, initial)
        self._floats = floats = Vectors(code, "f32")
        width = len(floats.converted(self.v, self.sums[0]))
        # Through a pointer that the C compiler cannot follow, or it would keep them in registers and spill others.
        array = code.array(floats.ctype, f"totals{rows * width}", rows * width)
        pointer = code.let(f"{floats.ctype}*", "totals", f"<{floats.ctype}*>hidden({array})")
        self._totals = [[f"{pointer}[{i * width + j}]" for j in range(width)] for i in range(rows)]
        for totals in self._totals:
            for total in totals:
                code.line(f"{total} = {floats.constant(0)}")
        self._is_flushed = False

    def multiply(self, inputs: Rows, weights: Weights, interleaved: Interleaved | None = None) -> None:
        if most(inputs.length) <= LONGEST_HALF_SUM:
            super().multiply(inputs, weights, interleaved)
            self._is_flushed = False
            return
        for (part,) in self.code.tiles([Loop("k_block", inputs.length, _PART)]):
            first = inputs.first + part.start * inputs.stride
            super().multiply(inputs._replace(first=first, length=part.size), weights, interleaved)
            self._flush()

    def end_run(self, loop_products: int) -> None:
        if loop_products > LONGEST_HALF_SUM:
            self.end_runs()

    def end_runs(self) -> None:
        if not self._is_flushed:
            self._flush()

    def results(self) -> tuple[Vectors, list[list[str]]]:
        return self._floats, self._totals

    def _flush(self) -> None:
        for totals, sums in zip(self._totals, self.sums):
            for total, value in zip(totals, self._floats.converted(self.v, sums)):
                self._floats.update(total, "add", value)
            self.code.line(" = ".join([*sums, self.v.constant(0)]))
        self._is_flushed = True
