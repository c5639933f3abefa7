"""Checks that a graph is well formed. The pass manager runs this after every pass."""

import operator

import networkx as nx

from tnncc.errors import ShapeError, located
from tnncc.ir.control import Append, Block, Carried, Else, If, Load, Loop, Merge, Next, Store, Variable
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
        require(
            all(not is_symbolic(x) or _is_chosen(x) for x in node.shape), f"input '{node.name}' cannot be {node.type}"
        )
    require(graph.outputs, "the graph has no outputs")
    for name, node in graph.outputs.items():
        require(node in graph, f"output '{name}' is not in the graph")
        require(node.owner is None and not isinstance(node.op, Store), f"output '{name}' needs a merge")
    for node in nodes:
        state = (node.op, node.known_type, node.known_data, *(x.known_type for x in node.operands))
        with located(node.label):
            require(graph.edges.in_degree(node) == len(node.operands), "an operand is not in the graph")
            if node not in verified or not _are_identical(verified[node][0], state):
                with assuming(graph.facts(node.owner)):
                    _verify_node(node)
                verified[node] = state, node.sizes
    for erased in verified.keys() - set(nodes):
        del verified[erased]
    _verify_sizes(graph, verified)
    _verify_bodies(graph)


def _are_identical(a: tuple[object, ...], b: tuple[object, ...]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _is_chosen(extent: Index) -> bool:
    return (size := only_size(extent)) is not None and size.bound is None


def _verify_sizes(graph: Graph, verified: Verified) -> None:
    known: dict[Size, Value] = {size: x for x in graph.inputs for size in x.sizes}  # with the node that sets each
    require(known.keys() >= set(sizes_in(*graph.conditions)), "a condition is on a size that no input has")

    def require_known(sizes: list[Size], owner: Value | None) -> None:
        for size in sizes:
            is_known = size in known and known[size].is_visible_in(owner)
            require(is_known, f"no input has the size {size}, and no node before it sets that")

    for node in graph.computed():
        with located(node.label):
            require_known(verified[node][1], node.owner)
            if measure := node.produced_by(Measure):
                require(measure.op.found not in known, f"{measure.op.found} is set twice")
                require(not (node.users or node.is_output), "nothing may read its result")
                known[measure.op.found] = node
    for owner, conditions in graph.checks.items():
        require_known(sizes_in(*conditions), owner)


def _verify_bodies(graph: Graph) -> None:
    """Each body directly follows its owner, and values leave it only through a merge."""
    open_blocks: list[Value] = []
    last_in: dict[Value | None, Value] = {}
    for node in graph.computed():
        with located(node.label):
            while open_blocks and open_blocks[-1] is not node.owner:
                open_blocks.pop()
            require(open_blocks or node.owner is None, "it lies outside its body")
            if isinstance(node.op, Else):
                first = node.operands[0]
                require(isinstance(first.op, If) and last_in.get(node.owner) is first, "it does not follow its if")
            for index, x in enumerate(node.operands):
                _verify_operand(node, index, x)
            if isinstance(node.op, Carried | Next | Append):
                require(node.owner and isinstance(node.owner.op, Loop), "it is not in a loop")
            last_in[node.owner] = node
            if isinstance(node.op, Block):
                open_blocks.append(node)


def _verify_operand(node: Value, index: int, x: Value) -> None:
    if isinstance(node.op, Loop | Carried | Next) and index == 0:
        require(isinstance(x.op, Variable), f"%{x.name} is no variable")
    elif isinstance(node.op, Load):
        require(isinstance(x.op, Store), f"%{x.name} stores nothing")
    elif not isinstance(node.op, Else):
        require(not isinstance(x.op, Store | Block), f"%{x.name} is no value that it could read")
    require(isinstance(node.op, Merge) or x.is_visible_in(node.owner), f"%{x.name} belongs to another body")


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
