"""An interpreter that keeps every value where its layout says. `interpret` ignores layouts, so it cannot judge them."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tnncc.ir.memory import arena_bytes, buffer_sizes, external_buffers
from tnncc.ir.op import Assembly, View, evaluate
from tnncc.ir.types import DTYPES, NO_PADS

_RUBBISH = 0x7F


class _Memory:
    def __init__(self, graph):
        external = zip(external_buffers(graph), [*graph.inputs, *graph.outputs.values()])
        sizes = buffer_sizes(graph)
        every_size = sizes | {name: value.type.nbytes for name, value in external}
        self.buffers = {name: np.full(size, _RUBBISH, np.uint8) for name, size in every_size.items()}
        if graph.addresses:
            arena = np.full(arena_bytes(graph), _RUBBISH, np.uint8)
            self.buffers |= {name: arena[graph.addresses[name] :][:size] for name, size in sizes.items()}

    def at(self, type, halo=NO_PADS):
        shape, strides, offset = list(type.shape), type.layout.strides, type.layout.offset
        if any(halo):
            shape[2:] = np.add(shape[2:], np.add(halo[:2], halo[2:]))
            offset -= np.dot(halo[:2], strides[2:])
        elements = self.buffers[type.layout.buffer].view(DTYPES[type.dtype])
        spans = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
        first, last = (offset + sum(pick(span, 0) for span in spans) for pick in (min, max))
        assert first >= 0 and last < len(elements), f"{type.layout} leaves its buffer"
        return as_strided(elements[offset:], shape, [stride * type.itemsize for stride in strides])

    def read(self, x):
        return x.data if x.is_constant else self.at(x.type).copy()

    def spoil_halo(self, x, halo):
        image = self.read(x)
        self.at(x.type, halo)[...] = _RUBBISH
        self.at(x.type)[...] = image


def interpret_in_memory(graph, inputs):
    """Views and parts in place cost nothing here either, so wrong strides or overlapping buffers show."""
    memory = _Memory(graph)
    for x in graph.inputs:
        memory.at(x.type)[...] = inputs[x.name]
    for node in graph.computed():
        op = node.op
        for x, need in zip(node.operands, node.needs.operands):
            if any(need.halo):
                memory.spoil_halo(x, need.halo)
        if isinstance(op, Assembly):
            for x, part in zip(node.operands, op.parts(node.operand_types, node.type.layout)):
                memory.at(x.type.replace(layout=part))[...] = memory.read(x)
        elif not isinstance(op, View):
            memory.at(node.type)[...] = evaluate(op, node.operand_types, [*map(memory.read, node.operands)], node.type)
    outputs = zip(graph.outputs.items(), external_buffers(graph)[len(graph.inputs) :])
    return {name: memory.buffers[at].view(DTYPES[y.type.dtype]).reshape(y.shape) for (name, y), at in outputs}
