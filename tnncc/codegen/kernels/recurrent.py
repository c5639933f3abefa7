"""A recurrent layer's loop. The threads share each step, and keep the same units, and so their weights, throughout."""

from collections.abc import Sequence

import numpy as np

from tnncc.codegen.emit import formulas
from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef, Span
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.codegen.kernels.recurrent_state import PlainState, QuantizedState, RoundedState
from tnncc.ir.index import Index
from tnncc.ir.ops.recurrent import PackedRecurrent, Recurrent, rounded_pitch
from tnncc.ir.schedule import RecurrentTiles
from tnncc.ir.types import BYTES
from tnncc.microkernels.base import Microkernel, Rows, Weights


@generates(RecurrentTiles)
def recurrent(code: Kernel, op: Recurrent | PackedRecurrent, y: MemRef, weights: MemRef, *operands: MemRef) -> None:
    """Each item of work is one tile: some units, for a few rows of the batch. Its gates never leave the registers."""
    if isinstance(op, PackedRecurrent):
        layer, (totals, starts, *inputs) = op.layer, operands
        filters = op.weights[0]
    else:
        layer, totals, (starts, *inputs) = op, None, operands
        filters = weights.shape[0]
    _, batch, size = starts.shape
    assert layer.schedule
    chunk = layer.schedule.layout.chunk if layer.schedule.layout else None
    microkernel = code.core.isa.microkernel(layer.schedule.step).configured(code, layer.schedule.rows, chunk)

    state: PlainState
    if microkernel.inputs == starts.dtype:
        state = PlainState(code)
    elif weights.dtype in BYTES and totals:
        zeros = np.resize(layer.weight_zero, filters).astype(np.int32)
        zero_table = code.table(zeros, "weight_zeros") if zeros.any() else None
        state = QuantizedState(code, microkernel.inputs, batch, size, totals, zero_table)
    else:
        state = RoundedState(code, microkernel.inputs, batch, size)

    step = code.repeats(layer.steps)
    old = starts.moved_to(code.pointer("old", starts.pointer))
    with code.block(f"if {step} > 0"):
        code.line(f"{old.pointer} = {y.at(step - 1)}")
    hidden = state.prepare(old.pick([1, 2]))
    series = [x.broadcast((layer.steps, batch, size)) for x in inputs]
    loops = [Loop("unit", size, layer.schedule.units), Loop("row", batch, layer.schedule.rows)]
    # Every other step starts with the weights that the last one left in the cache.
    for units, rows in code.shared(loops, backward=f"{step} & 1"):
        held, sums = _products(code, microkernel, layer.schedule, hidden, weights, filters // size, units, rows)
        for i, of_row in enumerate(sums):
            row, per_gate = rows.start + i, len(of_row) * size // filters
            products = [
                state.real_products(held, of_row[first : first + per_gate], row, gate * size + units.start, units.size)
                for gate, first in enumerate(range(0, len(of_row), per_gate))
            ]
            _update(Vectors(code, "f32"), layer, products, (y, old, *series), step, row, units)


def _products(
    code: Kernel,
    microkernel: Microkernel,
    schedule: RecurrentTiles,
    hidden: MemRef,
    weights: MemRef,
    gates: int,
    units: Span,
    rows: Span,
) -> tuple[Vectors, list[list[str]]]:
    """For each row, the sums of one gate after another."""
    size = hidden.shape[1]
    starts, counts = zip(*Vectors(code, microkernel.sums).chunks(units.size))
    if schedule.layout:
        w = code.pointer("w", weights.at(0, units.start // schedule.units))
        columns = [gate * schedule.units + start for gate in range(gates) for start in starts]
        of_tile = microkernel.packed(w, schedule.layout.cols, columns)
    else:
        w = code.pointer("w", weights.at(units.start))
        columns = [gate * size + start for gate in range(gates) for start in starts]
        of_tile = Weights(w, weights.strides[1], columns, counts * gates)
    tile = microkernel.start(code, rows.size, len(columns), size)
    is_padded = hidden.strides[0] == rounded_pitch(size)
    inputs = Rows(code.pointer("x_tile", hidden.at(rows)), hidden.strides[0], size, may_overread=is_padded)
    tile.multiply(inputs, of_tile)
    tile.end_runs()
    return tile.results()


def _update(
    v: Vectors,
    layer: Recurrent,
    products: Sequence[Sequence[str]],
    tensors: Sequence[MemRef],
    step: Index,
    row: Index,
    units: Span,
) -> None:
    """Apply the cell to one row of a tile. `products` has each gate's vectors."""
    y, old, *series = tensors
    for (start, count), of_gates in zip(v.chunks(units.size), zip(*products)):
        unit = units.start + start
        loads = [v.load(old.at(state, row, unit), count) for state in range(len(layer.cell))]
        loads += [v.load(x.at(step, row, unit), count, x.strides[2]) for x in series]
        arguments = [v.let(f"x{k}", value) for k, value in enumerate([*of_gates, *loads])]
        states = [v.let(f"new{k}", formulas.apply(v, each, arguments)) for k, each in enumerate(layer.cell)]
        for state, value in enumerate(states):
            v.store(y.at(step, state, row, unit), [value], count)
