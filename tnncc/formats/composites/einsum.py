"""Einstein summation, spelled with transposes, reshapes and matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.sizes import require

Labels = list[str | int]  # a letter for each axis or, for those of an ellipsis, their place from its end


def _labels(term: str, rank: int) -> Labels:
    head, dots, tail = term.partition("...")
    hidden = rank - len(head) - len(tail)
    fits = (hidden >= 0 if dots else hidden == 0) and all(map(str.isalpha, head + tail))
    require(fits, f"'{term}' does not fit a tensor of rank {rank}")
    return [*head, *range(-hidden, 0), *tail]


def _arranged(b: Builder, x: Value, labels: Labels, *groups: Labels) -> Value:
    """With its axes in the order of `groups`. Any others are summed."""
    kept = [labels.index(label) for group in groups for label in group]
    if summed := [axis for axis in range(len(labels)) if axis not in kept]:
        x = ops.reduction(b, x, "sum", summed)
    return ops.reshape(b, b(ops.Transpose((*kept, *summed)), x), [x.shape[axis] for axis in kept])


def _diagonal(b: Builder, x: Value, labels: Labels) -> tuple[Value, Labels]:
    """With one axis for each label."""
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    places = np.einsum(np.arange(x.type.size).reshape(x.shape), list(map(distinct.index, labels)), range(len(distinct)))
    return b(ops.Gather(), ops.reshape(b, x, [-1]), places), distinct


def _product(b: Builder, x: Value, left: Labels, y: Value, right: Labels, needed: Labels) -> tuple[Value, Labels]:
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows = [label for label in left if label in needed and label not in right]
    columns = [label for label in right if label in needed and label not in left]
    x, y = _arranged(b, x, left, batch, rows, inner), _arranged(b, y, right, batch, inner, columns)
    height, width = x.shape[len(batch) :][: len(rows)], y.shape[len(batch) + len(inner) :]
    x = ops.reshape(b, x, (*x.shape[: len(batch)], math.prod(height), -1))
    y = ops.reshape(b, y, (*y.shape[: len(batch)], -1, math.prod(width)))
    z = b(ops.MatMul(), x, y)
    return ops.reshape(b, z, (*z.shape[:-2], *height, *width)), batch + rows + columns


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    require(sources.count(",") + 1 == len(operands), f"'{equation}' does not fit {len(operands)} operands")
    terms = [_labels(term, x.type.rank) for term, x in zip(sources.split(","), operands)]
    hidden = max(sum(isinstance(label, int) for label in term) for term in terms)
    if not arrow:
        target = "..." + "".join(sorted(c for c in sources if c.isalpha() and sources.count(c) == 1))
    result = _labels(target, len(target) + (hidden - 3) * ("..." in target))
    x, labels = _diagonal(b, operands[0], terms[0])
    for i in range(1, len(operands)):
        needed = result + [label for term in terms[i + 1 :] for label in term]
        x, labels = _product(b, x, labels, *_diagonal(b, operands[i], terms[i]), needed)
    return _arranged(b, x, labels, result)
