"""Recognises boxes and masks among a model's outputs, by their names, shapes and values."""

from collections.abc import Iterator, Mapping, Sequence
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
    # TNN gives everything four axes.
    arrays = {name.lower(): y[..., 0] if y.shape[2:] == (4, 1) else y for name, y in outputs.items()}
    for y in arrays.values():
        if y.ndim < 2 or not all(y.shape[:-2]) or y.dtype.kind != "f":
            continue
        rows = y[(0,) * (y.ndim - 2)]
        if rows.shape[1] == 6 and y.ndim == 3:  # Ultralytics
            yield Boxes(rows[:, :4], rows[:, 4], rows[:, 5])
        elif rows.shape[1] == 6 and y.ndim == 2:  # PaddleDetection, which has each item's count in another output
            counts = [x[0] for x in arrays.values() if x.ndim == 1 and x.size and x.dtype.kind == "i"]
            rows = rows[: counts[0]] if counts else rows
            yield Boxes(rows[:, 2:], rows[:, 1], rows[:, 0])
        elif rows.shape[1] == 7 and y.size == rows.size and _are_whole(rows[:, 0]):
            rows = rows[rows[:, 0] == 0]
            yield Boxes(rows[:, 3:], rows[:, 2], rows[:, 1])  # DetectionOutput
            yield Boxes(rows[:, 1:5], rows[:, 6], rows[:, 5])  # YOLOv7
        elif rows.shape[1] == 4:
            yield from _separate_tables(rows, y.size // 4, arrays)


def _separate_tables(rows: Array, total: int, outputs: Mapping[str, Array]) -> Iterator[Boxes]:
    """Boxes, scores and classes as an output each. `rows` are the first item's boxes, of `total` in the batch."""
    columns = {name: x.reshape(-1)[: len(rows)] for name, x in outputs.items() if x.size == total}
    # TensorFlow adds a count, and gives shares of the size, with y before x.
    has_count = len(outputs) > 3 and any(x.size == 1 for x in outputs.values())
    corners = rows[:, [1, 0, 3, 2]] if has_count and _are_shares(rows) else rows
    for scores in _named(columns, ("score", "conf")):
        for classes in _named(columns, ("class", "label")):
            if scores is not classes and scores.dtype.kind == "f":
                yield Boxes(corners, scores, classes)


def _named(columns: Mapping[str, Array], words: Sequence[str]) -> list[Array]:
    """The columns whose names hold one of `words`, or all of them if none does."""
    named = [x for name, x in columns.items() if any(word in name for word in words)]
    return named or list(columns.values())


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
