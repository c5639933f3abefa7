"""The buffers that a graph's layouts refer to."""

from collections import defaultdict
from typing import NamedTuple

from tnncc.ir.bodies import enclosing_loops
from tnncc.ir.control import Next, Store
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Index, ceiling, largest, maximum, round_up
from tnncc.ir.needs import Need
from tnncc.ir.op import View
from tnncc.ir.sizes import typical
from tnncc.ir.strides import innermost, memory_order
from tnncc.ir.types import ALIGNMENT, Shape, TensorType


def input_buffer(index: int) -> str:
    return f"in{index}"


def output_buffer(index: int) -> str:
    return f"out{index}"


def external_buffers(graph: Graph) -> list[str]:
    """The caller's arrays, in the order that the runtime passes them. All other buffers are in the arena."""
    return [*map(input_buffer, range(len(graph.inputs))), *map(output_buffer, range(len(graph.outputs)))]


def buffer_sizes(graph: Graph) -> dict[str, Index]:
    """The bytes that each buffer in the arena needs, whatever the data."""
    extents: dict[str, list[Index]] = defaultdict(lambda: [1])
    external = set(external_buffers(graph))
    for node in graph.computed():
        written = [] if isinstance(node.op, View) else [(node, Need())]
        overread = [(x, need) for x, need in zip(node.operands, node.needs.operands) if need.overread]
        for value, need in (*written, *overread):
            if not value.is_constant and (layout := value.type.placed).buffer not in external:
                extents[layout.buffer].append(ceiling(_extent(value.type)) + need.overread)
    return {buffer: round_up(largest(ends), ALIGNMENT) for buffer, ends in extents.items()}


def arena_bytes(graph: Graph) -> int:
    """At the typical sizes, which the graph's addresses are for."""
    return max((graph.addresses[buffer] + typical(size) for buffer, size in buffer_sizes(graph).items()), default=0)


class Lifetime(NamedTuple):
    """Places in the graph's list of computed nodes, with both ends included."""

    first: int
    last: int


def lifetimes(graph: Graph) -> dict[str, Lifetime]:
    """A buffer that a loop shares with what is outside it must last through all the trips."""
    nodes = graph.computed()
    starts = {node: step for step, node in enumerate(nodes)}
    ends = {loop: step + 1 for step, node in enumerate(nodes) for loop in enclosing_loops(node)}
    steps: dict[str, list[int]] = defaultdict(list)
    loops: dict[str, set[Value]] = defaultdict(set)
    for step, node in enumerate(nodes):
        for layout in filter(None, (value.type.layout for value in (node, *node.operands))):
            steps[layout.buffer].append(step)
            loops[layout.buffer].update(enclosing_loops(node))
            if isinstance(node.op, Next) and node.owner:  # it copies when the trip ends
                steps[layout.buffer].append(ends[node.owner] - 1)
    found = {}
    for buffer, own in steps.items():
        crossed = [loop for loop in loops[buffer] if min(own) <= starts[loop] or max(own) >= ends[loop]]
        found[buffer] = Lifetime(min(own + [starts[x] for x in crossed]), max(own + [ends[x] for x in crossed]))
    return found


def output_bytes(graph: Graph) -> list[Index]:
    """What each output's array needs, whatever the data. A branch or a loop may store more there than it gives."""
    stores = [node.type for node in graph if isinstance(node.op, Store)]
    return [
        largest(ceiling(type.nbytes) for type in (y.type, *stores) if type.placed.buffer == y.type.placed.buffer)
        for y in graph.outputs.values()
    ]


class Slot(NamedTuple):
    """Buffers that start at one address, as each takes over from the one before."""

    buffers: list[str]
    size: Index
    above: list[int]  # it starts where the last of these earlier slots ends


def slots(graph: Graph) -> list[Slot]:
    """The plan for any sizes: of two buffers that are in use at once, the same lies higher as at the typical ones."""
    sizes, lives = buffer_sizes(graph), lifetimes(graph)
    groups: list[list[str]] = []
    for buffer in sorted(sizes, key=lambda buffer: (graph.addresses[buffer], lives[buffer].first)):
        before = groups[-1][-1] if groups else None
        if before and graph.addresses[before] == graph.addresses[buffer] and lives[before].last == lives[buffer].first:
            groups[-1].append(buffer)
        else:
            groups.append([buffer])
    spans = [(lives[group[0]].first, lives[group[-1]].last) for group in groups]
    found: list[Slot] = []
    beneath: list[int] = []  # for each slot, a bit for each that it lies above, directly or not
    for group, (first, last) in zip(groups, spans):
        above, covered = [], 0
        for other in reversed(range(len(found))):
            if spans[other][0] <= last and first <= spans[other][1] and not covered >> other & 1:
                above.append(other)
                covered |= beneath[other] | 1 << other
        found.append(Slot(group, largest(sizes[buffer] for buffer in group), above))
        beneath.append(covered)
    return found


def constant_order(rank: int, need: Need, result: Shape) -> Shape:
    """A constant has no layout: each reader gets it in the order that suits. `result` has that reader's strides."""
    if need.contiguous is not None:
        return innermost(need.contiguous, rank)
    extra = len(result) - rank
    return tuple([axis - extra for axis in memory_order(result) if axis >= extra] if need.like_result else range(rank))


def _extent(type: TensorType) -> int:
    """The bytes from the start of its buffer to the end of its last element, or of its halo."""
    extents = list(type.shape)
    if any(type.placed.halo):
        extents[2] += type.placed.halo[2]
        extents[3] += type.placed.halo[3]
    spans = ((extent - 1) * maximum(stride, 0) for extent, stride in zip(extents, type.placed.strides))
    return (type.placed.offset + sum(spans) + 1) * type.itemsize
