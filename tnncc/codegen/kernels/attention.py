"""Attention in blocks of queries and keys, with an online softmax, as in FlashAttention.

Everything is held transposed, with one query in each lane. So a softmax needs no work across lanes, and both products
are ordinary tiles whose weights are small arrays in scratch memory. A panel is the queries of one tile. Each has these
arrays, with a number for each of its queries in a row:

    queries_transposed  a row for each feature of the queries
    sums                a row for each feature of the values: the result so far, not yet divided
    row_max             each query's highest score so far
    row_sum             the sum of its weights so far

All panels share one more, so that it stays in the first-level cache:

    weights             a row for each key of the block: first its scores, and then their exponentials
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tnncc.codegen.emit import formulas
from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.shuffles import transpose_function
from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import MemRef, Pointer, Span
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.kernels.online_softmax import FULL_DEGREE, LOWEST, OnlineSoftmax
from tnncc.codegen.kernels.single_query import single_queries, suits_single_queries
from tnncc.ir import ops
from tnncc.ir.index import Index, ceil_div, minimum, round_up
from tnncc.ir.ops.attention import QUERIES
from tnncc.ir.schedule import AttentionTiles
from tnncc.ir.types import DTYPES
from tnncc.microkernels.base import Microkernel, Rows, Tile

_KEYS_COMPARED = 4
_EXP_DEGREES = {4: FULL_DEGREE, 2: 3}  # of the exponential's polynomial, by the bytes that a weight is rounded to


@generates(AttentionTiles)
def attention(
    code: Kernel, op: ops.Attention, y: MemRef, queries: MemRef, keys: MemRef, values: MemRef, *masks: MemRef
) -> None:
    """Each item of work is a block of one head's queries."""
    assert op.schedule
    most_rows = max(op.schedule.keys, op.schedule.features)
    microkernel = code.core.isa.microkernel(op.schedule.step).configured(code, most_rows)
    *heads, length, _ = y.shape
    whole = [x.broadcast((*heads, *x.shape[-2:])) for x in (y, queries, keys, values)]
    whole += [x.broadcast((*heads, length, keys.shape[-1])) for x in masks]
    scratch = code.scratch()[0].cast("f32")
    loops = [Loop(f"head{i}", extent) for i, extent in enumerate(heads)]
    for *head, index in code.shared([*loops, Loop("query_block", ceil_div(length, QUERIES))]):
        matrices = [x.pick([-2, -1]).moved_to(code.pointer(f"{x.pointer.base}_head", x.at(*head))) for x in whole]
        is_few = length <= op.schedule.singly if op.schedule.singly and suits_single_queries(*matrices[2:4]) else False
        for singly in code.either(is_few):
            if singly:
                single_queries(code, op, scratch, *matrices)
            else:
                _Block(code, op, microkernel, scratch, code.index("first", index.start * QUERIES), *matrices).emit()


class _Panel(NamedTuple):
    first: Index  # query, within the block
    place: Index  # of that query's numbers
    lanes: range  # the first of each vector, within the panel


class _Block:
    """Up to `QUERIES` queries of one head, from `first`."""

    def __init__(
        self,
        code: Kernel,
        op: ops.Attention,
        microkernel: Microkernel,
        scratch: Pointer,
        first: Index,
        *matrices: MemRef,
    ) -> None:
        assert op.schedule
        y, q, k, v, *masks = matrices
        self.code = code
        self.tiles = op.schedule
        self.microkernel = microkernel
        self.v = Vectors(code, "f32")
        self.softmax = OnlineSoftmax(self.v, op, k.shape[1])
        self.y, self.queries, self.keys, self.values, self.masks = y, q, k, v, masks
        self.first = first
        self.count = code.count("count", y.shape[0], first, QUERIES)
        self.lanes = round_up(self.count, self.v.lanes)  # those past the last query repeat it
        self.pitch = op.schedule.queries  # of the rows in scratch memory
        self.weights = code.pointer("weights", scratch)
        self.queries_transposed = self.weights + op.schedule.block_keys * self.pitch  # these four are the first panel's
        self.sums = self.queries_transposed + round_up(q.shape[1], op.schedule.chunk) * self.pitch
        self.row_max = self.sums + y.shape[1] * self.pitch
        self.row_sum = self.row_max + self.pitch
        self.panel_rows = op.schedule.panel_rows(q.shape[1], y.shape[1])

    def emit(self) -> None:
        code, length = self.code, self.keys.shape[1]
        self._start()
        with code.loop("key_block", length, step=self.tiles.block_keys) as start:
            keys = code.count("key_count", length, start, self.tiles.block_keys)
            for (span,) in code.tiles([Loop("panel", self.lanes, self.tiles.queries)]):
                panel = _Panel(
                    span.start, code.index("place", self._place(span.start)), range(0, span.size, self.v.lanes)
                )
                for (rows,) in code.tiles([Loop("key", keys, self.tiles.keys)]):
                    self._score(start, rows, panel)
                rescales = self._online_softmax(keys, panel)
                for (rows,) in code.tiles([Loop("unit", self.y.shape[1], self.tiles.features)]):
                    self._accumulate(start, keys, rows, panel, rescales)
        self._finish()

    def _place(self, query: Index) -> Index:
        """How far a query's numbers lie from those of the first."""
        return query // self.pitch * self.pitch * self.panel_rows + query % self.pitch

    def _load(self, row: Pointer, lane: Index) -> str:
        return self.v.load(row + lane, self.v.lanes)

    def _store(self, row: Pointer, lane: Index, value: str) -> None:
        self.v.store(row + lane, [value], self.v.lanes)

    def _store_as_weights(self, rows: Pointer, first: Index, lane: Index, values: Sequence[str]) -> None:
        """Store the rows from `first` as the weights of one step, which take the room of one row."""
        depth = self.microkernel.depth
        padded = [*values, *[self.v.constant(0)] * (depth - len(values))]
        self._store(rows + first // depth * self.pitch, lane, spell(self.microkernel.interleave, *padded))

    def _pad_weights(self, rows: Pointer, length: Index, lanes: Sequence[Index]) -> None:
        """Clear the steps that follow the weights of `length` rows, to the end of the microkernel's chunk."""
        depth, chunk = self.microkernel.depth, self.microkernel.chunk
        first, stop = ceil_div(length, depth), round_up(length, chunk) // depth
        if chunk != depth and first != stop:
            with self.code.loop("step", stop, first) as step:
                for lane in lanes:
                    self._store(rows + step * self.pitch, lane, self.v.constant(0))

    def _squares(self, width: int) -> Iterator[tuple[Index, Span, str]]:
        """Each vector of queries by each vector of `width` units, and an array in which to transpose them."""
        square = self.code.array(self.v.ctype, "square", self.v.lanes)
        with self.code.loop("lane", self.lanes, step=self.v.lanes) as lane:
            for (units,) in self.code.tiles([Loop("unit", width, self.v.lanes)]):
                yield lane, units, square

    def _start(self) -> None:
        """Transpose the queries into the scratch, and clear the running values."""
        code, v = self.code, self.v
        for lane, units, square in self._squares(self.queries.shape[1]):
            with code.loop("row", v.lanes) as row:
                query = self.queries.at(self.first + minimum(lane + row, self.count - 1), units)
                code.line(f"{square}[{row}] = {v.load(query, units.size)}")
            code.line(code.call(transpose_function(v), square))
            for (rows,) in code.tiles([Loop("row", units.size, self.microkernel.depth)]):
                cells = [f"{square}[{rows.start + i}]" for i in range(rows.size)]
                self._store_as_weights(self.queries_transposed, units.start + rows.start, self._place(lane), cells)
        with code.loop("lane", self.lanes, step=v.lanes) as lane:
            place = code.index("place", self._place(lane))
            self._pad_weights(self.queries_transposed, self.queries.shape[1], [place])
            self._store(self.row_max, place, v.constant(LOWEST))
            self._store(self.row_sum, place, v.constant(0))
            with code.loop("row", self.y.shape[1]) as row:
                self._store(self.sums + row * self.pitch, place, v.constant(0))

    def _product(self, x: MemRef, rows: int, held: Pointer, lanes: range, length: Index) -> Tile:
        """The first rows of `x`, times `length` rows of scratch memory."""
        code, microkernel = self.code, self.microkernel
        tile = microkernel.start(code, rows, len(lanes), length)
        inputs = Rows(code.pointer("x_tile", x.pointer), x.strides[0], length, x.strides[1])
        w = code.pointer("w", held.cast(microkernel.weights))
        tile.multiply(inputs, microkernel.packed(w, self.pitch, lanes))
        return tile

    def _score(self, start: Index, rows: Span, panel: _Panel) -> None:
        """The first product, and the scale and masks after it."""
        v, key = self.v, start + rows.start
        keys = self.keys.pick([1, 0]).moved_to(self.keys.at(0, key))
        tile = self._product(keys, rows.size, self.queries_transposed + panel.place, panel.lanes, keys.shape[1])
        scores = self.weights + rows.start * self.pitch
        if self.softmax.leaves_products:
            tile.store_rows(scores, self.pitch)
            return
        for i, products in enumerate(tile.results()[1]):
            for lane, product in zip(panel.lanes, products):
                query = self.first + panel.first + lane
                masks = [v.load(x.at(query, key + i), v.lanes, x.strides[0]) for x in self.masks]
                self._store(scores + i * self.pitch, lane, formulas.apply(v, self.softmax.score, [product, *masks]))

    def _maxima(self, keys: Index, panel: _Panel) -> list[str]:
        """Each query's highest score so far. Several keys are compared first, so that few steps wait for another."""
        code, v = self.code, self.v
        before = self.row_max + panel.place
        maxima = [v.let(f"maximum{j}", self._load(before, lane)) for j, lane in enumerate(panel.lanes)]
        for (few,) in code.tiles([Loop("key", keys, _KEYS_COMPARED)]):
            for maximum, lane in zip(maxima, panel.lanes):
                highest = v.constant(LOWEST) if few.size > 1 else maximum
                for i in range(few.size):
                    highest = v(
                        "number_at_least", self._load(self.weights + (few.start + i) * self.pitch, lane), highest
                    )
                code.line(f"{maximum} = {v('number_at_least', highest, maximum) if few.size > 1 else highest}")
        return maxima

    def _online_softmax(self, keys: Index, panel: _Panel) -> list[str]:
        """Turn scores into weights, relative to the highest so far. Returns what the earlier sums shrink by."""
        code, v, lanes = self.code, self.v, panel.lanes
        maxima = self._maxima(keys, panel)
        degree = _EXP_DEGREES[DTYPES[self.microkernel.weights].itemsize]
        totals = v.start("total", len(lanes), v.constant(0))
        for (few,) in code.tiles([Loop("key", keys, self.microkernel.depth)]):
            rows = [self.weights + (few.start + i) * self.pitch for i in range(few.size)]
            for maximum, total, lane in zip(maxima, totals, lanes):
                weights = [self.softmax.exp(self._load(row, lane), maximum, degree) for row in rows]
                for weight in weights:
                    v.update(total, "add", weight)
                self._store_as_weights(self.weights, few.start, lane, list(map(self.softmax.without_nan, weights)))
        self._pad_weights(self.weights, keys, lanes)
        rescales, row_max, row_sum = [], self.row_max + panel.place, self.row_sum + panel.place
        for j, (maximum, total, lane) in enumerate(zip(maxima, totals, lanes)):
            rescale = self.softmax.without_nan(self.softmax.exp(self._load(row_max, lane), maximum))
            rescales.append(v.let(f"rescale{j}", rescale))
            self._store(row_sum, lane, v("fma", self._load(row_sum, lane), rescales[j], total))
            self._store(row_max, lane, maximum)
        return rescales

    def _accumulate(self, start: Index, keys: Index, rows: Span, panel: _Panel, rescales: Sequence[str]) -> None:
        """The second product, which is added to the earlier sums once those have been rescaled."""
        values = self.values.pick([1, 0]).moved_to(self.values.at(start, rows))
        tile = self._product(values, rows.size, self.weights, panel.lanes, keys)
        for i, products in enumerate(tile.results()[1]):
            row = self.sums + panel.place + (rows.start + i) * self.pitch
            for lane, rescale, product in zip(panel.lanes, rescales, products):
                self._store(row, lane, self.v("fma", self._load(row, lane), rescale, product))

    def _finish(self) -> None:
        """Divide by the sum of the weights, and transpose back into the result."""
        code, v = self.code, self.v
        for lane, units, square in self._squares(self.y.shape[1]):
            place = code.index("place", self._place(lane))
            share = self.softmax.share(v.let("total", self._load(self.row_sum, place)))
            with code.loop("row", units.size) as row:
                sums = self._load(self.sums + (units.start + row) * self.pitch, place)
                code.line(f"{square}[{row}] = {v('mul', sums, share)}")
            code.line(code.call(transpose_function(v), square))
            with code.loop("row", minimum(self.count - lane, v.lanes)) as row:
                v.store(self.y.at(self.first + lane + row, units), [f"{square}[{row}]"], units.size)
