"""Small constant matrices applied to vectors, as Winograd's transforms are, in the fewest operations."""

import itertools
from collections.abc import Sequence

import numpy as np

from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.types import FLOATS, Array

Terms = list[tuple[float, str]]


def transformed(v: Vectors, matrix: Array, loads: Sequence[str]) -> list[str]:
    """matrix @ values. Two columns, or two rows, that differ only in signs share their additions."""
    values = [v.let(f"d{j}", load) for j, load in enumerate(loads)]
    rows: list[Terms] = [[] for _ in matrix]
    pairs = _mirrored(matrix.T)
    for a, b in pairs:
        both = {True: v.let(f"sum{a}", v("add", values[a], values[b]))}
        both[False] = v.let(f"difference{a}", v("sub", values[a], values[b]))
        for terms, row in zip(rows, matrix):
            terms.append((row[a], both[row[a] * row[b] > 0]))
    for j in sorted(set(range(len(values))) - set(itertools.chain(*pairs))):
        for terms, row in zip(rows, matrix):
            terms.append((row[j], values[j]))
    for a, b in [] if pairs else _mirrored(matrix):
        shared: list[Terms] = []
        for name, sign in (("even", 1), ("odd", -1)):
            part = [(c, value) for c, other, value in zip(matrix[a], matrix[b], values) if c * other * sign > 0]
            unit = part[-1][0]
            value = v.let(f"{name}{a}", _sum(v, [(c / unit, x) for c, x in part]))
            shared.append([(unit, value), (unit * sign, value)])
        rows[a], rows[b] = ([part[side] for part in shared] for side in range(2))
    return [_sum(v, terms) for terms in rows]


def _sum(v: Vectors, terms: Terms) -> str:
    (factor, result), *rest = sorted(((c, x) for c, x in terms if abs(c) > 1e-12), key=lambda term: term[0] != 1)
    result = result if factor == 1 else v("mul", result, v.constant(factor))
    for c, x in rest:
        if abs(c) != 1 and v.dtype in FLOATS:
            result = v("fma", x, v.constant(c), result)
        else:  # the C compiler makes shifts of small whole factors
            result = v("add" if c > 0 else "sub", result, x if abs(c) == 1 else v("mul", x, v.constant(abs(c))))
    return result


def _mirrored(rows: Array) -> list[tuple[int, int]]:
    """The pairs of rows that are equal but for the signs of some entries."""
    pairs = itertools.combinations(range(len(rows)), 2)
    alike = [(a, b) for a, b in pairs if np.allclose(np.abs(rows[a]), np.abs(rows[b]))]
    return [(a, b) for a, b in alike if (rows[a] * rows[b]).min() < 0 < (rows[a] * rows[b]).max()]
