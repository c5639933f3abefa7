"""Takes out of a loop what is the same in every trip: loop-invariant code motion."""

from tnncc.ir.control import Carried, Load, Loop, Next
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.rewrite import Rewriter, apply_patterns, fold, pattern
from tnncc.passes.manager import Context, graph_pass


@pattern(Next)
def unchanged_variable(node: Node[Next], rw: Rewriter) -> None:
    """Some exporters carry all that a body reads, even its weights."""
    variable, new = node.operands
    (first,) = variable.operands
    if new is first or (isinstance(new.op, Carried) and new.operands[0] is variable):
        for load in variable.users:
            if isinstance(load.op, Load) and load.shape == first.shape and (load.users or load.is_output):
                rw.replace(load, first)


@graph_pass("simplify-loops")
def simplify_loops(graph: Graph, context: Context) -> None:
    """Move what is the same in every trip of a loop in front of it."""
    if not any(isinstance(block.op, Loop) for block in graph.blocks):
        return
    apply_patterns(graph, [unchanged_variable, fold], context.trace)
    graph.erase_dead()
    measures = {node.op.found: node for node in graph.measures}

    def is_invariant(node: Value) -> bool:
        sources = [*node.operands, *(measures[size] for size in node.sizes if size in measures)]
        return node.op.is_pure and all(x.owner is not node.owner for x in sources)

    for node in graph.computed():
        while node.owner and isinstance(node.owner.op, Loop) and is_invariant(node):
            graph.move_before(node, node.owner)
