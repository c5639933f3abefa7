"""The geometry of a window that slides over an image, shared by convolution and pooling."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tnncc import limits
from tnncc.ir.index import ceil_div, least, most
from tnncc.ir.op import Op
from tnncc.ir.sizes import require
from tnncc.ir.types import Array, Pads, TensorType


class Window(NamedTuple):
    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    pads: Pads

    @property
    def span(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation)]

    def check(self) -> None:
        for what in ("kernel", "stride", "dilation"):
            sizes = getattr(self, what)
            for size in sizes:
                require(size > 0, f"the {what} must be positive, not {list(sizes)}")
            limits.check(f"the {what}", max(map(least, sizes)), limits.WINDOW)
        limits.check("the padding", max(most(abs(pad)) for pad in self.pads), limits.WINDOW)

    def positions(self, x: TensorType) -> list[int]:
        """The height and width of the result."""
        self.check()
        require(x.rank == 4, f"expected an NCHW image, not {x}")
        require(min(map(least, self.pads)) >= 0, f"the padding must not be negative: {list(self.pads)}")
        padded = [x.shape[2 + i] + self.pads[i] + self.pads[2 + i] for i in range(2)]
        TensorType((*x.shape[:2], *padded))  # within the limits
        for size, span in zip(padded, self.span):
            require(size >= span, f"a window of {self.span} does not fit in {x} with padding {list(self.pads)}")
        return [(size - span) // stride + 1 for size, span, stride in zip(padded, self.span, self.stride)]

    def taps(self, padded: Array) -> Iterator[tuple[int, int, Array]]:
        """For each cell of the kernel, the elements of a padded image that it meets."""
        rows, columns = (size - span + 1 for size, span in zip(padded.shape[-2:], self.span))
        for i in range(self.kernel[0]):
            for j in range(self.kernel[1]):
                top, left = i * self.dilation[0], j * self.dilation[1]
                yield i, j, padded[..., top : top + rows : self.stride[0], left : left + columns : self.stride[1]]


class Windowed(Op):
    """An op that slides a window over its first operand."""

    def row_window(self, operands: Sequence[TensorType]) -> Window | None:
        """The window, if its kernel can compute any range of rows by itself."""
        raise NotImplementedError


def pad_widths(pads: Sequence[int]) -> list[tuple[int, int]]:
    """An image's padding as `numpy.pad` takes it."""
    return [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])]


def same_padding(size: int, span: int, stride: int) -> int:
    """The total padding that gives ceil(size / stride) positions. It is negative when cells are left over."""
    require(stride > 0, f"the stride must be positive, not {stride}")
    return (ceil_div(size, stride) - 1) * stride + span - size
