import numpy as np

from tnncc.errors import located
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Node
from tnncc.ir.ops.conv import as_image
from tnncc.ir.schedule import EXACT_IN_FLOAT32, Depthwise, Gemm, Schedule, reads_whole_rows
from tnncc.ir.types import BYTES, DTYPES, QUANTIZED, WIDE_LIMIT
from tnncc.passes.manager import Context, graph_pass
from tnncc.targets import cost
from tnncc.targets.isa import Core, MultiplyStep, fits_16_bits

_EXACT_IN_WINOGRAD = 1 << 25  # of the sign and 31 bits, its gain of 576 takes 6


@graph_pass("select-kernels")
def select_kernels(graph: Graph, context: Context) -> None:
    """Give each convolution the algorithm and the multiply step that the cost model finds fastest."""
    for node in graph:
        if conv := node.produced_by(ops.Conv):
            with located(conv.label):
                conv.op = conv.op.replace(schedule=_depthwise(conv, context.core) or _dense(conv, context))


def _depthwise(node: Node[ops.Conv], core: Core) -> Schedule | None:
    op, (x, weights, bias, *_) = node.op, node.operands
    if not op.is_depthwise(weights.shape):
        return None
    if x.type.dtype not in QUANTIZED:
        step = core.isa.steps_for(bias.type.dtype)[0]  # bfloat16 is multiplied as float32
        return Depthwise(step.name, lanes=step.n, weights=step.weights)
    for step in core.isa.steps:
        if step.stack and step.inputs == x.type.dtype and not any(op.weight_zero):
            return Depthwise(step.name, lanes=step.n, weights=step.weights, depth=step.k)
    if (channels := core.isa.channel_step) and x.type.dtype in BYTES and not any(op.weight_zero):
        together = len(channels.products)
        rows = np.pad(weights.data, [(0, 0)] * (weights.type.rank - 1) + [(0, -weights.shape[-1] % together)])
        if fits_16_bits([rows[..., i::together] for i in range(together)], x.type.dtype):
            return Depthwise(channels.name, lanes=channels.lanes, weights=weights.type.dtype)
    # Integers are multiplied as floats, which is exact while the sums stay small.
    reach = 2 * 255 if x.type.dtype in BYTES else WIDE_LIMIT  # a zero point's term may be as large as the sum
    largest_sum = reach * int(np.abs(op.centred(weights.data)).reshape(op.groups, -1).sum(1).max())
    largest_bias = int(np.abs(bias.data.astype(np.int64)).max())
    if largest_sum >= EXACT_IN_FLOAT32:
        return None
    step = core.isa.steps_for("f32")[0]
    return Depthwise(step.name, lanes=step.n, split_bias=largest_bias + largest_sum > EXACT_IN_FLOAT32)


def _dense(node: Node[ops.Conv], context: Context) -> Schedule:
    core, problem = context.core, cost.Problem.of(node.op, node.operand_types, node.type)
    steps = [step for step in core.isa.steps_for(node.operands[0].type.dtype) if _is_exact(step, node)]
    if "i16" in core.isa.vectors and _survives_wrapping(node):  # its transforms are made in those
        steps += core.isa.steps_for("i16")
    if problem.dtype == "bf16":  # for Winograd's algorithm
        steps += core.isa.steps_for("f32")
    shared = frozenset(context.panels_of(node.operands[1].data))
    return cost.best_algorithm(core, problem, tuple(steps), shared)


def _survives_wrapping(node: Node[ops.Conv]) -> bool:
    """Whether a convolution of bytes has sums that are small enough for Winograd's exact form to recover."""
    x, weights = node.operands[:2]
    if x.type.dtype not in BYTES or any(node.op.weight_zero) or weights.shape[2:] != (3, 3):
        return False
    rows, bounds = weights.data.reshape(len(weights.data), -1), np.iinfo(DTYPES[x.type.dtype])
    above, below = (pick(rows, 0).sum(1, np.int64) for pick in (np.maximum, np.minimum))
    extremes = above * bounds.max + below * bounds.min, above * bounds.min + below * bounds.max
    return bool(np.abs(extremes).max() < _EXACT_IN_WINOGRAD)


def _is_exact(step: MultiplyStep, node: Node[ops.Conv]) -> bool:
    if not step.narrow_sum:
        return True
    weights = node.operands[1].data.reshape(as_image(node.operands[1].shape))
    order = Gemm(whole_rows=reads_whole_rows(weights.shape, node.op.groups, node.op.dilation, step.k))
    return step.cannot_saturate(order.as_runs(weights))
