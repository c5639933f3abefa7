from tnncc.ir.graph import Graph
from tnncc.passes.manager import Context, graph_pass


@graph_pass("dce")
def dce(graph: Graph, context: Context) -> None:
    """Remove what no output depends on. Inputs stay, as callers pass them."""
    graph.erase_dead()
