"""Turns a picture into a model's input. Calibration uses this too, so the two cannot disagree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

_CHANNEL_COUNTS = (1, 3, 4)


def picture_shape(shape: Sequence[int]) -> tuple[int, int, int] | None:
    """Height, width and channels of an NCHW or NHWC input, or None if it is no picture."""
    if len(shape) == 4 and shape[1] in _CHANNEL_COUNTS:
        return shape[2], shape[3], shape[1]
    return (shape[1], shape[2], shape[3]) if len(shape) == 4 and shape[3] in _CHANNEL_COUNTS else None


def fitted_shape(
    bounds: Sequence[tuple[int, int]], shape: Sequence[int], batch: int, size: Sequence[int]
) -> tuple[int, ...]:
    """The input's shape that is nearest, within its bounds, to a batch of pictures of this height and width."""
    if picture_shape(shape) is None:
        return tuple(shape)
    wanted = (batch, shape[1], *size) if shape[1] in _CHANNEL_COUNTS else (batch, *size, shape[3])
    return tuple(
        min(max(extent, least), most) for extent, (least, most) in zip((*wanted, *shape[len(wanted) :]), bounds)
    )


def preprocess(
    picture: npt.ArrayLike, shape: Sequence[int], mean: Sequence[float], scale: Sequence[float], bgr: bool
) -> npt.NDArray[Any]:
    """`(x - mean) * scale` in float32, in the input's own layout. `mean` and `scale` are in the model's order."""
    wanted = picture_shape(shape)
    if wanted is None:
        raise ValueError(f"the model's input has shape {list(shape)}, which is not a picture's")
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8:
        raise TypeError(f"a picture must be uint8 in 0..255, not {pixels.dtype}; pass other arrays to run()")
    given = pixels.shape
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    pixels = pixels[None] if pixels.ndim == 3 else pixels
    if pixels.shape != (shape[0], *wanted):
        expected = wanted if shape[0] == 1 else (shape[0], *wanted)
        if pixels.ndim != 4 or pixels.shape[1:] == wanted:
            advice = ""
        elif pixels.shape[1:3] != wanted[:2]:
            advice = f": resize it to {wanted[1]}x{wanted[0]} first"
        else:
            advice = {1: ": convert it to grey first", 3: ": convert it to RGB first"}.get(wanted[2], "")
        raise ValueError(
            f"the picture has shape {given}, but the model takes {expected} (height, width, channels){advice}"
        )
    result = np.empty(shape, np.float32)
    planes = result if shape[1] in _CHANNEL_COUNTS else result.transpose(0, 3, 1, 2)
    for channel in range(wanted[2]):
        source = 2 - channel if bgr and channel < 3 <= wanted[2] else channel
        np.subtract(pixels[..., source], mean[channel % len(mean)], planes[:, channel], dtype=np.float32)
        planes[:, channel] *= np.float32(scale[channel % len(scale)])
    return result
