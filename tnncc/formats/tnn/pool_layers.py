"""TNN's pooling, in one to three dimensions."""

from collections.abc import Sequence
from typing import NamedTuple

from tnncc.errors import UnsupportedError
from tnncc.formats.tnn.layer import TnnLayer, reads
from tnncc.formats.tnn.nn_layers import EXPLICIT, image_of, window_pads
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.ops.resize import adaptive_average_taps
from tnncc.ir.ops.window import Window
from tnncc.ir.sizes import require

_DIMENSIONS = {"Pooling1D": 1, "Pooling": 2, "Pooling3D": 3}


class _Window(NamedTuple):
    kernel: int = 1
    stride: int = 1
    pad: int = 0


class _Pooling(NamedTuple):
    average: bool
    pad_type: int
    ceil: bool

    def __call__(self, b: Builder, x: Value, down: _Window, across: _Window) -> Value:
        kernel, stride, pad = zip(down, across)
        window = Window(kernel, stride, (1, 1), (*pad, *pad))
        window.check()
        x, pads = ops.crop_negative_pads(b, x, window_pads(x.shape[2:], window, self.pad_type))
        overhang = [0, 0]
        if self.ceil and self.pad_type == EXPLICIT:
            rests = [-(x.shape[2 + i] + 2 * pads[i] - kernel[i]) % stride[i] for i in range(2)]
            overhang = [step - 1 if is_symbolic(rest) else rest for rest, step in zip(rests, stride)]
        kind = ops.AveragePool if self.average else ops.MaxPool
        return b(kind(kernel, stride, pads, overhang=overhang), x)  # type: ignore[arg-type]


def _kernel(x: Value, stated: Sequence[int], sources: Sequence[int]) -> list[int]:
    """A size of 0 is the whole axis. A source names the axis whose length is the size, and the first is the default."""
    sizes = []
    for size, source, whole in zip(stated, sources, x.shape[2:]):
        source = sources[0] if source == -1 else source
        sizes.append(x.shape[ops.positive_axis(source, x.type.rank)] if source != -1 else size or whole)
    return sizes


def _pool_volume(b: Builder, x: Value, pooling: _Pooling, axes: Sequence[_Window]) -> Value:
    """Each plane first, and then along the depth."""
    batch, channels, depth, *plane = x.shape
    y = pooling(b, ops.reshape(b, x, (batch, channels * depth, *plane)), *axes[1:])
    plane = list(y.shape[2:])
    y = pooling(b, ops.reshape(b, y, (batch, channels, depth, -1)), axes[0], _Window())
    return ops.reshape(b, y, (*y.shape[:3], *plane))


def pool(n: TnnLayer, x: Value) -> Value:
    b, p, count = n.b, n.p, _DIMENSIONS[n.kind]
    require(x.type.rank == count + 2, f"expected an input of rank {count + 2}, not {x.type}")
    average = p.integer()
    kernel, stride, pad = (p.integers(*[None] * count) for _ in range(3))
    sources = p.integers(*[-1] * max(count, 2))
    pad_type, ceil, adaptive, *sizes = p.integers(0, 0, 0, 0, 0)  # TNN's converter gives every form the last three
    if adaptive:
        if not average or count != 2:
            raise UnsupportedError("adaptive pooling is supported only for the average over two axes")
        return ops.resample(b, x, {2 + i: adaptive_average_taps(x.shape[2 + i], sizes[i]) for i in range(2)})
    pooling = _Pooling(bool(average), pad_type, ceil == 1)
    axes = list(map(_Window, _kernel(x, kernel, sources), stride, pad))
    if count == 1:
        return ops.squeeze(b, pooling(b, image_of(n, x), _Window(), *axes), [2])
    return pooling(b, x, *axes) if count == 2 else _pool_volume(b, x, pooling, axes)


@reads(*_DIMENSIONS, exceptions="adaptive pooling, other than a 2-D average")
def _pooling(n: TnnLayer) -> Value:
    return pool(n, n[0])
