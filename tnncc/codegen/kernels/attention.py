"""Attention in blocks of queries and keys, with a running softmax.

Everything is held transposed, with one query in each lane. So a softmax needs no work across lanes, and both products
are ordinary tiles whose weights are small arrays in scratch memory.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tnncc.codegen.emit import formulas
from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.shuffles import transpose_function
from tnncc.codegen.emit.tensors import Pointer, Span, Tensor
from tnncc.codegen.emit.vectors import Spelled, Vectors, spell
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.tile import Tile
from tnncc.ir import ops
from tnncc.ir.index import Index, ceil_div, minimum, round_up
from tnncc.ir.lanes import small_exp2
from tnncc.ir.ops.attention import KEYS, QUERIES
from tnncc.ir.sizes import typical
from tnncc.targets.cost import best_tile

_LOWEST = float(np.finfo(np.float32).min)  # the first peak. From -inf, a masked score's distance would be NaN


@generates(ops.Attention)
def attention(
    code: Kernel, op: ops.Attention, y: Tensor, queries: Tensor, keys: Tensor, values: Tensor, *masks: Tensor
) -> None:
    """Each item of work is a block of one head's queries."""
    *heads, length, _ = y.shape
    whole = [x.broadcast((*heads, *x.shape[-2:])) for x in (y, queries, keys, values)]
    whole += [x.broadcast((*heads, length, keys.shape[-1])) for x in masks]
    loops = [Loop(f"head{i}", extent) for i, extent in enumerate(heads)]
    for *head, index in code.shared([*loops, Loop("query_block", ceil_div(length, QUERIES))]):
        matrices = [x.pick([-2, -1]).moved_to(code.pointer(f"{x.pointer.base}_head", x.at(*head))) for x in whole]
        _Block(code, op, code.index("first", index.start * QUERIES), *matrices).emit()


class _Block:
    def __init__(
        self, code: Kernel, op: ops.Attention, first: Index, y: Tensor, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor
    ) -> None:
        self.code, self.op, self.first = code, op, first
        self.y, self.queries, self.keys, self.values, self.masks = y, q, k, v, masks
        self.v, self.step = Vectors(code, "f32"), code.library.core.isa.steps_for(q.dtype)[0]
        self.count = code.count("count", y.shape[0], first, QUERIES)
        self.lanes = round_up(self.count, self.v.lanes)  # those past the last query repeat it
        # The scratch memory is rows of `QUERIES` numbers.
        self.turned = code.pointer("turned", code.scratch()[0].cast("f32"))
        self.sums = self.turned + q.shape[1] * QUERIES
        self.peaks = self.sums + y.shape[1] * QUERIES
        self.totals, self.weights = self.peaks + QUERIES, self.peaks + 2 * QUERIES

    def emit(self) -> None:
        code, core, (depth, length) = self.code, self.code.library.core, self.keys.shape
        usual_keys, usual_queries = (min(typical(n), most) for n, most in ((length, KEYS), (self.y.shape[0], QUERIES)))
        _, key_rows, cols = best_tile(core, self.step, usual_keys, usual_queries, ceil_div(depth, self.step.k))
        _, value_rows, _ = best_tile(
            core, self.step, self.y.shape[1], cols, ceil_div(usual_keys, self.step.k), cols=cols
        )
        self._start()
        with code.loop("key_block", length, step=KEYS) as start:
            keys = code.count("key_count", length, start, KEYS)
            for (panel,) in code.tiles([Loop("panel", self.lanes, cols)]):
                lanes = [panel.start + offset for offset in range(0, panel.size, self.v.lanes)]
                for (rows,) in code.tiles([Loop("key", keys, key_rows)]):
                    self._score(start, rows, lanes)
                decays = self._soften(keys, lanes)
                for (rows,) in code.tiles([Loop("unit", self.y.shape[1], value_rows)]):
                    self._gather(start, keys, rows, lanes, decays)
        self._finish()

    def _load(self, row: Pointer, lane: Index) -> str:
        return self.v.load(row + lane, self.v.lanes)

    def _store(self, row: Pointer, lane: Index, value: str) -> None:
        self.v.store(row + lane, [value], self.v.lanes)

    def _hold(self, rows: Pointer, first: Index, lane: Index, values: Sequence[str]) -> None:
        """Store the rows from `first` as the weights of one step, which take the room of one row."""
        step = self.step
        padded = [*values, *[self.v.constant(0)] * (step.k - len(values))]
        self._store(rows + first // step.k * QUERIES, lane, spell(step.join or "{0}", *padded))

    def _squares(self, width: int) -> Iterator[tuple[Index, Span, str]]:
        """Each vector of queries by each vector of `width` units, and an array in which to transpose them."""
        square = self.code.array(self.v.ctype, "square", self.v.lanes)
        with self.code.loop("lane", self.lanes, step=self.v.lanes) as lane:
            for (units,) in self.code.tiles([Loop("unit", width, self.v.lanes)]):
                yield lane, units, square

    def _start(self) -> None:
        code, v = self.code, self.v
        for lane, units, square in self._squares(self.queries.shape[1]):
            with code.loop("row", v.lanes) as row:
                query = self.queries.at(self.first + minimum(lane + row, self.count - 1), units)
                code.line(f"{square}[{row}] = {v.load(query, units.size)}")
            code.line(code.call(transpose_function(v), square))
            for (rows,) in code.tiles([Loop("row", units.size, self.step.k)]):
                cells = [f"{square}[{rows.start + i}]" for i in range(rows.size)]
                self._hold(self.turned, units.start + rows.start, lane, cells)
        with code.loop("lane", self.lanes, step=v.lanes) as lane:
            self._store(self.peaks, lane, v.constant(_LOWEST))
            self._store(self.totals, lane, v.constant(0))
            with code.loop("row", self.y.shape[1]) as row:
                self._store(self.sums + row * QUERIES, lane, v.constant(0))

    def _products(self, x: Tensor, rows: int, held: Pointer, lanes: Sequence[Index], length: Index) -> list[list[str]]:
        """The first rows of `x`, times `length` rows of scratch memory."""
        code = self.code
        tile = Tile(code, self.step, rows, [self.v.constant(0)] * len(lanes), length)
        inputs, w = code.pointer("x_tile", x.pointer), code.pointer("w", (held + lanes[0]).cast(self.step.weights))
        weights = functools.partial(self._row_of, tile, w, len(lanes))
        for steps in tile.run(inputs, x.strides[1], x.strides[0], length, weights, overreads=False):
            code.advance(w, steps * self.step.k * QUERIES)
        return tile.results()[1]

    def _row_of(self, tile: Tile, w: Pointer, vectors: int, row: int) -> list[str]:
        return tile.packed(w + row * QUERIES, range(0, vectors * self.v.lanes, self.v.lanes))

    def _score(self, start: Index, rows: Span, lanes: Sequence[Index]) -> None:
        v, key = self.v, start + rows.start
        keys = self.keys.pick([1, 0]).moved_to(self.keys.at(0, key))
        for i, products in enumerate(self._products(keys, rows.size, self.turned, lanes, keys.shape[1])):
            for lane, product in zip(lanes, products):
                masks = [v.load(x.at(self.first + lane, key + i), v.lanes, x.strides[0]) for x in self.masks]
                score = formulas.apply(v, self.op.score, [product, *masks])
                self._store(self.weights + (rows.start + i) * QUERIES, lane, score)

    def _soften(self, keys: Index, lanes: Sequence[Index]) -> list[str]:
        """Turn scores into weights, relative to the highest so far. Returns what the earlier sums shrink by."""
        code, v = self.code, self.v
        peaks = [v.let(f"peak{j}", self._load(self.peaks, lane)) for j, lane in enumerate(lanes)]
        with code.loop("key", keys) as key:
            for peak, lane in zip(peaks, lanes):
                code.line(f"{peak} = {v('number_at_least', self._load(self.weights + key * QUERIES, lane), peak)}")
        totals = v.start("total", len(lanes), v.constant(0))
        for (few,) in code.tiles([Loop("key", keys, self.step.k)]):
            rows = [self.weights + (few.start + i) * QUERIES for i in range(few.size)]
            for peak, total, lane in zip(peaks, totals, lanes):
                weights = [self._power(self._load(row, lane), peak) for row in rows]
                for weight in weights:
                    v.update(total, "add", weight)
                self._hold(self.weights, few.start, lane, list(map(self._number, weights)))
        decays = []
        for j, (peak, total, lane) in enumerate(zip(peaks, totals, lanes)):
            decays.append(v.let(f"decay{j}", self._number(self._power(self._load(self.peaks, lane), peak))))
            self._store(self.totals, lane, v("fma", self._load(self.totals, lane), decays[j], total))
            self._store(self.peaks, lane, peak)
        return decays

    def _power(self, score: str, peak: str) -> str:
        return str(small_exp2(Spelled(self.v, self.v("sub", score, peak)) * math.log2(math.e)))

    def _number(self, weight: str) -> str:
        """A query's total stays NaN, and that gives all its weights a share of 0 in the end."""
        return self.v("number_at_least", weight, self.v.constant(0)) if self.op.zeroes_nan else weight

    def _gather(self, start: Index, keys: Index, rows: Span, lanes: Sequence[Index], decays: Sequence[str]) -> None:
        values = self.values.pick([1, 0]).moved_to(self.values.at(start, rows))
        for i, products in enumerate(self._products(values, rows.size, self.weights, lanes, keys)):
            row = self.sums + (rows.start + i) * QUERIES
            for lane, decay, product in zip(lanes, decays, products):
                self._store(row, lane, self.v("fma", self._load(row, lane), decay, product))

    def _finish(self) -> None:
        code, v = self.code, self.v
        for lane, units, square in self._squares(self.y.shape[1]):
            total = v.let("total", self._load(self.totals, lane))
            share = v("div", v.constant(1), total)
            share = v.let(
                "share", v("if_less", v.constant(0), total, share, v.constant(0)) if self.op.zeroes_nan else share
            )
            with code.loop("row", units.size) as row:
                sums = self._load(self.sums + (units.start + row) * QUERIES, lane)
                code.line(f"{square}[{row}] = {v('mul', sums, share)}")
            code.line(code.call(transpose_function(v), square))
            with code.loop("row", minimum(self.count - lane, v.lanes)) as row:
                v.store(self.y.at(self.first + lane + row, units), [f"{square}[{row}]"], units.size)
