"""Checks that a graph is well formed. The pass manager runs this after every pass."""

import networkx as nx

from tnncc.errors import ShapeError, located
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Index, assuming, is_free
from tnncc.ir.op import Measure
from tnncc.ir.sizes import only_size, require, sizes_in
from tnncc.ir.types import TensorType


def verify(graph: Graph) -> None:
    try:
        nodes = list(graph)
    except nx.NetworkXUnfeasible:
        names = ", ".join(f"%{edge[0].name}" for edge in nx.find_cycle(graph.edges))
        raise ShapeError(f"the graph has a cycle through {names}") from None
    for node in graph.inputs:
        require(node.type.size, f"input '{node.name}' is the empty tensor {node.type}")
        require(all(not is_free(x) or _is_chosen(x) for x in node.shape), f"input '{node.name}' cannot be {node.type}")
    require(graph.outputs, "the graph has no outputs")
    for name, node in graph.outputs.items():
        require(node in graph, f"output '{name}' is not in the graph")
        if node.known_type:
            require(node.type.size, f"output '{name}' is the empty tensor {node.type}")
    for node in nodes:
        with located(node.label), assuming(graph.conditions):
            _verify_node(graph, node)
    _verify_sizes(graph)


def _is_chosen(extent: Index) -> bool:
    return (size := only_size(extent)) is not None and size.bound is None


def _verify_sizes(graph: Graph) -> None:
    known = set(graph.input_sizes)
    require(known.issuperset(sizes_in(*graph.conditions)), "a condition is on a size that no input has")
    for node in graph.computed():
        with located(node.label):
            if measure := node.produced_by(Measure):
                require(measure.op.found not in known, f"{measure.op.found} is set twice")
                require(not (node.users or node.is_output), "nothing may read its result")
            for size in node.sizes:
                require(size in known, f"no input has the size {size}, and no node before it sets that")
            known.update(sizes_in(node.op))


def _verify_node(graph: Graph, node: Value) -> None:
    require(graph.edges.in_degree(node) == len(node.operands), "an operand is not in the graph")
    if node.is_constant:
        actual = TensorType.of(node.data, node.type.quant).bare
    elif node.is_computed and all(value.known_type for value in (node, *node.operands)):
        actual = node.op.result_type(node.operand_types).bare
    else:
        return
    if actual != node.type.bare:
        scales = " with other scales" if str(actual) == str(node.type) else ""
        raise ShapeError(f"its type is {node.type}, but its operands give {actual}{scales}")
    require(node.is_constant or actual.size, f"its result is the empty tensor {actual}")
