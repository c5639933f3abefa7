"""What a kernel asks of memory. Each op declares it, so the passes that place values need know no op."""

from collections.abc import Sequence
from typing import NamedTuple

from tnncc.ir.types import NO_PADS, DType, Pads, Shape


class Expansion(NamedTuple):
    """A kernel reads a larger constant than the one that is stored. The runtime computes it when the model loads.

    Each item along the constant's first axis is taken as a matrix, and multiplied by `matrix` from the left.
    """

    matrix: tuple[tuple[float, ...], ...]
    shape: Shape  # of the result
    dtype: DType


class Need(NamedTuple):
    """What a kernel asks of the layout of one operand, or of its result."""

    contiguous: int | None = None  # an axis whose stride must be 1
    row_major: bool = False
    gapless: bool = False  # an image's pixels follow each other directly
    halo: Pads = NO_PADS  # how far beyond an image's edges it reads,
    fill: tuple[int, ...] = (0,)  # and what must be there: one number, or one for each channel
    overread: int = 0  # bytes after the last element that it may read, to no effect
    aligned: bool = False  # a wish, for an operand: each run along the contiguous axis starts on a cache line
    order: Shape | None = None  # a wish, for a result: its axes from outermost to innermost
    like_result: bool = False  # a wish, for an operand: the same order of axes as the result
    in_place: bool = False  # it is read only where the result is about to be written, so that may overwrite it
    expansion: Expansion | None = None  # of a constant


class Needs(NamedTuple):
    operands: Sequence[Need]
    result: Need = Need()
    scratch: int = 0  # bytes for each thread


ELEMENT_BY_ELEMENT = Need(like_result=True, in_place=True)
CHANNELS_LAST = Need(contiguous=1)
ROW_MAJOR = Need(row_major=True)
