"""Moves transposes and reshapes later, until they cancel or no longer part a convolution from its epilogue.

That is what turns a channels-last export, with a transpose on each side of every convolution, back into a plain graph.
"""

from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.passes.canonicalize import absorb_zero_padding, compose_transposes, drop_identity, skip_overwritten
from tnncc.passes.manager import pattern_pass

_LONGEST_CHAIN = 16


def _follows_conv(node: Value, reach: int = _LONGEST_CHAIN) -> bool:
    """Whether `node` is a convolution's result, or comes from one by element-wise ops alone."""
    if isinstance(node.op, ops.Conv | ops.QConv | ops.Pool):
        return True
    source = next((x for x in node.operands if x.shape == node.shape and x.is_computed), None)
    return bool(isinstance(node.op, ops.Elementwise) and reach and source and _follows_conv(source, reach - 1))


def _undo(rw: Rewriter, view: Value, x: Value) -> Value | None:
    """`x`, which broadcasts against the view's result, made to broadcast against its operand."""
    source = view.operands[0]
    if x.op == view.op and x.operands[0].shape == source.shape:
        return x.operands[0]
    shape = (1,) * (view.type.rank - x.type.rank) + x.shape
    if isinstance(view.op, ops.Transpose):
        return rw(view.op.inverse, ops.reshape(rw, x, shape))
    undone = view.op.before(source.shape, shape)
    return None if undone is None else ops.reshape(rw, x, undone)


@pattern(ops.Elementwise)
def sink_below_elementwise(node: Value, rw: Rewriter) -> None:
    views = [x for x in node.operands if isinstance(x.op, ops.Transpose | ops.Reshape) and x.shape == node.shape]
    for view in views:
        frees_conv = _follows_conv(view.operands[0]) and not any(map(_follows_conv, node.operands))
        may_cancel = isinstance(view.op, ops.Transpose) and all(x.is_constant or x.op == view.op for x in node.operands)
        if frees_conv or may_cancel:
            operands = [_undo(rw, view, x) for x in node.operands]
            if None in operands:
                return rw.decline("an operand varies along only some of the axes that the reshape mixes")
            return rw.replace(node, rw(view.op, rw(node.op, *operands)))


@pattern(ops.Pad)
def sink_below_pad(node: Node[ops.Pad], rw: Rewriter) -> None:
    if view := node.operands[0].produced_by(ops.Transpose):
        before, after = ([widths[axis] for axis in view.op.inverse.order] for widths in (node.op.before, node.op.after))
        rw.replace(node, rw(view.op, rw(node.op.replace(before=before, after=after), *view.operands)))


@pattern(ops.Concat)
def sink_below_concat(node: Node[ops.Concat], rw: Rewriter) -> None:
    view = node.operands[0].produced_by(ops.Transpose)
    if view and all(x.op == view.op for x in node.operands) and not node.type.is_quantized:
        joined = rw(ops.Concat(view.op.order[node.op.axis]), *(x.operands[0] for x in node.operands))
        rw.replace(node, rw(view.op, joined))


@pattern(ops.Elementwise)
def sink_interleave(node: Value, rw: Rewriter) -> None:
    """f(interleave(a, b)) -> interleave(f(a), f(b)), which gives each phase of a transposed convolution its epilogue"""
    woven, *others = node.operands
    if isinstance(woven.op, ops.Interleave) and woven.only_user and woven.shape == node.shape:
        if not all(x.is_constant and set(x.shape[-2:]) <= {1} for x in others):
            return rw.decline("another operand varies over the image")
        rw.replace(node, rw(woven.op, *(rw(node.op, phase, *others) for phase in woven.operands)))


sink_views = pattern_pass(
    "sink-views",
    "Move transposes and reshapes below element-wise ops, where they cancel or let those ops fuse.",
    [
        *(drop_identity, skip_overwritten, compose_transposes, absorb_zero_padding),
        *(sink_below_elementwise, sink_below_pad, sink_below_concat, sink_interleave),
    ],
)
