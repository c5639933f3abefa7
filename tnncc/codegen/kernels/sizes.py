"""Kernels that turn sizes into tensors and back, and those whose data decides how many results they have."""

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir import ops


@generates(ops.Sizes)
def sizes(code: Kernel, op: ops.Sizes, y: MemRef, x: MemRef) -> None:
    for _ in code.shared([Loop("once", 1)]):
        for index, value in enumerate(op.values):
            code.line(f"{y.pointer[index]} = {value}")


@generates(ops.Arange)
def arange(code: Kernel, op: ops.Arange, y: MemRef, start: MemRef) -> None:
    for _ in code.shared([Loop("once", 1)]):
        with code.loop("i", op.count) as i:
            code.line(f"{y.at(i)[0]} = {start.pointer[0]} + {i}")


@generates(ops.TruePlaces)
def true_places(code: Kernel, op: ops.TruePlaces, y: MemRef, x: MemRef) -> None:
    for _ in code.shared([Loop("once", 1)]):
        count = code.index("count", "0")
        with code.loop("i", x.shape[0]) as i:
            code.line(f"{y.pointer[count + 1]} = {i}")
            code.line(f"{count} += {x.at(i)[0]} != 0")
        code.line(f"{y.pointer[0]} = {count}")
