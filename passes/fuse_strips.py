"""Chains layers whose images are too large for the cache, so that they run together a few rows at a time."""

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.ops.strips import Strips, row_window
from tnncc.ir.rewrite import Rewriter, apply_patterns, pattern
from tnncc.passes.manager import Context, graph_pass
from tnncc.targets import cost
from tnncc.targets.isa import ISA

_MOST_REPEATED = 1 / 12  # of an image's rows, which two threads may both compute where their shares meet


def _extend(node: Value, rw: Rewriter, isa: ISA) -> None:
    x, *others = node.operands
    if not row_window(node.op) or not (isinstance(x.op, Strips) or row_window(x.op)):
        return
    if not x.only_user or x in others:
        return rw.decline("the image is needed whole")
    if not cost.leaves_cache(isa, x.type.nbytes):
        return rw.decline("the image stays in the cache anyway")
    if isinstance(node.op, ops.PackedConv) and len(node.op.conv.input_zero) > 1 and any(node.op.conv.pads):
        return rw.decline("each channel has a padding value of its own")
    stages, counts = (x.op.stages, x.op.others) if isinstance(x.op, Strips) else ((x.op,), (len(x.operands) - 1,))
    chain, operands = Strips((*stages, node.op), (*counts, len(others))), [*x.operands, *others]
    images = chain.images([operand.type for operand in operands])[1:-1]

    step = node.shape[2]
    for image, held in zip(images, chain.rows_held()):
        if held - image.shape[2] / step > _MOST_REPEATED * image.shape[2]:
            return rw.decline("threads would repeat too many of each other's rows")

    def footprint(rows: int) -> int:
        return sum(
            y.nbytes // y.shape[0] // y.shape[2] * n for y, n in zip(images, chain.replace(rows=rows).rows_held())
        )

    weights = sum(operand.type.nbytes for operand in operands if operand.is_constant)
    if footprint(1) + weights > isa.cache_bytes:
        return rw.decline("even one row and the weights would not fit in the cache")
    rows = 1
    while rows < node.shape[2] and footprint(rows + 1) <= isa.cache_bytes // 3:
        rows += 1
    rw.absorb(x)
    rw.replace(node, rw(chain.replace(rows=rows), *operands))


@graph_pass("fuse-strips")
def fuse_strips(graph: Graph, context: Context) -> None:
    """Run layers on large images together, a few rows at a time, so that what passes between them stays cached."""

    @pattern(ops.PackedConv, ops.Pool)
    def extend_chain(node: Value, rw: Rewriter) -> None:
        _extend(node, rw, context.isa)

    apply_patterns(graph, [extend_chain], context.trace)
