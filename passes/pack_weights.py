"""The only pass that rewrites constants for a kernel's sake. Generators read them as they are."""

from collections.abc import Sequence

import numpy as np

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import is_free
from tnncc.ir.op import Op
from tnncc.ir.ops.conv import as_image
from tnncc.ir.types import DTYPES, FLOATS, QUANTIZED
from tnncc.passes.manager import Context, graph_pass


@graph_pass("pack-weights")
def pack_weights(graph: Graph, context: Context) -> None:
    """Put each convolution's weights in the order and the type that its kernel reads."""
    b = Builder(graph)
    for node in graph.computed():
        b.stem, b.near, before = node.name, node, node.operands
        if isinstance(node.op, ops.Strips):
            stages, others = zip(*(_packed(b, op, each) for op, each in node.op.split(before)))
            node.op, operands = node.op.replace(stages=stages), [x for each in others for x in each]
        elif isinstance(node.op, ops.Resample):
            operands = _clamped(b, node.op, *before)
        else:
            node.op, operands = _packed(b, node.op, before[1:])
        if tuple(operands) != before[1:]:
            graph.set_operands(node, [before[0], *operands])
            for x in before:
                graph.erase_if_dead(x)


def _packed(b: Builder, op: Op, others: Sequence[Value]) -> tuple[Op, list[Value]]:
    """The op and its operands after the first."""
    if not (isinstance(op, ops.Conv) and op.schedule):
        return op, list(others)
    weights, bias, *extras = others
    dtype, filters = op.schedule.packed_type(weights.type.dtype), weights.data.reshape(as_image(weights.shape))
    if weights.type.dtype in QUANTIZED:
        if any(op.input_zero):
            bias = b.constant(bias.data + op.input_zero_term(filters))
        filters = op.centred(filters) if dtype in FLOATS else filters
    packed = op.schedule.pack(filters.astype(DTYPES[dtype], copy=False), op.groups)
    return ops.PackedConv(op, weights.shape), [b.constant(packed), bias, *extras]


def _clamped(b: Builder, op: ops.Resample, x: Value, *tables: Value) -> list[Value]:
    """As the reference clamps its indices, so that no table can make the kernel read out of bounds.

    Where a size is free, the kernel does that itself.
    """
    indices = [
        table if is_free(x.shape[axis], table.shape[0]) else b.constant(np.clip(table.data, 0, x.shape[axis] - 1))
        for table, axis in zip(tables, op.axes)
    ]
    return [*indices, *tables[len(indices) :]]
