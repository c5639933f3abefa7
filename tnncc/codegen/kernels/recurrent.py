"""A recurrent layer's loop. The threads share each step, and keep the same units, and so their weights, throughout."""

from collections.abc import Sequence

from tnncc.codegen.emit import formulas
from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import Pointer, Tensor
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir.index import is_free
from tnncc.ir.ops.recurrent import PANEL, Recur
from tnncc.ir.sizes import generous

_SPARE_REGISTERS = 4


@generates(Recur)
def recur(code: Kernel, op: Recur, y: Tensor, weights: Tensor, starts: Tensor, *inputs: Tensor) -> None:
    """Each item of work is a panel of units for a few rows of the batch. Its gates never leave the registers."""
    v, step = Vectors(code, "f32"), code.repeats(op.steps)
    (count, batch, size), gates = starts.shape, weights.shape[2]
    room = code.library.core.isa.registers - _SPARE_REGISTERS
    rows = max(1, min(generous(batch), room // gates))
    series = [x.broadcast((op.steps, batch, size)) for x in inputs]

    old = starts.moved_to(code.pointer("old", starts.pointer))
    with code.block(f"if {step} > 0"):
        code.line(f"{old.pointer} = {y.at(step - 1)}")
    for panel, row in code.shared([Loop("panel", size, PANEL), Loop("row", batch, rows)]):
        units = min(PANEL, v.lanes * max(1, room // (gates * (row.size if is_free(batch) else rows))))
        for (part,) in code.tiles([Loop("part", panel.size, units)]):
            chunks = list(v.chunks(part.size))
            w = weights.at(panel.start // PANEL) + part.start
            columns = [w + gate * PANEL + start for start, _ in chunks for gate in range(gates)]
            sums = _products(v, [old.at(0, row.start + i) for i in range(row.size)], columns, weights)
            for i, own in enumerate(sums):
                for j, (start, length) in enumerate(chunks):
                    place = (row.start + i, panel.start + part.start + start)
                    loads = [v.load(old.at(state, *place), length) for state in range(count)]
                    loads += [v.load(x.at(step, *place), length, x.strides[2]) for x in series]
                    arguments = [*own[j * gates : (j + 1) * gates], *(v.let(f"x{k}", x) for k, x in enumerate(loads))]
                    states = [v.let(f"new{k}", formulas.apply(v, each, arguments)) for k, each in enumerate(op.cell)]
                    for state, value in enumerate(states):
                        v.store(y.at(step, state, *place), [value], length)


def _products(v: Vectors, rows: Sequence[Pointer], columns: Sequence[Pointer], weights: Tensor) -> list[list[str]]:
    sums = [v.start(f"acc{i}_", len(columns), v.constant(0)) for i in range(len(rows))]
    with v.code.loop("k", weights.shape[1]) as k:
        values = [v.let(f"a{i}", v.load(row + k, 1)) for i, row in enumerate(rows)]
        for column, own in zip(columns, zip(*sums)):
            w = v.let("w", v.load(column + k * weights.strides[1], v.lanes))
            for acc, a in zip(own, values):
                v.code.line(f"{acc} = {v('fma', a, w, acc)}")
    return sums
