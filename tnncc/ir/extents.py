"""The shapes that users give for inputs, in which each extent is a number or a range."""

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from tnncc import limits
from tnncc.errors import ShapeError
from tnncc.ir.index import Size
from tnncc.ir.parser import is_reserved
from tnncc.ir.types import Shape

Extent = int | range | tuple[int, int] | str | None  # a size, a range of them such as (1, 8) or "1..8", or any

_TYPICAL_SIDE, _TYPICAL_LENGTH = 512, 128


def input_shape(extents: Sequence[Extent], taken: Iterable[Size], names: Sequence[object] = ()) -> Shape:
    """With a new size for each extent that is no number. It is called after the axis, if that has one of `names`."""
    sizes, shape = list(taken), []
    for axis, extent in enumerate(extents):
        least, most = _ends(extent)
        if least == most:
            shape.append(least)
            continue
        stem = _stem(names[axis] if axis < len(names) else extent, axis, len(extents))
        spellings = (f"{stem}{count if count > 1 else ''}" for count in itertools.count(1))
        name = next(name for name in spellings if name not in {size.name for size in sizes})
        is_batch = axis == 0 < len(extents) - 1 or "batch" in stem
        wanted = 1 if is_batch else _TYPICAL_SIDE if len(extents) == 4 else _TYPICAL_LENGTH
        sizes.append(Size(name, least, most, min(max(wanted, least), most)))
        shape.append(sizes[-1].index)
    return tuple(shape)


def _ends(extent: Extent) -> tuple[int, int]:
    match extent:
        case None:
            return 1, limits.DYNAMIC_SIZE
        case int() | np.integer():
            ends = [extent, extent]
        case range(step=1):
            ends = [extent.start, extent.stop - 1]
        case [int() | np.integer(), int() | np.integer()]:
            ends = list(extent)
        case str() if match := re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})", extent):
            ends = [int(match[1]), int(match[2])]
        case _:
            ends = [-1, -1]
    if not 0 <= ends[0] <= ends[1]:
        raise ShapeError(f"sizes must be whole numbers, or ranges of them from least to most, not {extent!r}")
    if ends[0] < ends[1]:
        limits.check("the end of a range of sizes", ends[1], limits.TENSOR_BYTES)
    return int(ends[0]), int(ends[1])


def _stem(name: object, axis: int, rank: int) -> str:
    stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:24] if isinstance(name, str) else ""
    if stem[:1].isalpha() and not is_reserved(stem) and not stem.startswith("count"):  # which `measured` takes
        return stem
    return "batch" if axis == 0 < rank - 1 else {(4, 2): "height", (4, 3): "width"}.get((rank, axis), "length")
