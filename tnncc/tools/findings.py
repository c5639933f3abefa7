"""Recognises boxes and masks among a model's outputs, by their shapes and values."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tnncc.ir.types import Array

_RELATIVE = 4.0  # boxes that reach no further are in shares of the input's size, and not in pixels
_SMALLEST_MASK = 16


class Boxes(NamedTuple):
    """Of the batch's first item."""

    corners: Array  # left, top, right and bottom, in the input's pixels
    scores: Array
    classes: Array


def _tables(outputs: Mapping[str, Array]) -> Iterator[Boxes]:
    """Each way in which these could be what a detector found."""
    arrays = [y[..., 0] if y.shape[2:] == (4, 1) else y for y in outputs.values()]  # TNN gives everything four axes
    for y in (y for y in arrays if y.ndim >= 2 and all(y.shape[:-2]) and y.dtype.kind == "f"):
        rows = y[(0,) * (y.ndim - 2)]
        if rows.shape[1] == 6 and y.ndim == 3:  # Ultralytics
            yield Boxes(rows[:, :4], rows[:, 4], rows[:, 5])
        elif rows.shape[1] == 7 and y.size == rows.size and _are_whole(rows[:, 0]):
            rows = rows[rows[:, 0] == 0]
            yield Boxes(rows[:, 3:], rows[:, 2], rows[:, 1])  # DetectionOutput
            yield Boxes(rows[:, 1:5], rows[:, 6], rows[:, 5])  # YOLOv7
        elif rows.shape[1] == 4:  # an output for each. TensorFlow adds a count, and has shares with y first
            columns = [x.reshape(-1)[: len(rows)] for x in arrays if x.size * 4 == y.size]
            has_count = len(arrays) > 3 and any(x.size == 1 for x in arrays)
            corners = rows[:, [1, 0, 3, 2]] if has_count and _are_shares(rows) else rows
            yield from (Boxes(corners, a, b) for a in columns for b in columns if a is not b and a.dtype.kind == "f")


def _are_whole(x: Array) -> bool:
    return bool(np.isfinite(x).all() and (x == np.rint(x)).all())


def _are_shares(corners: Array) -> bool:
    return bool(np.abs(corners).max(initial=0) <= _RELATIVE)


def find_boxes(outputs: Mapping[str, Array], height: int, width: int, least_score: float) -> Boxes | None:
    """Best first. None, if the outputs are not those of a detector that has chosen its boxes."""
    for corners, scores, classes in _tables(outputs):
        if _are_whole(classes) and ((scores >= 0) & (scores <= 1)).all() and np.isfinite(corners).all():
            unit = (width, height) * 2 if _are_shares(corners) else 1
            kept = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= least_score)]
            return Boxes(corners[kept] * unit, scores[kept], classes[kept].astype(np.int64))
    return None


def find_mask(outputs: Mapping[str, Array], height: int, width: int) -> Array | None:
    """Each place's class, from the first output that is a map with the input's proportions."""

    def is_map(rows: int, columns: int) -> bool:
        return min(rows, columns) >= _SMALLEST_MASK and abs(rows / height * width - columns) < 2

    for y in (y[0] if y.ndim == 4 else y for y in outputs.values() if y.ndim in (3, 4) and y.size):
        if is_map(*y.shape[1:]) or is_map(*(y := y.transpose(2, 0, 1)).shape[1:]):
            if len(y) > 1:
                return y.argmax(0)
            is_share = y.min() >= 0 and y.max() <= 1
            return (y[0] if y.dtype.kind != "f" else y[0] > 0.5 * is_share).astype(np.int64)
    return None
