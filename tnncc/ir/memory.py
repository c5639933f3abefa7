"""The buffers that a graph's layouts refer to."""

from tnncc.ir.graph import Graph
from tnncc.ir.index import round_up
from tnncc.ir.needs import Need
from tnncc.ir.strides import innermost, memory_order
from tnncc.ir.types import ALIGNMENT, Shape, TensorType


def input_buffer(index: int) -> str:
    return f"in{index}"


def output_buffer(index: int) -> str:
    return f"out{index}"


def external_buffers(graph: Graph) -> list[str]:
    """The caller's arrays, in the order that the runtime passes them. All other buffers are in the arena."""
    return [*map(input_buffer, range(len(graph.inputs))), *map(output_buffer, range(len(graph.outputs)))]


def buffer_sizes(graph: Graph) -> dict[str, int]:
    """The bytes that each buffer in the arena needs."""
    sizes: dict[str, int] = {}
    external = set(external_buffers(graph))
    for node in graph.computed():
        for value, need in ((node, Need()), *zip(node.operands, node.needs.operands)):
            if (layout := value.type.layout) and layout.buffer not in external:
                size = round_up(_extent(value.type) + need.overread, ALIGNMENT)
                sizes[layout.buffer] = max(sizes.get(layout.buffer, 0), size)
    return sizes


def arena_bytes(graph: Graph) -> int:
    return max((graph.addresses[buffer] + size for buffer, size in buffer_sizes(graph).items()), default=0)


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
    spans = ((extent - 1) * max(stride, 0) for extent, stride in zip(extents, type.placed.strides))
    return (type.placed.offset + sum(spans) + 1) * type.itemsize
