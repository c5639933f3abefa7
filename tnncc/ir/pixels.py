"""The arithmetic that makes a frame's pixels a model's input. The kernel and its numpy twin both run these formulas.

They use no `fma`, so the two give the same bits. Each level is within 1 of OpenCV's conversion and bilinear resize.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from tnncc.ir.lanes import Lanes
from tnncc.ir.record import Record
from tnncc.ir.types import DTYPES, FLOATS, DType

Resize = Literal["stretch", "crop", "letterbox"]
RESIZES = get_args(Resize)
Pixel = Sequence[Lanes]  # red, green, blue, and perhaps alpha


class Preprocessing(Record, name="preprocessing"):
    """How a picture becomes an input: `(x - mean) * scale` on 0..255, after an optional swap to BGR.

    With `resize`, one of another size is fitted first, and `fill` is the colour around it. All are in the model's order.
    """

    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    bgr: bool = False
    resize: Resize | None = None
    fill: tuple[float, ...] = (114.0,)

    @property
    def is_raw(self) -> bool:
        return (self.mean, self.scale) == ((0,), (1,))


class PictureInput(NamedTuple):
    steps: Preprocessing
    channels: int
    is_planar: bool
    dtype: DType

    def blended(self, corners: Sequence[Pixel], across: Lanes, down: Lanes) -> list[Lanes]:
        """The input's channels, from the four pixels around a place: the upper two, and then the lower."""
        levels = [_mix(_mix(a, b, across), _mix(c, d, across), down) for a, b, c, d in zip(*corners)]
        if self.channels == 1:
            levels = [levels[0] * 0.299 + levels[1] * 0.587 + levels[2] * 0.114]
        elif self.steps.bgr:
            levels = [*levels[2::-1], *levels[3:]]
        return self.normalised([level.round() for level in levels])

    def normalised(self, levels: Sequence[Lanes]) -> list[Lanes]:
        means, scales = (np.resize(each, self.channels).tolist() for each in (self.steps.mean, self.steps.scale))
        values = [(x - mean if mean else x) * scale for x, mean, scale in zip(levels, means, scales)]
        if self.dtype in FLOATS:
            return values
        bounds = np.iinfo(np.uint8 if self.dtype == "bool" else DTYPES[self.dtype])
        return [x.round().clamp(bounds.min, bounds.max) for x in values]

    @property
    def fill(self) -> list[float]:
        return np.resize(self.steps.fill, self.channels).tolist()


def _mix(a: Lanes, b: Lanes, share: Lanes) -> Lanes:
    return a + (b - a) * share


def from_yuv(y: Lanes, u: Lanes, v: Lanes) -> list[Lanes]:
    """BT.601, with black at 16 and white at 235, as video has it."""
    luma, u, v = (y - 16.0).at_least(0.0) * 1.164, u - 128.0, v - 128.0
    return [x.clamp(0, 255) for x in (luma + v * 1.596, luma - v * 0.813 - u * 0.391, luma + u * 2.018)]
