import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Node
from tnncc.ir.ops.conv import as_image
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.schedule import Depthwise
from tnncc.passes.manager import pattern_pass


@pattern(ops.Conv)
def pack(node: Node[ops.Conv], rw: Rewriter) -> None:
    op, (x, weights, bias, *extras) = node.op, node.operands
    if op.schedule is None:
        return rw.decline("no kernel is selected")
    filters = weights.data.reshape(as_image(weights.shape))
    if x.type.dtype != "f32":
        bias = rw.constant(bias.data + op.input_zero_term(filters))
        if isinstance(op.schedule, Depthwise):
            filters = op.centred(filters).astype(np.float32)
    rw.replace(node, rw(ops.PackedConv(op, weights.shape), x, op.schedule.pack(filters, op.groups), bias, *extras))


pack_weights = pattern_pass(
    "pack-weights", "Put each convolution's weights in the order that its kernel reads.", [pack]
)
