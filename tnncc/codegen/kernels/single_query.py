"""Attention for one query at a time, as in a decoder's step. It reads each key and value once, in their own order.

Each lane has one key, so a block's scores are a short vector. The scratch has those, and then the result so far.
"""

import math
from collections.abc import Sequence

from tnncc.codegen.emit import formulas
from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.shuffles import across_lanes, transpose_function
from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.codegen.emit.vectors import Vectors, literal
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.codegen.kernels.online_softmax import LOWEST, OnlineSoftmax
from tnncc.ir import ops
from tnncc.ir.index import Index, minimum, round_up
from tnncc.ir.ops.attention import SINGLE_QUERY_KEYS

_SUM_VECTORS = 8  # of the result, that are held in registers at a time


def suits_single_queries(keys: MemRef, values: MemRef) -> bool:
    """Whether the features of each lie side by side."""
    return (keys.strides[0] == 1 or keys.shape[0] == 1) and (values.strides[1] == 1 or values.shape[1] == 1)


def single_queries(
    code: Kernel,
    op: ops.Attention,
    scratch: Pointer,
    y: MemRef,
    queries: MemRef,
    keys: MemRef,
    values: MemRef,
    *masks: MemRef,
) -> None:
    """The matrices are those of one head."""
    with code.loop("query", y.shape[0]) as query:
        rows = [x.pick([1]).moved_to(x.at(query)) for x in (y, queries, *masks)]
        _Query(code, op, scratch, keys, values).emit(rows[0], rows[1], rows[2:])


class _Query:
    def __init__(self, code: Kernel, op: ops.Attention, scratch: Pointer, keys: MemRef, values: MemRef) -> None:
        self.code = code
        self.v = Vectors(code, "f32")
        self.keys = keys
        self.values = values
        self.softmax = OnlineSoftmax(self.v, op, keys.shape[1])
        self.scores = scratch
        self.sums = scratch + SINGLE_QUERY_KEYS

    def emit(self, y: MemRef, query: MemRef, masks: Sequence[MemRef]) -> None:
        code, v, length = self.code, self.v, self.keys.shape[1]
        row_max, row_sum = v.let("row_max", v.constant(LOWEST)), v.let("row_sum", v.constant(0))
        code.line(f"memset({self.sums}, 0, {round_up(y.shape[0], v.lanes) * y.itemsize})")
        with code.loop("key_block", length, step=SINGLE_QUERY_KEYS) as start:
            count = code.count("key_count", length, start, SINGLE_QUERY_KEYS)
            maximum = self._score(query, masks, start, count, row_max)
            rescale = v.let("rescale", self.softmax.without_nan(self.softmax.exp(row_max, maximum)))
            v.let(row_max, maximum)
            v.let(row_sum, v("mul", row_sum, rescale))
            self._exponentiate(count, maximum, row_sum)
            self._accumulate(start, count, rescale)
        across_lanes(v, "add", row_sum)
        share = self.softmax.share(row_sum)
        for (units,) in code.tiles([Loop("unit", y.shape[0], v.lanes)]):
            v.store(y.at(units), [v("mul", v.load(self.sums + units.start, v.lanes), share)], units.size)

    def _score(self, query: MemRef, masks: Sequence[MemRef], start: Index, count: Index, row_max: str) -> str:
        """Returns the highest score so far. The lanes past the last key repeat it."""
        code, v = self.code, self.v
        square, maximum = code.array(v.ctype, "square", v.lanes), v.let("maximum", row_max)
        gathered = [
            Pointer(code.array("float", f"mask_lanes{i}", v.lanes), "f32", writable=True) for i in range(len(masks))
        ]
        with code.loop("key", count, step=v.lanes) as first:
            with code.loop("row", v.lanes) as lane:
                key = code.index("own_key", start + minimum(first + lane, count - 1))
                product = v.let("product", v.constant(0))
                for (units,) in code.tiles([Loop("unit", query.shape[0], _SUM_VECTORS * v.lanes)]):
                    for offset, size in v.chunks(units.size):
                        unit = units.start + offset
                        factors = self._padded(query.at(unit), size), self._padded(self.keys.at(unit, key), size)
                        v.let(product, v("fma", *factors, product))
                code.line(f"{square}[{lane}] = {product}")
                for lanes, mask in zip(gathered, masks):
                    v.store(lanes + lane, [v.load(mask.at(key), 1)], 1)
            code.line(code.call(transpose_function(v), square))  # so that adding rows adds up each key's lanes
            terms = [f"{square}[{row}]" for row in range(v.lanes)]
            while len(terms) > 1:
                terms = [v("add", *pair) for pair in zip(terms[::2], terms[1::2])]
            operands = [terms[0], *(v.load(lanes, v.lanes) for lanes in gathered)]
            score = v.let("score", formulas.apply(v, self.softmax.score, operands))
            v.store(self.scores + first, [score], v.lanes)
            v.let(maximum, v("number_at_least", score, maximum))
        across_lanes(v, "number_at_least", maximum)
        return maximum

    def _padded(self, pointer: Pointer, count: int) -> str:
        """`count` elements, and zeros in the other lanes."""
        v = self.v
        if count == v.lanes:
            return v.load(pointer, count)
        picks = (lane if lane < count else lane + v.lanes for lane in range(v.lanes))
        return v("shuffle", v.load(pointer, count), v.constant(0), *picks)

    def _exponentiate(self, count: Index, maximum: str, row_sum: str) -> None:
        code, v = self.code, self.v
        with code.loop("key", round_up(count, v.lanes), count) as key:
            code.line(f"{self.scores[key]} = {literal(-math.inf)}")
        with code.loop("key", count, step=v.lanes) as first:
            weights = self.softmax.exp(v.load(self.scores + first, v.lanes), maximum)
            v.update(row_sum, "add", weights)
            v.store(self.scores + first, [self.softmax.without_nan(weights)], v.lanes)

    def _accumulate(self, start: Index, count: Index, rescale: str) -> None:
        code, v = self.code, self.v
        for (units,) in code.tiles([Loop("unit", self.values.shape[1], _SUM_VECTORS * v.lanes)]):
            chunks = [(units.start + offset, size) for offset, size in v.chunks(units.size)]
            earlier = (v("mul", v.load(self.sums + unit, v.lanes), rescale) for unit, _ in chunks)
            sums = [v.let(f"weighted{i}", value) for i, value in enumerate(earlier)]
            with code.loop("key", count) as key:
                weight = v.let("weight", v.load(self.scores + key, 1))
                for total, (unit, size) in zip(sums, chunks):
                    v.let(total, v("fma", v.load(self.values.at(start + key, unit), size), weight, total))
            v.store(self.sums + units.start, sums, len(sums) * v.lanes)
