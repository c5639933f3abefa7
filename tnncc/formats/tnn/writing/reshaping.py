"""Prepares a graph with symbolic sizes for TNN's `Reshape`, which runs the files at another shape than they hold."""

from tnncc.formats.tnn.writing.legalize import LOWEST, padded
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.rewrite import Rewriter, pattern


def keeps_first_pads(node: Value) -> bool:
    """Whether TNN would give this layer the wrong size at another shape.

    Its pooling trims the bottom and right pads to what the first shape needs, and then keeps them.
    """
    op = node.op
    if not isinstance(op, ops.Pool) or max(op.stride) == 1 or not any(map(is_symbolic, node.operands[0].shape[2:])):
        return False
    is_same_padding = any(map(is_symbolic, op.pads))  # TNN works that out again for each shape
    return not is_same_padding and any(is_symbolic(pad) or pad for pad in op.window.pads)


@pattern(ops.Pool)
def pad_before_pooling(node: Value, rw: Rewriter) -> None:
    op, x = node.op, node.operands[0]
    if not keeps_first_pads(node) or x.type.dtype != "f32" or op.dilation != (1, 1):
        return
    # Rounding the count of windows up is the same as a further `stride - 1` cells of padding.
    overhang = [stride - 1 if is_symbolic(extra) else extra for extra, stride in zip(op.overhang, op.stride)]
    pads = (*op.pads[:2], op.pads[2] + overhang[0], op.pads[3] + overhang[1])
    plain = type(op)(op.kernel, op.stride)
    if plain.window._replace(pads=pads).positions(x.type) != list(node.shape[2:]):
        return
    if isinstance(op, ops.MaxPool) and not op.may_be_empty(x.shape[2:]):
        rw.replace(node, rw(plain, padded(rw, x, pads, LOWEST)))
    elif isinstance(op, ops.AveragePool) and op.count_pads and not any(overhang):
        rw.replace(node, rw(plain, padded(rw, x, pads)))
