"""Non-maximum suppression. The work is in `nms.pxi`."""

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef
from tnncc.codegen.emit.vectors import literal
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir import ops


@generates(ops.Suppress)
def suppress(
    code: Kernel,
    op: ops.Suppress,
    y: MemRef,
    boxes: MemRef,
    scores: MemRef,
    most: MemRef,
    overlap: MemRef,
    least: MemRef | None = None,
) -> None:
    code.library.headers |= {"ranking", "nms"}
    pointers = (y.pointer, boxes.pointer, scores.pointer, code.scratch()[0])
    options = (op.room, op.candidates, literal(op.eta), op.padded)
    settings = (most.pointer[0], overlap.pointer[0], least is not None, least.pointer[0] if least else 0)
    for _ in code.shared([Loop("once", 1)]):
        code.line(f"suppress({', '.join(map(str, [*pointers, *scores.shape, *options, *settings]))})")
