"""Which inputs are pictures, and what size a picture gets. Calibration uses this too, so the two cannot disagree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

_CHANNEL_COUNTS = (1, 3, 4)
_UNLIMITED = 1 << 19  # a symbolic size that was given no range ends at 2^20, or a little under if a layer needs that
_LONGEST_SIDE = 1280  # of a picture, for such a model


class AxisRange(NamedTuple):
    """The sizes that an input may have along one. The model is known to take the multiples of `grain`, unless 0."""

    typical: int
    least: int
    most: int
    grain: int = 1

    @classmethod
    def of(cls, entry: dict[str, Any]) -> list[AxisRange]:
        """Those of an input in a manifest."""
        shape = entry["shape"]
        bounds, grains = entry.get("bounds") or zip(shape, shape), entry.get("grains") or [1] * len(shape)
        return [cls(size, least, most, grain) for size, (least, most), grain in zip(shape, bounds, grains)]

    def nearest(self, wanted: float) -> int:
        if not self.grain:
            return self.typical
        return self.grain * min(
            max(round(wanted / self.grain), -(-self.least // self.grain), 1), self.most // self.grain
        )


def channel_axis(shape: Sequence[int]) -> int | None:
    """1 for an NCHW picture, 3 for an NHWC one, and None for any other input."""
    return next((axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in _CHANNEL_COUNTS), None)


def picture_index(shapes: Sequence[Sequence[int]]) -> int | None:
    """Which of a model's inputs is its picture. It is None unless exactly one could be."""
    pictures = [index for index, shape in enumerate(shapes) if channel_axis(shape)]
    return pictures[0] if len(pictures) == 1 else None


def picture_shape(shape: Sequence[int]) -> tuple[int, int, int] | None:
    """Height, width and channels, or None if it is no picture."""
    if not (axis := channel_axis(shape)):
        return None
    return (shape[2], shape[3], shape[1]) if axis == 1 else (shape[1], shape[2], shape[3])


def input_shape(axes: Sequence[AxisRange], batch: int, height: int, width: int, resizes: bool) -> tuple[int, ...]:
    """The shape, within its bounds, that is nearest to a batch of pictures.

    One that may be resized keeps its size, or else its proportions, as far as the model lets it.
    """
    shape = [axis.typical for axis in axes]
    first = 2 if channel_axis(shape) == 1 else 1
    sides = list(zip((height, width), axes[first:]))
    longest = [_LONGEST_SIDE if axis.most > _UNLIMITED else axis.most for _, axis in sides]
    scale = max(1, *(axis.least / side for side, axis in sides))
    scale = min(scale, *(most / side for most, (side, _) in zip(longest, sides)))
    shape[first : first + 2] = [a.nearest(side * scale) if resizes else _within(a, side) for side, a in sides]
    return (_within(axes[0], batch), *shape[1:])


def misfit(room: Sequence[int], size: Sequence[int]) -> tuple[bool, float, int]:
    """Of several heights and widths, it is least for the smallest that holds a picture, or else for the largest."""
    excess = min(room[0] / size[0], room[1] / size[1])
    return excess < 1, abs(excess - 1), room[0] * room[1]


def _within(axis: AxisRange, size: int) -> int:
    return min(max(size, axis.least), axis.most)
