"""Checks that a graph is well formed. The pass manager runs this after every pass."""

import operator

import networkx as nx

from tnncc.errors import ShapeError, located
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Index, Size, assuming, is_symbolic
from tnncc.ir.op import Measure
from tnncc.ir.sizes import only_size, require, sizes_in
from tnncc.ir.types import TensorType

# For each node that has passed: what it was then, and the sizes that it uses.
Verified = dict[Value, tuple[tuple[object, ...], list[Size]]]


def verify(graph: Graph, verified: Verified | None = None) -> None:
    """A pass changes few nodes, so a caller that keeps `verified` between passes spares the others a second look."""
    verified = {} if verified is None else verified
    try:
        nodes = list(graph)
    except nx.NetworkXUnfeasible:
        names = ", ".join(f"%{edge[0].name}" for edge in nx.find_cycle(graph.edges))
        raise ShapeError(f"the graph has a cycle through {names}") from None
    for node in graph.inputs:
        require(node.type.size, f"input '{node.name}' is the empty tensor {node.type}")
        require(
            all(not is_symbolic(x) or _is_chosen(x) for x in node.shape), f"input '{node.name}' cannot be {node.type}"
        )
    require(graph.outputs, "the graph has no outputs")
    for name, node in graph.outputs.items():
        require(node in graph, f"output '{name}' is not in the graph")
        if node.known_type:
            require(node.type.size, f"output '{name}' is the empty tensor {node.type}")
    for node in nodes:
        state = (node.op, node.known_type, node.known_data, *(x.known_type for x in node.operands))
        with located(node.label):
            require(graph.edges.in_degree(node) == len(node.operands), "an operand is not in the graph")
            if node not in verified or not _are_identical(verified[node][0], state):
                with assuming(graph.conditions):
                    _verify_node(node)
                verified[node] = state, node.sizes
    for erased in verified.keys() - set(nodes):
        del verified[erased]
    _verify_sizes(graph, verified)


def _are_identical(a: tuple[object, ...], b: tuple[object, ...]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _is_chosen(extent: Index) -> bool:
    return (size := only_size(extent)) is not None and size.bound is None


def _verify_sizes(graph: Graph, verified: Verified) -> None:
    known = set(graph.input_sizes)
    require(known.issuperset(sizes_in(*graph.conditions)), "a condition is on a size that no input has")
    for node in graph.computed():
        with located(node.label):
            if measure := node.produced_by(Measure):
                require(measure.op.found not in known, f"{measure.op.found} is set twice")
                require(not (node.users or node.is_output), "nothing may read its result")
            for size in verified[node][1]:
                require(size in known, f"no input has the size {size}, and no node before it sets that")
            if measure:
                known.add(measure.op.found)


def _verify_node(node: Value) -> None:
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
