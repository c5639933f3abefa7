"""Where a frame lands in a model's input, and the way back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


class Box(NamedTuple):
    """In pixels. The right and bottom edges are not part of it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.bottom - self.top, self.right - self.left


class Placement(NamedTuple):
    """The `region` of a frame was scaled to `box` in the input. A cropped one's box is larger than the input."""

    region: Box
    box: Box

    @classmethod
    def of(cls, region: Box, size: Sequence[int], resize: str | None) -> Placement:
        """In an input of this height and width. `place_frame`, in the C library, does the same."""
        scaled = size
        if resize in ("crop", "letterbox"):
            scale = (max if resize == "crop" else min)(room / side for room, side in zip(size, region.size))
            scaled = [max(round(side * scale), 1) for side in region.size]
        top, left = (int((room - side) / 2) for room, side in zip(size, scaled))
        return cls(region, Box(left, top, left + scaled[1], top + scaled[0]))

    def to_frame(self, points: npt.ArrayLike) -> Array:
        """From pixels of the input to those of the frame. The last axis holds x, y, x, y..., as in points or boxes."""
        given = np.asarray(points, np.float64)
        if not given.ndim or given.shape[-1] % 2:
            raise ValueError(f"expected pairs of x and y along the last axis, not the shape {given.shape}")
        pairs = given.reshape(*given.shape[:-1], given.shape[-1] // 2, 2)
        scale = np.divide(self.region.size, self.box.size)[::-1]
        return ((pairs - self.box[:2]) * scale + self.region[:2]).reshape(given.shape).astype(np.float32)


class Outputs(dict[str, Array]):
    """A model's outputs by name, which also know where each frame was placed."""

    def __init__(self, outputs: Iterable[tuple[str, Array]] = (), placements: Sequence[Placement] = ()) -> None:
        super().__init__(outputs)
        self.placements = tuple(placements)

    def to_frame(self, points: npt.ArrayLike, index: int = 0) -> Array:
        """Map points or boxes back to the frame at `index` in the batch."""
        return self.placements[index].to_frame(points)
