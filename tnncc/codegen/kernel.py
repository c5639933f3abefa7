"""A kernel under construction: its function, and the arguments that the forward pass calls it with."""

from collections.abc import Sequence
from dataclasses import replace

from tnncc.codegen.code import Function, Term
from tnncc.codegen.tensor import Tensor
from tnncc.codegen.tile import CACHE_LINE
from tnncc.codegen.vectors import Vectors, store_offset
from tnncc.ir.expression import Expression


class Kernel(Function):
    """Its last parameters are `begin` and `end`, the items of work of the thread that calls it."""

    def __init__(self, stem: str, summary: str = "") -> None:
        super().__init__(summary=summary)
        self.stem = stem
        self.arguments: list[str] = []
        self.scratch_bytes = 0

    def takes(self, name: str, tensor: Tensor, writes: bool = False) -> Tensor:
        """Make `tensor` a parameter. Returns it as the kernel's body knows it."""
        self.arguments.append(tensor.pointer)
        return replace(tensor, pointer=self.parameter(f"{'const ' * (not writes)}{tensor.ctype}*", name))

    def takes_scratch(self, size: int) -> str:
        """Memory that no other thread uses, with nothing known about its contents."""
        self.scratch_bytes = size
        self.arguments.append("thread.scratch")
        return self.parameter("char*", "scratch")


class Epilogue:
    """Finishes runs of channels in registers and stores them, for the kernels that work on images."""

    def __init__(
        self, kernel: Kernel, v: Vectors, expression: Expression | None, result: Tensor, extras: Sequence[Tensor]
    ) -> None:
        self.v, self.expression = v, expression
        taken = [kernel.takes(f"extra{i}", extra.broadcast(result.shape)) for i, extra in enumerate(extras)]
        self.tensors = [tensor.as_image() for tensor in (kernel.takes("y", result, writes=True), *taken)]
        self.channel_strides = [tensor.strides[1] for tensor in self.tensors]

    def locate(self, code: Function, offsets: Sequence[Sequence[Term]], channel: str) -> None:
        """Point at a tile, given each tensor's offset to its first pixel."""
        self._tile = []
        for tensor, terms, stride in zip(self.tensors, offsets, self.channel_strides):
            ctype = f"{'const ' * (tensor is not self.tensors[0])}{tensor.ctype}*"
            pointer = code.let(ctype, f"{tensor.pointer}_tile", tensor.at(*terms, (channel, stride)))
            self._tile.append(replace(tensor, pointer=pointer))

    def prefetch(self, code: Function, pixels: int, count: int, steps: Sequence[int]) -> None:
        """Ask for a tile's lines of the result and of a residual now, so that they arrive while it is computed."""
        for tensor, step in zip(self._tile, steps):
            if step and pixels > 1:
                starts = range(0, count * tensor.itemsize, CACHE_LINE)
                lines = {(i * step * tensor.itemsize + at) // CACHE_LINE for i in range(pixels) for at in starts}
                for line in sorted(lines):
                    code.line(f"prefetch_near({tensor.at(line * CACHE_LINE // tensor.itemsize)})")

    def finish(self, code: Function, pixels: Sequence[Sequence[str]], count: int, steps: Sequence[int]) -> None:
        """Store `count` channels for each of some pixels, which lie `steps` apart in each tensor."""
        v, (result, *extras) = self.v, self._tile
        # An operand that is the same for every pixel is loaded once. The compiler cannot, as a store may alias it.
        held = {
            (k, start): code.let(v.floats, f"e{k}_{start}", self._load(k, 0, start, n))
            for k in range(len(extras))
            for start, n in v.chunks(count)
            if steps[1 + k] == 0 and len(pixels) > 1
        }
        for i, raw in enumerate(pixels):
            values = []
            for value, (start, n) in zip(raw, v.chunks(count)):
                others = [held.get((k, start)) or self._load(k, i * steps[1 + k], start, n) for k in range(len(extras))]
                values.append(v.apply(self.expression, [value, *others]))
            v.store(code, result.dtype, result.at(i * steps[0]), values, count, store_offset(self.expression))

    def _load(self, k: int, offset: int, start: int, count: int) -> str:
        extra, stride = self._tile[1 + k], self.channel_strides[1 + k]
        return self.v.load(extra.dtype, extra.at(offset + start * stride), count, stride)
