"""Where a frame lands in a model's input, and the way back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .geometry import frame_coordinate, place_box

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
        """In an input of this height and width."""
        edges = [0] * 4
        at_top_left = resize == "letterbox-top-left"
        letterboxes = resize == "letterbox" or at_top_left
        place_box(*region.size[::-1], size[1], size[0], resize == "crop", letterboxes, at_top_left, edges)
        return cls(region, Box(*edges))

    def to_frame(self, points: npt.ArrayLike) -> Array:
        """From pixels of the input to those of the frame. The last axis holds x, y, x, y..., as in points or boxes."""
        given = np.asarray(points, np.float64)
        if not given.ndim or given.shape[-1] % 2:
            raise ValueError(f"expected pairs of x and y along the last axis, not the shape {given.shape}")
        pairs = given.reshape(*given.shape[:-1], given.shape[-1] // 2, 2)
        box, region = np.reshape(self.box, (2, 2)), np.reshape(self.region, (2, 2))
        moved = frame_coordinate(pairs, *box, *region)  # type: ignore[arg-type]
        return np.asarray(moved, np.float32).reshape(given.shape)


class Outputs(dict[str, Array]):
    """A model's outputs by name, which also know where each frame was placed."""

    def __init__(self, outputs: Iterable[tuple[str, Array]] = (), placements: Sequence[Placement] = ()) -> None:
        super().__init__(outputs)
        self.placements = tuple(placements)

    def to_frame(self, points: npt.ArrayLike, index: int = 0) -> Array:
        """Map points or boxes back to the frame at `index` in the batch."""
        return self.placements[index].to_frame(points)
