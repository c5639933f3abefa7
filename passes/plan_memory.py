"""Gives each buffer an address in one arena, reusing memory as soon as its value is dead."""

import bisect
from collections import defaultdict

from tnncc import limits
from tnncc.ir.graph import Graph, Value
from tnncc.ir.memory import arena_bytes, buffer_sizes, lifetimes
from tnncc.ir.sizes import typical
from tnncc.passes.manager import Context, graph_pass


def _buffer(node: Value) -> str:
    return node.type.layout.buffer if node.type.layout else ""


def _overwritable(node: Value) -> list[Value]:
    """The operands that lie as the result does, and that its kernel reads only where it is about to write."""
    return [
        x
        for x, need in zip(node.operands, node.needs.operands)
        if need.in_place
        and x.type == node.type.replace(layout=node.type.placed.replace(buffer=_buffer(x)))
        and [other for other in node.operands if _buffer(other) == _buffer(x)] == [x]
    ]


class _Arena:
    def __init__(self) -> None:
        self.blocks: list[tuple[int, int]] = []  # the start and end of each in use, in order

    def allocate(self, size: int) -> int:
        """The lowest gap that fits, which keeps a pass within as little cache as it can."""
        start = 0
        for taken, end in self.blocks:
            if taken - start >= size:
                break
            start = end
        bisect.insort(self.blocks, (start, start + size))
        return start

    def free(self, start: int) -> None:
        del self.blocks[bisect.bisect_left(self.blocks, (start, 0))]


@graph_pass("plan-memory")
def plan_memory(graph: Graph, context: Context) -> None:
    """Give each buffer an address in one arena, reusing memory as soon as its value is dead."""
    sizes = {buffer: typical(size) for buffer, size in buffer_sizes(graph).items()}
    lives = lifetimes(graph)
    born: dict[int, list[str]] = defaultdict(list)
    dying: dict[int, list[str]] = defaultdict(list)
    for buffer in sizes:
        born[lives[buffer].first].append(buffer)
        dying[lives[buffer].last].append(buffer)

    arena, graph.addresses = _Arena(), {}
    for step, node in enumerate(graph.computed()):
        for buffer in born[step]:
            donors = [_buffer(x) for x in _overwritable(node)] if buffer == _buffer(node) else []
            if donor := next((d for d in donors if d in dying[step] and sizes[d] >= sizes[buffer]), None):
                dying[step].remove(donor)
            graph.addresses[buffer] = graph.addresses[donor] if donor else arena.allocate(sizes[buffer])
        for dead in dying[step]:
            arena.free(graph.addresses[dead])
    limits.check("the arena's size in bytes", arena_bytes(graph), limits.ARENA_BYTES)
