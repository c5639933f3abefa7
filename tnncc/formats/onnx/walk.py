"""What can be told from an ONNX graph's structure alone: its order, its size, and what depends on what."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import networkx as nx
import onnx

from tnncc import limits
from tnncc.errors import FormatError

DEFAULT_DOMAINS = ("", "ai.onnx")

Functions = Mapping[tuple[str, str], onnx.FunctionProto]  # the model's own, by kind and overload


def text(name: str | bytes) -> str:
    """protobuf hands over a name that is not UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def qualified(domain: str, name: str) -> str:
    return text(name) if domain in DEFAULT_DOMAINS else f"{text(domain)}.{text(name)}"


def opset_of(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return next((entry.version for entry in imports if entry.domain in DEFAULT_DOMAINS), default)


def kind_of(node: onnx.NodeProto) -> str:
    return qualified(node.domain, node.op_type)


def name_of(node: onnx.NodeProto) -> str:
    return text(node.name or next(iter(node.output), ""))


def _with_branches(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_branches(attribute.g.node)


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and the names that its graphs take from outside. Each graph is a scope of its own."""
    yield from map(text, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {text(value.name) for value in (*graph.input, *graph.initializer)}
        own.update(text(name) for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(text(y.name) for y in graph.output)]
        yield from (name for name in used if name not in own)


def live_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, in an order in which they can run."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in map(text, filter(None, node.output)):
            if (first := producers.setdefault(name, index)) != index:
                raise FormatError(f"nodes '{name_of(nodes[first])}' and '{name_of(node)}' both write '{name}'")
    needs: nx.DiGraph[int] = nx.DiGraph()
    needs.add_nodes_from(range(len(nodes)))
    for index, node in enumerate(nodes):
        needs.add_edges_from((index, producers[name]) for name in reads(node) if name in producers)
    last = {producers[name] for name in map(text, outputs) if name in producers}
    live = needs.subgraph(index for layer in nx.bfs_layers(needs, last) for index in layer).reverse()
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(live)]
    except nx.NetworkXUnfeasible:
        names = ", ".join(f"'{name_of(nodes[edge[0]])}'" for edge in nx.find_cycle(live)[:10])
        raise FormatError(f"the graph has a cycle through {names}") from None


def computed_from(inputs: Iterable[str], nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The results of the ordered `nodes` that depend on what the `inputs` hold, and not just on their shapes."""
    sources, computed = set(inputs), set[str]()
    for node in nodes:
        if kind_of(node) not in ("Shape", "Size") and any(x in sources or x in computed for x in reads(node)):
            computed.update(map(text, filter(None, node.output)))
    return computed


def check_size(nodes: Sequence[onnx.NodeProto], functions: Functions) -> None:
    """Refuse functions that would expand without bound."""
    sizes: dict[tuple[str, str], int] = {}

    def size(body: Sequence[onnx.NodeProto], depth: int) -> int:
        limits.check("the depth of function calls", depth, limits.NESTING)
        calls = [(kind_of(node), node.overload) for node in _with_branches(body)]
        for call in calls:
            if call in functions and call not in sizes:
                sizes[call] = size(live_nodes(functions[call].node, functions[call].output), depth + 1)
        return sum(1 + sizes.get(call, 0) for call in calls)

    limits.check("the number of layers", size(nodes, 0), limits.LAYERS)
