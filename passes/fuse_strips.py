"""Chains layers whose images are too large for the cache, so that they run together a few rows at a time."""

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.ops.strips import Strips
from tnncc.ir.ops.window import Windowed
from tnncc.ir.rewrite import Rewriter, apply_patterns, pattern
from tnncc.ir.sizes import typical
from tnncc.passes.manager import Context, graph_pass
from tnncc.schedules.problem import leaves_cache
from tnncc.targets.isa import Core

_MOST_REPEATED = 1 / 12  # of an image's rows, which two threads may both compute where their shares meet
_NARROWEST = 20  # pixels; in a narrower image, tiles that stay within a row waste more than a chain saves


def _works_by_rows(node: Value) -> bool:
    return isinstance(node.op, Windowed) and node.type.rank == 4 and bool(node.op.row_window(node.operand_types))


def _extend(node: Value, rw: Rewriter, core: Core) -> None:
    x, *others = node.operands
    if not (_works_by_rows(node) and (isinstance(x.op, Strips) or _works_by_rows(x))):
        return
    if not x.only_user or x in others:
        return rw.decline("the image is needed whole")
    if not leaves_cache(core, x.type.nbytes):
        return rw.decline("the image stays in the cache anyway")
    if typical(x.shape[3]) < _NARROWEST:
        return rw.decline("the image is too narrow")
    if (need := node.needs.operands[0]).fill[1:] and any(need.halo):
        return rw.decline("each channel has a padding value of its own")
    stages, counts = (x.op.stages, x.op.others) if isinstance(x.op, Strips) else ((x.op,), (len(x.operands) - 1,))
    chain, operands = Strips((*stages, node.op), (*counts, len(others))), [*x.operands, *others]
    if any(is_symbolic(*stage.window.kernel) for stage in chain.unfold([operand.type for operand in operands])):
        return
    unfolded = typical(chain).unfold([typical(operand.type) for operand in operands])
    height = typical(node.shape[2])
    images = [stage.result for stage in unfolded[:-1]]
    for image, held in zip(images, chain.rows_held(unfolded)):
        if held - image.shape[2] / height > _MOST_REPEATED * image.shape[2]:
            return rw.decline("threads would repeat too many of each other's rows")

    def footprint(rows: int) -> int:
        held = chain.replace(rows=rows).rows_held(unfolded)
        return sum(y.nbytes // y.shape[0] // y.shape[2] * n for y, n in zip(images, held))

    weights = sum(operand.type.nbytes for operand in operands if operand.is_constant)
    if footprint(1) + weights > core.cache_bytes:
        return rw.decline("even one row and the weights would not fit in the cache")
    rows = 1
    while rows < height and footprint(rows + 1) <= core.cache_bytes // 3:
        rows += 1
    rw.absorb(x)
    rw.replace(node, rw(chain.replace(rows=rows), *operands))


@graph_pass("fuse-strips")
def fuse_strips(graph: Graph, context: Context) -> None:
    """Run layers on large images together, a few rows at a time, so that what passes between them stays cached."""

    @pattern(ops.Conv, ops.Pool)
    def extend_chain(node: Value, rw: Rewriter) -> None:
        _extend(node, rw, context.core)

    apply_patterns(graph, [extend_chain], context.trace)
