"""The last choice of a convolution's schedule. A tile's rows must lie evenly spaced, so it waits for the layouts."""

from collections.abc import Sequence

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.memory import constant_order
from tnncc.ir.op import Op
from tnncc.ir.ops.conv import as_image
from tnncc.ir.schedule import Depthwise, Gemm
from tnncc.ir.strides import broadcast_strides, dense_strides, merged_axes
from tnncc.ir.types import Shape, TensorType
from tnncc.passes.manager import Context, graph_pass
from tnncc.schedules import depthwise, search
from tnncc.schedules.problem import Problem


@graph_pass("choose-tiles")
def choose_tiles(graph: Graph, context: Context) -> None:
    """Give each convolution the register tile that the cost model finds fastest, now that its strides are known."""
    for node in graph:
        if isinstance(node.op, ops.Conv):
            node.op = _tiled(node.op, node.operand_types, node.type, node.operands[1:], _line(node), context)
        elif isinstance(node.op, ops.Strips):
            pairs = zip(node.op.unfold(node.operand_types), node.op.split(node.operands))
            stages = [_tiled(*stage[:3], others, None, context) for stage, (_, others) in pairs]
            node.op = node.op.replace(stages=stages)


def _tiled(
    op: Op,
    operands: Sequence[TensorType],
    result: TensorType,
    others: Sequence[Value],
    line: int | None,
    context: Context,
) -> Op:
    """`others` are its operands after the first. With no `line`, tiles keep to their rows."""
    if not (isinstance(op, ops.Conv) and (schedule := op.schedule)):
        return op
    problem, weights = Problem.of(op, operands, result), others[0]
    if isinstance(schedule, Depthwise):
        return op.replace(schedule=depthwise.tiled(context.core, problem, schedule))
    if isinstance(schedule, Gemm):
        schedule = schedule.replace(by_rows=line is None)
    panels = context.packing.panels(weights, schedule)
    schedule = search.tiled(context.core, problem, schedule, line or result.shape[3], panels)
    context.packing.record(weights, schedule)
    return op.replace(schedule=schedule)


def _line(node: Node[ops.Conv]) -> int:
    """How many pixels in a row lie evenly spaced in the input, the result and every other operand."""
    needs, rank, result = node.needs.operands, node.type.rank, node.type.placed.strides
    batch, channel, row, column = (*node.operands[0].type.placed.strides, 0, 0)[:4]
    strides: list[Shape] = [(batch, channel, row * node.op.stride[0], column * node.op.stride[1]), result]
    for x, need in zip(node.operands[3:], needs[3:]):
        own = (
            dense_strides(x.shape, constant_order(x.type.rank, need, result))
            if x.is_constant
            else x.type.placed.strides
        )
        strides.append(broadcast_strides(x.shape, own, rank))
    batch, _, height, width = as_image(node.shape)
    return merged_axes((batch, 1, height, width), [(*each, 0, 0)[:4] for each in strides])[0][-1]
