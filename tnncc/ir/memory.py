"""The buffers that a graph's layouts refer to."""

from tnncc.ir.graph import Graph
from tnncc.ir.types import TensorType

ALIGNMENT = 64
OVERREAD = 3  # bytes past its last input that an integer dot product may read, and multiply by zero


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
    for node in graph:
        if (layout := node.type.layout) and layout.buffer not in external:
            size = _reach(node.type) + OVERREAD * (node.type.itemsize == 1)
            sizes[layout.buffer] = max(sizes.get(layout.buffer, 0), size + -size % ALIGNMENT)
    return sizes


def arena_bytes(graph: Graph) -> int:
    return max((graph.addresses[buffer] + size for buffer, size in buffer_sizes(graph).items()), default=0)


def _reach(type: TensorType) -> int:
    assert type.layout
    extents = list(type.shape)
    if any(type.layout.halo):
        extents[2] += type.layout.halo[2]
        extents[3] += type.layout.halo[3]
    last = type.layout.offset + sum(
        (extent - 1) * max(stride, 0) for extent, stride in zip(extents, type.layout.strides)
    )
    return (last + 1) * type.itemsize
