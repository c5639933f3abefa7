"""Moves element-wise work into the reduction before or after it, so that a variance, say, is one pass over memory."""

from tnncc.ir import ops
from tnncc.ir.expression import Argument
from tnncc.ir.graph import Node, Value
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.passes.fuse_elementwise import Body
from tnncc.passes.manager import pattern_pass


@pattern(ops.Reduce)
def absorb_terms(node: Node[ops.Reduce], rw: Rewriter) -> None:
    x = node.operands[0]
    if node.op.term or x.type.dtype != "f32" or not (terms := Body.of(x)):
        return
    if not x.only_user:
        return rw.decline("the terms are needed elsewhere too")
    fused = Body(Argument(0), (x,)).inline(x, terms)
    rw.absorb(x)
    rw.replace(node, rw(node.op.replace(term=fused.expression), *fused.operands))


@pattern(ops.Elementwise, ops.Map)
def absorb_finish(node: Value, rw: Rewriter) -> None:
    total = next((x for x in node.operands if isinstance(x.op, ops.Reduce)), None)
    if not (total and total.type.bare == node.type.bare and (body := Body.of(node))):
        return
    fused = body.inline(total, Body(total.op.finish or Argument(0), (total,)))
    if not total.only_user or fused.operands != (total,) or fused.is_too_large:
        return rw.decline("the result is needed as it is, or is combined with more than numbers")
    rw.absorb(total)
    rw.replace(node, rw(total.op.replace(finish=fused.expression), *total.operands))


fuse_reductions = pattern_pass(
    "fuse-reductions", "Move element-wise work into the reduction before or after it.", [absorb_terms, absorb_finish]
)
