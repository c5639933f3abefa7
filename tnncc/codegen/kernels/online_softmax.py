"""The arithmetic that both of attention's kernels share."""

import math

import numpy as np

from tnncc.codegen.emit.tracing import Traced, variables_of
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir import ops
from tnncc.ir.expression import Apply, Argument, Expression, Number
from tnncc.ir.index import Index, possibly
from tnncc.ir.lanes import exp2_by_fraction, small_exp2

LOWEST = float(np.finfo(np.float32).min)  # the first row maximum. From -inf, a masked score's distance would be NaN
FULL_DEGREE = 5  # of the exponential's polynomial


class OnlineSoftmax:
    def __init__(self, v: Vectors, op: ops.Attention, keys: Index) -> None:
        self.v = v
        self.zeroes_nan = op.zeroes_nan
        self.keys = keys
        self.score, self._factor = _without_last_factor(op.score)

    @property
    def leaves_products(self) -> bool:
        """Whether the scores are the products themselves."""
        return self.score in (None, Argument(0))

    def exp(self, score: str, maximum: str, degree: int = FULL_DEGREE) -> str:
        """exp((score - maximum) * factor)"""
        exp2 = exp2_by_fraction if self.v.has("fraction") else small_exp2
        power = (Traced(score) - Traced(maximum)) * (self._factor * math.log2(math.e))
        return variables_of(self.v, [exp2(power, degree)])[0]

    def without_nan(self, weight: str) -> str:
        """A query's total stays NaN, and that gives all its weights a share of 0 in the end."""
        return self.v("number_at_least", weight, self.v.constant(0)) if self.zeroes_nan else weight

    def share(self, total: str) -> str:
        """A variable for what the sums are multiplied by, given the total of their weights."""
        v, zero = self.v, self.v.constant(0)
        share = v("div", v.constant(1), total)
        if self.zeroes_nan:
            share = v("if_less", zero, total, share, zero)
        share = v.let("share", share)
        if possibly(self.keys < 1):
            with v.code.block(f"if {self.keys} < 1"):
                v.let(share, zero)
        return share


def _without_last_factor(score: Expression | None) -> tuple[Expression | None, float]:
    """A score that ends by scaling, as most do that have no mask, leaves that to the exponential's own multiply."""
    factor = 1.0
    while isinstance(score, Apply) and isinstance(score.op, ops.Mul | ops.Div):
        rest, number = score.operands
        if not (isinstance(number, Number) and 2**-10 < number.value < 2**10):
            break
        factor *= number.value if isinstance(score.op, ops.Mul) else 1 / number.value
        score = rest
    return score, factor
