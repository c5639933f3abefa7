"""What the interpreter, the passes and the code generator all need to know about branches and loops."""

import networkx as nx

from tnncc.ir.control import Loop, Shared
from tnncc.ir.graph import Conditions, Graph, Value
from tnncc.ir.sizes import sizes_in


def storages(graph: Graph) -> list[list[Value]]:
    """The groups of nodes that share storage, each in the graph's order."""
    links: nx.Graph[Value] = nx.Graph()
    for node in graph:
        if isinstance(node.op, Shared):
            links.add_node(node)
            links.add_edges_from((node, x) for x in node.op.sharers(node.operands))
    return [sorted(group, key=lambda node: node.position) for group in nx.connected_components(links)]


def checks_after(graph: Graph) -> dict[Value | None, Conditions]:
    """Each check is made as soon as its sizes are known: after a `measure` in its body, or else on entering that."""
    measures = {node.op.found: node for node in graph.measures}
    found: dict[Value | None, Conditions] = {}
    for owner, conditions in graph.checks.items():
        for condition, layer in conditions.items():
            own = [measures[size] for size in sizes_in(condition) if size in measures and measures[size].owner is owner]
            found.setdefault(max(own, key=lambda node: node.position, default=owner), {})[condition] = layer
    return found


def enclosing_loops(node: Value) -> list[Value]:
    return [owner for owner in node.owners if isinstance(owner.op, Loop)]
