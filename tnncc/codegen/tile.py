"""The register tile at the heart of every matrix product."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tnncc.codegen.emit.functions import Function, Loop
from tnncc.codegen.emit.tensors import Pointer, Span
from tnncc.codegen.emit.vectors import Vectors, spell
from tnncc.ir.index import Index, ceil_div, is_free, maximum, most, round_up
from tnncc.ir.schedule import LONGEST_HALF_SUM
from tnncc.ir.types import ALIGNMENT
from tnncc.targets.isa import MultiplyStep

_HALF_SUM = 256  # products of a long sum that are gathered at a time

Weights = Callable[
    [int], list[str]
]  # for the step that starts so many inputs into a turn, a load for each register of weights


class Tile:
    """`rows` by `len(initial)` vectors of sums. Each step adds the outer product of inputs and weights to them."""

    def __init__(self, code: Function, step: MultiplyStep, rows: int, initial: Sequence[str], length: int) -> None:
        """`length` is the number of products that each sum will get in all."""
        self.code, self.step, self.rows, self.v = code, step, rows, Vectors(code, step.sums)
        if step.regroup:
            initial = [
                spell(half, *[self.v.let(f"start{j}", x)] * 2) for j, x in enumerate(initial) for half in step.regroup
            ]
        shape = range(ceil_div(rows, step.m)), range(len(initial))
        self._sums = [[code.declare(self.v.ctype, f"acc{i}_{j}") for j in shape[1]] for i in shape[0]]
        for column, value in zip(zip(*self._sums), initial):
            code.line(" = ".join([*column, value]))
        self._totals = _Totals(self.v, self._sums) if step.sums == "f16" and most(length) > LONGEST_HALF_SUM else None

    def packed(self, weights: Pointer, columns: Sequence[int], panel: int | None = None, pitch: int = 0) -> list[str]:
        """Loads of a step's packed weights, for the vectors that start at these filters.

        They may be in several panels of so many filters, which lie `pitch` apart.
        """
        starts = (column + part for column in columns for part in range(0, self.step.lanes, self.step.n))
        places = (divmod(start, panel) if panel else (0, start) for start in starts)
        return [spell(self.step.load_weights, weights + index * pitch + start * self.step.k) for index, start in places]

    def run(
        self, x: Pointer, stride: int, pitch: int, length: int, weights: Weights, overreads: bool = True
    ) -> Iterator[int]:
        """Multiply by `length` inputs that lie `stride` apart, in rows `pitch` apart.

        Yields the number of steps at the end of each turn of the loop, for the caller to move its pointers.
        """
        step = self.step
        turn = step.k * (step.by_lane if stride == 1 and (overreads or length % step.by_lane == 0) else 1)
        splits = self._totals and most(length) > LONGEST_HALF_SUM
        for (block,) in self.code.tiles([Loop("k_block", length, _HALF_SUM)]) if splits else [[Span(0, length)]]:
            extent = block.size if step.load_last else round_up(block.size, step.k)
            for (k,) in self.code.tiles([Loop("k", extent, turn)]):
                first, steps = block.start + k.start, [weights(i) for i in range(0, k.size, step.k)]
                load = step.load_last if k.size < step.k else step.load_lanes if len(steps) > 1 else step.load_inputs
                self._turn(x + first * stride, pitch, load, steps)
                yield len(steps)
            if self._totals and splits:
                self._totals.add()
        self._gathered = bool(splits)

    def gather(self) -> None:
        """Move long half-precision sums into their float32 totals. Call it after each run, or each few short ones."""
        if self._totals and not self._gathered:
            self._totals.add()
            self._gathered = True

    def results(self) -> tuple[Vectors, list[list[str]]]:
        """The registers' type, and each row's sums."""
        if self._totals:
            return self._totals.results()
        if not self.step.regroup:
            return self.v, self._sums
        rows = [
            [spell(half, *pair) for pair in zip(sums[::2], sums[1::2])]
            for sums in self._sums
            for half in self.step.regroup
        ]
        return self.v, rows[: self.rows]

    def _turn(self, x: Pointer, pitch: int, load: str, steps: Sequence[Sequence[str]]) -> None:
        step = self.step
        # An odd last row is taken twice.
        rows = [[x + min(i + r, self.rows - 1) * pitch for r in range(step.m)] for i in range(0, self.rows, step.m)]
        loads = [spell(load, *each) for each in rows]
        if step.holds_inputs:
            self._by_columns(loads, steps)
        elif step.halves:
            self._in_phases(loads, self._weights(steps[0]))
        else:
            self._by_rows(loads, self._weights(steps[0]))

    def _weights(self, loads: Sequence[str]) -> list[str]:
        return [self.code.let(self.step.weight_ctype, f"w{j}", load) for j, load in enumerate(loads)]

    def _by_rows(self, loads: Sequence[str], weights: Sequence[str]) -> None:
        for sums, load in zip(self._sums, loads):
            x = self.code.let(self.step.input_ctype, "a", load)
            for acc, w in zip(sums, weights):
                self.code.line(f"{acc} = {spell(self.step.accumulate, acc, x, w)}")

    def _by_columns(self, loads: Sequence[str], steps: Sequence[Sequence[str]]) -> None:
        """Loads go together and are used in their order, so that a core that cannot reorder has each in time."""
        inputs = [self.code.let(self.step.input_ctype, f"a{i}", load) for i, load in enumerate(loads)]
        for lane, weight_loads in enumerate(steps):
            weights = self._weights(weight_loads) if self.step.m == 1 else None
            for j, column in enumerate(zip(*self._sums)):
                w = weights[j] if weights else self._weights(weight_loads[j : j + 1])[0]
                for acc, x in zip(column, inputs):
                    self.code.line(f"{acc} = {spell(self.step.accumulate, acc, x, w, lane)}")

    def _in_phases(self, loads: Sequence[str], weights: Sequence[str]) -> None:
        """Each of a step's instructions is done for several sums before the next, which needs its result."""
        code, step = self.code, self.step
        together = step.rows_together(len(weights))

        def load_rows(first: int) -> list[str]:
            return [code.let(step.input_ctype, f"a{i}", load) for i, load in enumerate(loads[first : first + together])]

        inputs = load_rows(0)
        for first in range(0, len(loads), together):
            work = [(acc, x, w) for sums, x in zip(self._sums[first:], inputs) for acc, w in zip(sums, weights)]
            for half in step.halves:
                for index, (_, x, w) in enumerate(work):
                    code.let(step.product_ctype, f"p{index}", spell(half, f"p{index}", x, w))
            inputs = load_rows(first + together)  # they arrive while the products are added
            for index, (acc, _, w) in enumerate(work):
                code.line(f"{acc} = {spell(step.accumulate, acc, f'p{index}', w)}")


class _Totals:
    """Float32 totals, in memory, of half-precision accumulators."""

    def __init__(self, halves: Vectors, sums: list[list[str]]) -> None:
        self.halves, self.sums, self.v = halves, sums, Vectors(halves.code, "f32")
        code, self.width = halves.code, len(self.v.converted(halves, sums[0]))
        # Through a pointer that the C compiler cannot follow, or it would keep them in registers and spill others.
        array = code.array(self.v.ctype, f"totals{len(sums) * self.width}", len(sums) * self.width)
        self.name = code.let(f"{self.v.ctype}*", "totals", f"<{self.v.ctype}*>hidden({array})")
        for index in range(len(sums) * self.width):
            code.line(f"{self.name}[{index}] = {self.v.constant(0)}")

    def add(self) -> None:
        for i, row in enumerate(self.sums):
            for j, value in enumerate(self.v.converted(self.halves, row)):
                self.v.update(f"{self.name}[{i * self.width + j}]", "add", value)
            self.v.code.line(" = ".join([*row, self.halves.constant(0)]))

    def results(self) -> tuple[Vectors, list[list[str]]]:
        return self.v, [
            [f"{self.name}[{i * self.width + j}]" for j in range(self.width)] for i in range(len(self.sums))
        ]


class Lookahead(NamedTuple):
    """The weights that come next, of which each of some tiles fetches its share while it multiplies by the last."""

    share: Index  # bytes for each step of a tile
    most: int  # that the share can be, with two tiles or more

    @classmethod
    def of(cls, code: Function, step_bytes: int, tiles: Index) -> "Lookahead":
        share = code.index("share", ceil_div(step_bytes, maximum(tiles, 1)))
        return cls(share, ceil_div(step_bytes, 2) if is_free(share) else share)

    def fetch(self, code: Function, pointer: Pointer, steps: int, streams: Sequence[int] = (0,)) -> None:
        """Fetch the share of so many steps, at each of some offsets from a variable, and move it past them."""
        for stream, offset in itertools.product(streams, range(0, steps * self.most, ALIGNMENT)):
            code.line(f"prefetch({pointer + stream + offset})")
        code.advance(pointer, steps * self.share)
