"""Finds attention in the forms that exporters write: two products with a softmax between them.

Any element-wise ops may scale and mask the scores, and reshapes may regroup the heads on the way.
"""

from collections.abc import Sequence

import numpy as np

from tnncc.ir import ops
from tnncc.ir.expression import Apply, Argument, Expression, Number
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import Array, Shape, TensorType
from tnncc.passes.canonicalize import scalar
from tnncc.passes.fuse_elementwise import Body
from tnncc.passes.manager import pattern_pass

_LARGEST_HEAD = 1024  # its block of queries must stay in the cache
_LONGEST_CHAIN = 12
_LONGEST_MASK_CHAIN = 3


def _regroups(node: Value) -> bool:
    return isinstance(node.op, ops.Reshape) and node.shape[-2:] == node.operands[0].shape[-2:]


def _swaps(rank: int) -> ops.Transpose:
    return ops.Transpose((*range(rank - 2), rank - 1, rank - 2))


def _nan_guard(node: Value) -> list[Value]:
    """The nodes of where(not(equal(p, p)), 0, p), if that is what `node` is."""
    if isinstance(node.op, ops.Where):
        is_nan, zero, weights = node.operands
        if isinstance(is_nan.op, ops.Not) and zero.is_constant and not zero.data.any() and weights.shape == node.shape:
            (same,) = is_nan.operands
            if isinstance(same.op, ops.Equal) and same.operands == (weights, weights):
                return [node, is_nan, same]
    return []


def _scoring(node: Value, reach: int = _LONGEST_CHAIN) -> list[Value]:
    """The nodes that lead from a product to these scores, in their order."""
    if isinstance(node.op, ops.MatMul):
        return [node]
    if _regroups(node):
        sources: Sequence[Value] = node.operands
    elif Body.of(node) and not hasattr(node.op, "expand"):
        sources = [x for x in node.operands if x.shape == node.shape and x.is_computed]
    else:
        sources = []
    return next(([*chain, node] for x in sources if reach and (chain := _scoring(x, reach - 1))), [])


def _is_square(mask: Value) -> bool:
    """Whether it varies both by query and by key."""
    return mask.type.rank >= 2 and 1 not in mask.shape[-2:]


def _corners(mask: Value) -> tuple[Array, Array]:
    """A constant mask's values for the last query with the first key, and for the first query with the last key."""
    return mask.data[..., -1, 0].ravel()[0], mask.data[..., 0, -1].ravel()[0]


def _diagonal(mask: Value) -> int | None:
    """The `k` of `numpy.tri`, if a constant mask has one value up to that diagonal and another above it."""
    (rows, columns), (seen, hidden) = mask.data.shape[-2:], _corners(mask)
    if mask.type.size != rows * columns or mask.type.dtype not in ("f32", "bool") or seen == hidden:
        return None
    matrix = mask.data.reshape(rows, columns)
    k = int(np.count_nonzero(matrix[0] == seen)) - 1
    return k if np.array_equal(matrix, np.where(np.tri(rows, columns, k, bool), seen, hidden)) else None


def _is_made_of_vectors(mask: Value, reach: int = _LONGEST_MASK_CHAIN) -> bool:
    """Whether a few element-wise ops give it from values that vary only by query, or only by key."""
    if not _is_square(mask):
        return True
    if mask.is_constant:
        return _diagonal(mask) is not None
    body = Body.of(mask) if reach and not hasattr(mask.op, "expand") else None
    return body is not None and all(_is_made_of_vectors(x, reach - 1) for x in body.operands)


class _Score:
    """The scores as an expression, whose operands all broadcast against one grouping of the heads."""

    def __init__(self, rw: Rewriter, heads: Shape) -> None:
        self.rw, self.heads = rw, heads
        self.masks: list[Value | None] = []

    def regrouped(self, x: Value, reader: Value) -> Value | None:
        if reader.shape[:-2] == self.heads:
            return x
        shape = (1,) * (reader.type.rank - x.type.rank) + x.shape
        heads = ops.Reshape(reader.shape[:-2]).before(self.heads, shape[:-2])
        return None if heads is None else ops.reshape(self.rw, x, (*heads, *shape[-2:]))

    def expression(self, chain: Sequence[Value], products: Expression) -> Expression:
        for source, node in zip(chain, chain[1:]):  # noqa: RUF007
            if body := Body.of(node):
                terms = (products if x is source else self._term(x, node) for x in body.operands)
                products = body.expression.substitute(dict(enumerate(terms)))
        return products

    def _term(self, x: Value, reader: Value) -> Expression:
        if x.is_constant and x.type.size == 1 and x.type.dtype == "f32":
            return Number(x.data.item())
        # A mask with an element for each query and key would take as much memory as the scores that are saved.
        if _is_square(x) and _is_made_of_vectors(x):
            if x.is_constant:
                return self._term(self._from_positions(x), reader)
            body = Body.of(x)
            assert body
            return body.expression.substitute({i: self._term(each, reader) for i, each in enumerate(body.operands)})
        self.masks.append(self.regrouped(x, reader))
        return Argument(len(self.masks))

    def _from_positions(self, triangle: Value) -> Value:
        """The same causal mask, computed from each query's and key's position. It is added unfolded."""
        rw, (rows, columns), diagonal = self.rw, triangle.data.shape[-2:], _diagonal(triangle)
        assert diagonal is not None
        last_seen = rw.constant(np.arange(rows, dtype=np.float32)[:, None] + diagonal)
        keys = rw.constant(np.arange(columns, dtype=np.float32))
        is_hidden = rw.add(ops.Less(), [last_seen, keys], TensorType((rows, columns), "bool"))
        seen, hidden = (rw.constant(value) for value in _corners(triangle))
        return rw.add(ops.Where(), [is_hidden, hidden, seen], TensorType((rows, columns), triangle.type.dtype))


def _unscaled(x: Value, products: Expression) -> tuple[Value, Expression]:
    """A factor of the queries or the keys costs nothing in the score."""
    if isinstance(x.op, ops.Mul | ops.Div) and (factor := scalar(x)) is not None:
        return x.operands[0], Apply(x.op, (products, Number(factor)))
    return x, products


@pattern(ops.MatMul)
def zero_rows_after_product(node: Node[ops.MatMul], rw: Rewriter) -> None:
    """where(rows, 0, p) @ v -> where(rows, 0, p @ v). ONNX's Attention op does this to queries that are all masked."""
    left, values = node.operands
    if not (isinstance(left.op, ops.Where) and left.only_user):
        return
    rows, zero, weights = left.operands
    zeroes_rows = rows.shape[-1:] == (1,) and zero.is_constant and not zero.data.any() and weights.shape == left.shape
    if zeroes_rows and _softmax_before(weights):
        y = rw(node.op, weights, values)
        rw.replace(node, y if rows.is_constant and not rows.data.any() else rw(ops.Where(), rows, 0.0, y))


@pattern(ops.MatMul)
def attention(node: Node[ops.MatMul], rw: Rewriter) -> None:
    left, right = node.operands
    is_transposed = right.op == _swaps(right.type.rank) and _softmax_before(right.operands[0]) is not None
    if not (found := _softmax_before(right.operands[0] if is_transposed else left)):
        return
    softmax, after = found
    if softmax.op != ops.Softmax(softmax.type.rank - 1) or not (chain := _scoring(softmax.operands[0])):
        return
    inner = {*chain, softmax, *after}
    if is_transposed:
        inner.add(right)
    if any(x.is_output or not inner.issuperset(set(x.users) - {node}) for x in inner):
        return rw.decline("the scores or the weights are needed as they are")
    values = rw(_swaps(left.type.rank), left) if is_transposed else right
    queries, products = _unscaled(chain[0].operands[0], Argument(0))
    keys, products = _unscaled(chain[0].operands[1], products)
    depths = queries.shape[-1], values.shape[-1]
    if is_symbolic(*depths) or max(depths) > _LARGEST_HEAD:
        return rw.decline("the heads are too large")
    if (right if is_transposed else left).shape[:-2] != node.shape[:-2]:
        return rw.decline("several sets of values share the weights")
    score = _Score(rw, max((x.shape[:-2] for x in (*chain, softmax, *after)), key=len))
    expression = score.expression(chain, products)
    operands = [score.regrouped(*pair) for pair in ((queries, chain[0]), (keys, chain[0]), (values, node))]
    if None in operands or None in score.masks:
        return rw.decline("an operand does not suit the way that the heads are grouped")
    rw.absorb(*chain, softmax)
    tolerates_bfloat = node.op.tolerates_bfloat and chain[0].op.tolerates_bfloat
    op = ops.Attention(None if expression == Argument(0) else expression, any(map(_nan_guard, after)), tolerates_bfloat)
    y = rw(op, *operands, *score.masks)
    y = ops.reshape(rw, y, (*node.shape[:-2], *y.shape[-2:]))
    rw.replace(node, rw(_swaps(y.type.rank), y) if is_transposed else y)


def _softmax_before(weights: Value) -> tuple[Value, list[Value]] | None:
    """The softmax that gave these weights, and the nodes since."""
    since: list[Value] = []
    while nodes := [weights] if _regroups(weights) else _nan_guard(weights):
        since, weights = since + nodes, weights.operands[-1]
    return (weights, since) if isinstance(weights.op, ops.Softmax) else None


fuse_attention = pattern_pass(
    "fuse-attention",
    "Join two products and the softmax between them into one op.",
    [zero_rows_after_product, attention],
)
