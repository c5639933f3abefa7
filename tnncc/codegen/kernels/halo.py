"""Fills the border round a kernel's input. The arena is reused, so every pass must do it again."""

import numpy as np

from tnncc.codegen.emit.functions import Loop
from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.ir.needs import Need


def fill_halo(code: Kernel, x: MemRef, need: Need) -> None:
    code.own_sizes(x.shape, x.strides)
    x = code.takes("x", x, writes=True)
    (batch, channels, height, width), (top, left, bottom, right) = x.shape, need.halo
    code.summary = f"{list(need.halo)} round {x.type}"
    pattern = code.table(np.array(need.fill).astype(np.uint8), "fill").pointer if len(need.fill) > 1 else None
    planes = 1 if x.strides[1] == 1 else channels
    size = channels // planes * x.itemsize

    def fill_columns(first: Pointer, count: int) -> None:
        if x.strides[3] * x.itemsize == size and not pattern:
            return code.line(f"memset({first}, {need.fill[0]}, {size * count})")
        with code.loop("column", count) as column:
            cell = first + column * x.strides[3]
            code.line(f"memcpy({cell}, {pattern}, {size})" if pattern else f"memset({cell}, {need.fill[0]}, {size})")

    loops = [Loop("image", batch), Loop("plane", planes), Loop("padded_row", top + height + bottom)]
    for image, plane, padded_row in code.shared(loops):
        row = code.index("row", padded_row.start - top)
        line = code.pointer("line", x.at(image, plane, row, -left))
        with code.block(f"if {row} < 0 or {row} >= {height}"):
            fill_columns(line, left + width + right)
        if left or right:
            with code.block("else"):
                for start, count in ((0, left), (left + width, right)):
                    if count:
                        fill_columns(line + start * x.strides[3], count)
