"""The arithmetic that makes a frame's pixels a model's input. The kernel and its reference both run these formulas.

They use `fma` only where it is exact, so the two give the same bits on every CPU. Each level is within 1 of OpenCV's
conversion and bilinear resize.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from tnncc.ir.lanes import Lanes
from tnncc.ir.record import Record
from tnncc.ir.types import DTYPES, FLOATS, DType

Resize = Literal["stretch", "crop", "letterbox", "letterbox-top-left"]
RESIZES = get_args(Resize)
Pixel = Sequence[Lanes]  # red, green, blue, and perhaps alpha


class Preprocessing(Record, name="preprocessing"):
    """How a picture becomes an input: `(x - mean) * scale` on 0..255, after an optional swap to BGR.

    With `resize`, one of another size is fitted first, with `fill` around it. Colours are in the model's order.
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

    def finished(self, levels: Pixel) -> list[Lanes]:
        """The input's channels."""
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


def mixed(first: Pixel, second: Pixel, share: Lanes) -> list[Lanes]:
    return [a + (b - a) * share for a, b in zip(first, second)]


class YuvMatrix(NamedTuple):
    black: float  # the level of luma
    gain: float
    red_v: float
    green_v: float
    green_u: float
    blue_u: float


# By colour space, and by whether the range is full. The limited range has black at 16 and white at 235.
_COEFFICIENTS = {
    ("bt601", False): (16, 1.164, 1.596, -0.813, -0.391, 2.018),
    ("bt601", True): (0, 1, 1.402, -0.7141, -0.3441, 1.772),
    ("bt709", False): (16, 1.1644, 1.7927, -0.5329, -0.2132, 2.1124),
    ("bt709", True): (0, 1, 1.5748, -0.4681, -0.1873, 1.8556),
}
# With twelve bits of fraction, their products with bytes are exact.
YUV_MATRICES = {key: YuvMatrix(*(round(x * 4096) / 4096 for x in row)) for key, row in _COEFFICIENTS.items()}


def from_yuv(y: Lanes, u: Lanes, v: Lanes, matrix: Sequence[Lanes]) -> list[Lanes]:
    """`u` and `v` have had 128 taken off. `matrix` has the fields of a `YuvMatrix`."""
    black, gain, red_v, green_v, green_u, blue_u = matrix
    luma = y.at_least(black).fma(gain, black * gain * -1)
    return [x.clamp(0, 255) for x in (v.fma(red_v, luma), u.fma(green_u, v.fma(green_v, luma)), u.fma(blue_u, luma))]
