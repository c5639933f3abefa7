import math

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.ops.conv import as_image
from tnncc.ir.schedule import Schedule, is_tame
from tnncc.passes.manager import Context, graph_pass
from tnncc.targets import cost
from tnncc.targets.isa import ISA

_EXACT_IN_FLOAT32 = 1 << 24
_NARROWEST_STRIP = 20  # below this, tiles that stay within a row waste more than a chain saves


@graph_pass("select-kernels")
def select_kernels(graph: Graph, context: Context) -> None:
    """Give each convolution the algorithm and the tile that the cost model finds fastest."""
    bordered = _bordered(graph)
    for node in graph:
        if isinstance(node.op, ops.Conv):
            node.op = node.op.replace(schedule=_schedule(node, context.isa, bordered))


def _bordered(graph: Graph) -> set[Value]:
    """The values whose rows are likely to have a halo between them, once layouts are assigned."""
    found = {node.operands[0] for node in graph if isinstance(node.op, ops.Conv) and any(node.op.pads)}
    sharing = [node for node in graph if isinstance(node.op, ops.Concat | ops.Slice)]
    for node in (*reversed(sharing), *sharing):
        if found & {node, *node.operands}:
            found |= {node, *node.operands}
    return found


def _may_chain(image: Value, isa: ISA) -> bool:
    """Whether `fuse-strips` is likely to join the layers on both sides of this value."""
    reader = image.only_user
    layers = reader and all(isinstance(node.op, ops.Conv | ops.Pool) for node in (image, reader))
    if not (reader and layers and reader.operands[0] is image and image.type.rank == 4):
        return False
    return min(image.shape[2:]) >= _NARROWEST_STRIP and cost.leaves_cache(isa, image.type.nbytes)


def _schedule(node: Node[ops.Conv], isa: ISA, bordered: set[Value]) -> Schedule:
    op, (x, weights, bias, *extras) = node.op, node.operands
    result = as_image(node.shape)
    by_rows = _may_chain(x, isa) or _may_chain(node, isa)
    in_one_line = as_image(x.shape)[2:] == result[2:] and not bordered & {node, x, *extras} and not by_rows
    problem = cost.Problem(
        weights=as_image(weights.shape),
        result=result,
        input_bytes=x.type.nbytes,
        dtype=x.type.dtype,
        stride=op.stride,
        dilation=op.dilation,
        groups=op.groups,
        line=math.prod(result) // result[1] if in_one_line else result[3],
        weight_zeros=any(op.weight_zero),
        by_rows=by_rows,
        tame=x.type.dtype != "f32" and is_tame(weights.data.reshape(as_image(weights.shape)), op.groups, op.dilation),
    )
    if op.is_depthwise(weights.shape):
        if x.type.dtype == "f32":
            return cost.depthwise_schedule(isa, problem)
        largest_sum = 255 * int(np.abs(op.centred(weights.data)).reshape(op.groups, -1).sum(1).max())
        if 2 * largest_sum < _EXACT_IN_FLOAT32:
            largest_bias = int(np.abs(bias.data.astype(np.int64)).max())
            split = largest_bias + 2 * largest_sum > _EXACT_IN_FLOAT32
            return cost.depthwise_schedule(isa, problem).replace(split_bias=split)
    return cost.conv_schedule(isa, problem)
