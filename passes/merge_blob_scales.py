"""Gives one scale to both sides of an op that only picks or moves elements, so that it can work on the bytes."""

from tnncc.errors import ShapeError
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.types import Quant
from tnncc.passes.manager import Context, graph_pass
from tnncc.quantization.selection import carries_bytes


def _annotate(node: Value, quant: Quant | None) -> None:
    node.known_type = node.type.replace(quant=quant)


def _inherited(node: Value) -> Quant | None:
    """The quantization parameters that `node`'s result would have if its operands were bytes."""
    quants = [x.type.quant for x in node.operands if x.type.quant and not x.is_constant]
    if len(quants) < len(node.operands):
        return None
    op = ops.QRelu() if isinstance(node.op, ops.Relu) else node.op
    try:
        qparams = op.result_type([x.type.replace(dtype=quant.dtype) for x, quant in zip(node.operands, quants)]).quant
    except ShapeError:
        return None
    return (
        qparams if qparams and qparams.axis == 1 else None
    )  # a convolution folds only its channels' scales into its weights


@graph_pass("merge-blob-scales")
def merge_blob_scales(graph: Graph, context: Context) -> None:
    """Share scales through ReLU and max pooling and, in the default method, through reshape and concat too.

    A ReLU or a max pooling passes its own, tighter range up to an input that nothing else reads, as in TNN. In every
    other case the range comes down from the input, so that no other reader loses range.
    """
    for node in reversed(graph.computed()):
        x = node.operands[0]
        narrows = isinstance(node.op, ops.Relu | ops.MaxPool) and node.type.quant and x.type.quant
        if narrows and x.only_user and not isinstance(x.op, ops.Concat):
            _annotate(x, node.type.quant)
    for node in graph.computed():
        if carries_bytes(node, context.scheme) and (quant := _inherited(node)):
            keeps_own = (
                context.scheme.is_tnn_method and isinstance(node.op, ops.Concat) and context.scheme.merge != "channel"
            )
            _annotate(node, node.type.quant if keeps_own else quant)
