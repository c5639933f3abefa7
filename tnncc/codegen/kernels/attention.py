"""Attention in blocks of queries and keys, with an online softmax, as in FlashAttention.

Everything is held transposed, with one query in each lane. So a softmax needs no work across lanes, and both products
are ordinary tiles whose weights are small arrays in scratch memory. That is rows of `QUERIES` numbers:

    queries_transposed  a row for each feature of the queries
    sums                a row for each feature of the values: the result so far, not yet divided
    row_max             each query's highest score so far
    row_sum             the sum of its weights so far
    weights             a row for each key of the block: first its scores, and then their exponentials
"""

import contextlib
from collections.abc import Iterator, Sequence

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
from tnncc.ir.index import Index, ceil_div, minimum, possibly, round_up, surely
from tnncc.ir.ops.attention import KEYS, QUERIES
from tnncc.ir.schedule import AttentionTiles
from tnncc.ir.types import DTYPES
from tnncc.microkernels.base import Microkernel, Rows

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
        if possibly(is_few):
            with contextlib.nullcontext() if surely(is_few) else code.block(f"if {is_few}"):
                single_queries(code, op, scratch, *matrices)
        if not surely(is_few):
            with code.block("else") if possibly(is_few) else contextlib.nullcontext():
                _Block(code, op, microkernel, scratch, code.index("first", index.start * QUERIES), *matrices).emit()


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
        self.queries_transposed = code.pointer("queries_transposed", scratch)
        self.sums = self.queries_transposed + round_up(q.shape[1], op.schedule.chunk) * QUERIES
        self.row_max = self.sums + y.shape[1] * QUERIES
        self.row_sum = self.row_max + QUERIES
        self.weights = self.row_sum + QUERIES

    def emit(self) -> None:
        code, length = self.code, self.keys.shape[1]
        self._start()
        with code.loop("key_block", length, step=KEYS) as start:
            keys = code.count("key_count", length, start, KEYS)
            for (panel,) in code.tiles([Loop("panel", self.lanes, self.tiles.queries)]):
                lanes = [panel.start + offset for offset in range(0, panel.size, self.v.lanes)]
                for (rows,) in code.tiles([Loop("key", keys, self.tiles.keys)]):
                    self._score(start, rows, lanes)
                rescales = self._online_softmax(keys, lanes)
                for (rows,) in code.tiles([Loop("unit", self.y.shape[1], self.tiles.features)]):
                    self._accumulate(start, keys, rows, lanes, rescales)
        self._finish()

    def _load(self, row: Pointer, lane: Index) -> str:
        return self.v.load(row + lane, self.v.lanes)

    def _store(self, row: Pointer, lane: Index, value: str) -> None:
        self.v.store(row + lane, [value], self.v.lanes)

    def _store_as_weights(self, rows: Pointer, first: Index, lane: Index, values: Sequence[str]) -> None:
        """Store the rows from `first` as the weights of one step, which take the room of one row."""
        depth = self.microkernel.depth
        padded = [*values, *[self.v.constant(0)] * (depth - len(values))]
        self._store(rows + first // depth * QUERIES, lane, spell(self.microkernel.interleave, *padded))

    def _pad_weights(self, rows: Pointer, length: Index, lanes: Sequence[Index]) -> None:
        """Clear the steps that follow the weights of `length` rows, to the end of the microkernel's chunk."""
        depth, chunk = self.microkernel.depth, self.microkernel.chunk
        first, stop = ceil_div(length, depth), round_up(length, chunk) // depth
        if chunk != depth and first != stop:
            with self.code.loop("step", stop, first) as step:
                for lane in lanes:
                    self._store(rows + step * QUERIES, lane, self.v.constant(0))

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
                self._store_as_weights(self.queries_transposed, units.start + rows.start, lane, cells)
        with code.loop("lane", self.lanes, step=v.lanes) as lane:
            self._pad_weights(self.queries_transposed, self.queries.shape[1], [lane])
            self._store(self.row_max, lane, v.constant(LOWEST))
            self._store(self.row_sum, lane, v.constant(0))
            with code.loop("row", self.y.shape[1]) as row:
                self._store(self.sums + row * QUERIES, lane, v.constant(0))

    def _products(self, x: MemRef, rows: int, held: Pointer, lanes: Sequence[Index], length: Index) -> list[list[str]]:
        """The first rows of `x`, times `length` rows of scratch memory."""
        code, microkernel = self.code, self.microkernel
        tile = microkernel.start(code, rows, len(lanes), length)
        inputs = Rows(code.pointer("x_tile", x.pointer), x.strides[0], length, x.strides[1])
        w = code.pointer("w", (held + lanes[0]).cast(microkernel.weights))
        tile.multiply(inputs, microkernel.packed(w, QUERIES, range(0, len(lanes) * self.v.lanes, self.v.lanes)))
        return tile.results()[1]

    def _score(self, start: Index, rows: Span, lanes: Sequence[Index]) -> None:
        """The first product, and the scale and masks after it."""
        v, key = self.v, start + rows.start
        keys = self.keys.pick([1, 0]).moved_to(self.keys.at(0, key))
        for i, products in enumerate(self._products(keys, rows.size, self.queries_transposed, lanes, keys.shape[1])):
            for lane, product in zip(lanes, products):
                masks = [v.load(x.at(self.first + lane, key + i), v.lanes, x.strides[0]) for x in self.masks]
                score = formulas.apply(v, self.softmax.score, [product, *masks])
                self._store(self.weights + (rows.start + i) * QUERIES, lane, score)

    def _online_softmax(self, keys: Index, lanes: Sequence[Index]) -> list[str]:
        """Turn scores into weights, relative to the highest so far. Returns what the earlier sums shrink by."""
        code, v = self.code, self.v
        maxima = [v.let(f"maximum{j}", self._load(self.row_max, lane)) for j, lane in enumerate(lanes)]
        with code.loop("key", keys) as key:
            for maximum, lane in zip(maxima, lanes):
                code.line(
                    f"{maximum} = {v('number_at_least', self._load(self.weights + key * QUERIES, lane), maximum)}"
                )
        degree = _EXP_DEGREES[DTYPES[self.microkernel.weights].itemsize]
        totals = v.start("total", len(lanes), v.constant(0))
        for (few,) in code.tiles([Loop("key", keys, self.microkernel.depth)]):
            rows = [self.weights + (few.start + i) * QUERIES for i in range(few.size)]
            for maximum, total, lane in zip(maxima, totals, lanes):
                weights = [self.softmax.exp(self._load(row, lane), maximum, degree) for row in rows]
                for weight in weights:
                    v.update(total, "add", weight)
                self._store_as_weights(self.weights, few.start, lane, list(map(self.softmax.without_nan, weights)))
        self._pad_weights(self.weights, keys, lanes)
        rescales = []
        for j, (maximum, total, lane) in enumerate(zip(maxima, totals, lanes)):
            rescales.append(
                v.let(
                    f"rescale{j}", self.softmax.without_nan(self.softmax.exp(self._load(self.row_max, lane), maximum))
                )
            )
            self._store(self.row_sum, lane, v("fma", self._load(self.row_sum, lane), rescales[j], total))
            self._store(self.row_max, lane, maximum)
        return rescales

    def _accumulate(
        self, start: Index, keys: Index, rows: Span, lanes: Sequence[Index], rescales: Sequence[str]
    ) -> None:
        """The second product, which is added to the earlier sums once those have been rescaled."""
        values = self.values.pick([1, 0]).moved_to(self.values.at(start, rows))
        for i, products in enumerate(self._products(values, rows.size, self.weights, lanes, keys)):
            row = self.sums + (rows.start + i) * QUERIES
            for lane, rescale, product in zip(lanes, rescales, products):
                self._store(row, lane, self.v("fma", self._load(row, lane), rescale, product))

    def _finish(self) -> None:
        """Divide by the sum of the weights, and transpose back into the result."""
        code, v = self.code, self.v
        for lane, units, square in self._squares(self.y.shape[1]):
            share = self.softmax.share(v.let("total", self._load(self.row_sum, lane)))
            with code.loop("row", units.size) as row:
                sums = self._load(self.sums + (units.start + row) * QUERIES, lane)
                code.line(f"{square}[{row}] = {v('mul', sums, share)}")
            code.line(code.call(transpose_function(v), square))
            with code.loop("row", minimum(self.count - lane, v.lanes)) as row:
                v.store(self.y.at(self.first + lane + row, units), [f"{square}[{row}]"], units.size)
