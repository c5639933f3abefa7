from tnncc.errors import located
from tnncc.ir.graph import Graph
from tnncc.ir.sizes import require
from tnncc.passes.manager import Context, graph_pass


@graph_pass("infer-shapes")
def infer_shapes(graph: Graph, context: Context) -> None:
    """Give every value its type, by asking its op."""
    for node in graph.computed():
        with located(node.label), graph.noting(node.layer_names[0], node.owner):
            inferred = node.op.result_type(node.operand_types).bare
            node.known_type = node.known_type or inferred
            require(node.type.bare == inferred, f"its type is {node.type}, but its operands give {inferred}")
