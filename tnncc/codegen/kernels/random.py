"""Random numbers."""

import math

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir import ops
from tnncc.ir.index import ceil_div, minimum

_BLOCK = 1024  # numbers in an item of work


@generates(ops.Uniform)
def uniform(code: Kernel, op: ops.Uniform, y: MemRef, key: MemRef) -> None:
    code.library.headers.add("random")
    seed, call = code.from_its_thread("uint64_t", "seed"), code.from_its_thread("uint64_t", "call")
    stream = code.let(
        "uint64_t", "stream", f"splitmix(splitmix({seed if op.uses_seed else 0}, {call}), {key.pointer[0]})"
    )
    count = math.prod(y.shape)
    for (block,) in code.shared([Loop("block", ceil_div(count, _BLOCK))]):
        start = block.start * _BLOCK
        with code.loop("k", minimum(start + _BLOCK, count), start) as k:
            code.line(f"{y.pointer[k]} = uniform({stream}, {k})")
