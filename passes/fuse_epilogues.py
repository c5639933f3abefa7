"""Moves element-wise work into the convolution or pooling before it, where it happens in registers."""

from tnncc.ir import ops
from tnncc.ir.expression import Argument
from tnncc.ir.graph import Value
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import QUANTIZED
from tnncc.passes.fuse_elementwise import Body
from tnncc.passes.manager import pattern_pass

_NARROW = (*QUANTIZED, "f16", "bf16")


def _fuse(node: Value, rw: Rewriter) -> None:
    if not (body := Body.of(node)):
        return
    # The producer that runs last goes first, since the other operands exist by then.
    for producer in sorted(node.operands, key=lambda x: x.position, reverse=True):
        op = producer.op
        if not isinstance(op, ops.WithEpilogue):
            continue
        own, extras = producer.operands[: op.own_operands], producer.operands[op.own_operands :]
        # In its own epilogue, `producer` stands for the raw result.
        fused = body.inline(producer, Body(op.epilogue or Argument(0), (producer, *extras)))
        if not producer.only_user:
            rw.decline("the result is needed as it is")
        elif producer.shape != node.shape:
            rw.decline("the result is broadcast")
        elif producer.type.dtype in _NARROW and node.type.dtype not in _NARROW:
            rw.decline("the result is cheaper to store than what is made of it")
        elif fused.is_too_large:
            rw.decline("the epilogue would be too large")
        else:
            rw.absorb(producer)
            return rw.replace(node, rw(op.replace(epilogue=fused.expression), *own, *fused.operands[1:]))


@pattern(ops.Elementwise, ops.Map)
def absorb_activation(node: Value, rw: Rewriter) -> None:
    if len({x for x in node.operands if not x.is_constant}) == 1:
        _fuse(node, rw)


@pattern(ops.Elementwise, ops.Map)
def absorb_residual(node: Value, rw: Rewriter) -> None:
    _fuse(node, rw)


fuse_activations = pattern_pass(
    "fuse-activations", "Move activations into the convolution or pooling before them.", [absorb_activation]
)
fuse_residuals = pattern_pass(
    "fuse-residuals", "Move residual adds, and what follows them, into a convolution.", [absorb_residual]
)
