"""Fills the border round a convolution's input. The arena is reused, so every pass must do it again."""

from tnncc.codegen.code import INDEX, Loop, total
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.tensor import Tensor
from tnncc.ir.types import Pads


def fill_halo(x: Tensor, halo: Pads, fill: int | Tensor) -> Kernel:
    """`fill` is the value of every byte, or one pixel's worth of them."""
    code = Kernel("fill_halo", f"{list(halo)} round {x.dtype}{list(x.shape)}")
    x = code.takes("x", x, writes=True)
    pattern = code.takes("pattern", fill).pointer if isinstance(fill, Tensor) else None
    batch, channels, height, width = x.shape
    top, left, bottom, right = halo
    planes = 1 if x.strides[1] == 1 else channels
    size = channels // planes * x.itemsize

    def fill_columns(start: int, stop: int) -> None:
        if x.strides[3] * x.itemsize == size and not pattern:
            code.line(f"memset({total('line', start * x.strides[3])}, {fill}, {size * (stop - start)})")
            return
        with code.loop("column", stop - start) as column:
            cell = total("line", (column, x.strides[3]), start * x.strides[3])
            code.line(f"memcpy({cell}, {pattern}, {size})" if pattern else f"memset({cell}, {fill}, {size})")

    loops = [Loop("image", batch), Loop("plane", planes), Loop("padded_row", top + height + bottom)]
    for image, plane, row in code.shared(loops):
        code.let(INDEX, "row", total(row.start, -top))
        code.let(f"{x.ctype}*", "line", x.at(*x.terms([image, plane]), ("row", x.strides[2])))
        with code.block(f"if row < 0 or row >= {height}"):
            fill_columns(-left, width + right)
        if left or right:
            with code.block("else"):
                for start, stop in ((-left, 0), (width, width + right)):
                    if stop > start:
                        fill_columns(start, stop)
    return code
