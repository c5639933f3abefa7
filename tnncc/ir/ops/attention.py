"""Attention as one op, so that its scores never go to memory."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc.ir.builder import Builder
from tnncc.ir.expression import Expression
from tnncc.ir.graph import Value
from tnncc.ir.index import is_symbolic, most, round_up
from tnncc.ir.needs import Need, Needs
from tnncc.ir.op import Op
from tnncc.ir.ops.conv import MatMul
from tnncc.ir.ops.elementwise import Equal, Where
from tnncc.ir.ops.norm import Softmax
from tnncc.ir.schedule import AttentionTiles
from tnncc.ir.sizes import require, require_same
from tnncc.ir.types import ALIGNMENT, Array, TensorType

QUERIES = KEYS = 96  # the kernel holds so many of each at a time, unless its schedule has more keys
SINGLE_QUERY_KEYS = 512  # the same, when it takes one query at a time


class Attention(Op, name="attention"):
    """attention(queries, keys, values, *extras) is softmax(score(queries @ keys, *extras)) @ values.

    The softmax is along the last axis. With `zeroes_nan`, weights that it makes NaN, as for a query whose keys are all
    masked, are zeros. On bfloat16 its result is float32, and a kernel rounds the weights too.
    """

    score: Expression | None = None
    zeroes_nan: bool = False
    tolerates_bfloat: bool = False  # as `matmul` has it
    schedule: AttentionTiles | None = None

    def infer(self, queries: TensorType, keys: TensorType, values: TensorType, *extras: TensorType) -> TensorType:
        is_alike = queries.dtype == keys.dtype == values.dtype in ("f32", "bf16")
        require(is_alike, f"attention cannot take {queries}, {keys} and {values}")
        queries, keys, values = (TensorType(x.shape) for x in (queries, keys, values))
        products = MatMul().infer(queries, keys)
        require(self.score or not extras, "masks need a score")
        scores = self.score.infer([products, *extras]) if self.score else products
        require_same(scores.shape, products.shape, f"the score turns {products} into {scores}")
        require(not is_symbolic(queries.shape[-1], values.shape[-1]), f"{queries} and {values} need a fixed last axis")
        return MatMul().infer(Softmax(scores.rank - 1).infer(scores), values)

    def reference(self, queries: Array, keys: Array, values: Array, *extras: Array) -> Array:
        queries, keys, values = (x.astype(np.float32, copy=False) for x in (queries, keys, values))
        scores = self.score.evaluate([queries @ keys, *extras]) if self.score else queries @ keys
        weights = Softmax(-1).reference(scores).astype(np.float32)
        return (np.fmax(weights, 0) if self.zeroes_nan else weights) @ values

    def unfused(self, b: Builder, queries: Value, keys: Value, values: Value, *extras: Value) -> Value:
        """The same as two products with a softmax between them, in ops that have kernels."""
        scores = b(MatMul(), queries, keys)
        if self.score:
            scores = self.score.fold([scores, *extras].__getitem__, b.constant, b)
        weights = Softmax(scores.type.rank - 1).expand(b, scores)
        if self.zeroes_nan:
            weights = b(Where(), b(Equal(), weights, weights), weights, 0.0)
        return b(MatMul(), weights, values)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 2 * math.prod(result.shape[:-1]) * operands[1].shape[-1] * (operands[0].shape[-1] + result.shape[-1])

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        """Each lane has one query. Keys and values may lie at any strides, unless the schedule says otherwise."""
        queries, keys, values, *extras = operands
        masks = [Need(x.rank - 2, overread=ALIGNMENT) if x.shape[-2:-1] not in ((), (1,)) else Need() for x in extras]
        order = (0, 2, 1, 3) if result.rank == 4 else None  # what follows joins each query's heads
        tiles = self.schedule or AttentionTiles()
        panels = tiles.panel_rows(queries.shape[-1], result.shape[-1]) * round_up(QUERIES, tiles.queries)
        one_query = SINGLE_QUERY_KEYS + round_up(result.shape[-1], ALIGNMENT)
        scratch = max(panels + tiles.block_keys * tiles.queries, one_query)
        read = [Need(), Need()]
        if tiles.reads_runs:
            read = [Need(x.rank - 2, overread=x.itemsize, aligned=True) for x in (keys, values)]
        if tiles.singly and most(queries.shape[-2]) <= tiles.singly:
            read, masks = [Need(keys.rank - 2), Need(values.rank - 1)], [Need()] * len(extras)
        own = [Need(queries.rank - 1), *read]
        return Needs([*own, *masks], Need(result.rank - 1, order=order), scratch * result.itemsize)
