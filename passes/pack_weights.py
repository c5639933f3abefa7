"""The only pass that rewrites constants for a kernel's sake. Generators read them as they are."""

from collections.abc import Sequence

import numpy as np

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.op import Op
from tnncc.ir.ops.conv import as_image
from tnncc.ir.types import DTYPES, FLOATS, QUANTIZED
from tnncc.passes.manager import Context, graph_pass


@graph_pass("pack-weights")
def pack_weights(graph: Graph, context: Context) -> None:
    """Put each layer's weights in the order and the type that its kernel reads."""
    b = Builder(graph)
    for node in graph.computed():
        b.stem, b.near, before = node.name, node, node.operands
        node.op, operands = _with_packed_constants(b, node.op, before)
        if tuple(operands) != before:
            graph.set_operands(node, operands)
            for x in before:
                graph.erase_if_dead(x)


def _with_packed_constants(b: Builder, op: Op, operands: Sequence[Value]) -> tuple[Op, list[Value]]:
    first, *others = operands
    if isinstance(op, ops.Strips):
        stages, each_others = zip(*(_packed(b, stage, own) for stage, own in op.split(operands)))
        return op.replace(stages=stages), [first, *(x for own in each_others for x in own)]
    if isinstance(op, ops.Resample):
        return op, [first, *_clamped(b, op, *operands)]
    if isinstance(op, ops.Recurrent) and op.schedule and op.schedule.layout:
        weights = first.data
        totals = weights.sum(1, np.int32) if weights.dtype.kind == "i" else np.zeros(len(weights), np.int32)
        return ops.PackedRecurrent(op, first.shape), [
            b.constant(op.schedule.pack(weights)),
            b.constant(totals),
            *others,
        ]
    op, others = _packed(b, op, others)
    return op, [first, *others]


def _packed(b: Builder, op: Op, others: Sequence[Value]) -> tuple[Op, list[Value]]:
    """The op and its operands after the first."""
    if not (isinstance(op, ops.Conv) and op.schedule):
        return op, list(others)
    weights, bias, *extras = others
    dtype, filters = op.schedule.packed_type(weights.type.dtype), weights.data.reshape(as_image(weights.shape))
    if weights.type.dtype in QUANTIZED:
        repaid = op.schedule.bias_term(filters)
        if any(op.input_zero) or np.any(repaid):
            bias = b.constant(bias.data + op.input_zero_term(filters) + repaid)
        filters = op.centred(filters) if dtype in FLOATS else filters
    packed = op.schedule.pack(filters.astype(DTYPES[dtype], copy=False), op.groups)
    return ops.PackedConv(op, weights.shape), [b.constant(packed), bias, *extras]


def _clamped(b: Builder, op: ops.Resample, x: Value, *tables: Value) -> list[Value]:
    """As the reference clamps its indices, so that no table can make the kernel read out of bounds.

    Where a size is symbolic, the kernel does that itself.
    """
    indices = [
        table if is_symbolic(x.shape[axis], table.shape[0]) else b.constant(np.clip(table.data, 0, x.shape[axis] - 1))
        for table, axis in zip(tables, op.axes)
    ]
    return [*indices, *tables[len(indices) :]]
