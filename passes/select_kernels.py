"""Asks the cost model how to compute each layer that multiplies."""

from dataclasses import replace

from tnncc.errors import located
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.ops.conv import as_image
from tnncc.ir.schedule import Schedule
from tnncc.microkernels.depthwise import DepthwiseLayer
from tnncc.passes.manager import Context, graph_pass
from tnncc.schedules import depthwise, products, search
from tnncc.schedules.problem import Problem


@graph_pass("select-kernels")
def select_kernels(graph: Graph, context: Context) -> None:
    """Give each layer that multiplies the algorithm and the microkernel that the cost model finds fastest."""
    for node in graph:
        with located(node.label):
            if schedule := _schedule(node, context):
                node.op = node.op.replace(schedule=schedule)


def _schedule(node: Value, context: Context) -> Schedule | None:
    core, operands = context.core, node.operands
    match node.op:
        case ops.Conv():
            return _conv_schedule(node, context)
        case ops.MatMul():
            return products.matmul(core, operands[0].type, node.type)
        case ops.Attention():
            return products.attention(core, operands[1].type, node.type)
        case ops.Recurrent():
            return products.recurrent(core, operands[0].type, operands[0].known_data, operands[1].type)
    return None


def _conv_schedule(node: Value, context: Context) -> Schedule:
    x, weights, bias, *_ = node.operands
    if node.op.is_depthwise(weights.shape):
        layer = DepthwiseLayer(node.op, x.type.dtype, weights.data, bias.data)
        if schedule := depthwise.best_schedule(context.core, layer):
            return schedule
    problem = replace(Problem.of(node.op, node.operand_types, node.type), has_constant_bias=bias.is_constant)
    filters = weights.data.reshape(as_image(weights.shape))
    return search.best_algorithm(context.core, problem, filters, context.packing.packings(weights))
