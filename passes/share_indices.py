"""Common subexpression elimination, for the arithmetic on indices and sizes that each indexing op brings with it."""

from collections import defaultdict
from collections.abc import Hashable

from tnncc.ir.graph import Graph, Value
from tnncc.ir.printer import INLINE_ELEMENTS
from tnncc.passes.manager import Context, graph_pass


def _identity(x: Value) -> Hashable:
    return (x.type, x.data.tobytes()) if x.is_constant and x.type.size <= INLINE_ELEMENTS else x


@graph_pass("share-indices")
def share_indices(graph: Graph, context: Context) -> None:
    """Compute each index, and each value that follows from sizes alone, only once."""
    from_sizes: set[Value] = set()
    earlier: dict[Hashable, list[Value]] = defaultdict(list)
    for node in graph.computed():
        if not node.op.is_pure:
            continue
        if all(x.is_constant or x in from_sizes for x in node.operands):
            from_sizes.add(node)
        elif node.type.dtype != "i64":
            continue
        equals = earlier[node.op, *map(_identity, node.operands)]
        if first := next((each for each in equals if each.is_visible_in(node.owner)), None):
            graph.replace_uses(node, first, node.users)
            graph.replace_outputs(node, first)
            graph.erase_if_dead(node)
        else:
            equals.append(node)
