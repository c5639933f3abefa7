"""Joins element-wise ops into one loop."""

from collections.abc import Callable
from typing import NamedTuple

from tnncc.ir import ops
from tnncc.ir.expression import Apply, Argument, Expression, Number
from tnncc.ir.graph import Value
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import QUANTIZED
from tnncc.passes.manager import pattern_pass

_MOST_OPS = 48
_MOST_OPERANDS = 8


class Body(NamedTuple):
    """An expression, and the values that its arguments stand for."""

    expression: Expression
    operands: tuple[Value, ...]

    @classmethod
    def of(cls, node: Value) -> "Body | None":
        """`node` as a body, if it is element-wise and runs in vector registers."""
        if isinstance(node.op, ops.Map):
            return cls(node.op.body, node.operands)
        if isinstance(node.op, ops.Elementwise) and node.op.vectorises(node.operand_types):
            return cls(Apply(node.op, tuple(map(Argument, range(len(node.operands))))), node.operands)
        return None

    def inline(self, value: Value, definition: "Body") -> "Body":
        """With `definition` in place of `value`. Its operands come first, and single numbers are written in."""
        operands: list[Value] = []
        remaining = [*(x for x in self.operands if x is not value), *definition.operands]
        rank = max(x.type.rank for x in remaining if not x.is_constant)

        def argument(x: Value) -> Expression:
            if x.is_constant and x.type.size == 1 and x.type.dtype == "f32" and x.type.rank <= rank:
                return Number(x.data.item())
            if x not in operands:
                operands.append(x)
            return Argument(operands.index(x))

        def bound(body: Body, bind: Callable[[Value], Expression]) -> Expression:
            return body.expression.substitute(dict(enumerate(map(bind, body.operands))))

        inner = bound(definition, argument)
        return Body(bound(self, lambda x: inner if x is value else argument(x)), tuple(operands))

    @property
    def is_too_large(self) -> bool:
        return self.expression.size > _MOST_OPS or len(self.operands) > _MOST_OPERANDS


@pattern(ops.Elementwise, ops.Map)
def absorb_producer(node: Value, rw: Rewriter) -> None:
    if not (body := Body.of(node)):
        return
    for producer in node.operands:
        if not (definition := Body.of(producer)):
            continue
        fused = body.inline(producer, definition)
        if not producer.only_user:
            rw.decline("the operand is needed elsewhere too")
        elif producer.type.size != node.type.size:
            rw.decline("the operand would be computed again for each element that it is broadcast to")
        elif producer.type.dtype in QUANTIZED and any(not x.is_constant and x is not producer for x in node.operands):
            rw.decline("the operand is cheaper to store as integers than its own operands are")
        elif fused.is_too_large:
            rw.decline("the loop would be too large")
        else:
            rw.absorb(producer)
            return rw.replace(node, rw(ops.Map(fused.expression), *fused.operands))


fuse_elementwise = pattern_pass("fuse-elementwise", "Join element-wise ops into one loop.", [absorb_producer])
