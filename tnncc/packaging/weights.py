"""The constants of a package. Equal ones are stored once, whichever layers and variants read them."""

import hashlib
import math
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tnncc.ir.index import round_up
from tnncc.ir.needs import Expansion
from tnncc.ir.types import DTYPES, Array
from tnncc.runtime.package import STAMP_BYTES, weights_stamp
from tnncc.targets.generic import GENERIC
from tnncc.targets.isa import ISA

_ALIGNMENT = 64
_PAGE = 4096
_MOST_CHECKED = 32 << 20  # bytes. So that start-up stays quick, a larger file has only the start of each page checked
_SOURCE_TYPES = [np.float32, np.float16, np.int8]
_WORTH_SHRINKING = 256  # elements


class Expanded(NamedTuple):
    """`Expansion` in `runtime/web/expansion.c`. Its first three fields are offsets from the start of the file."""

    source: int
    target: int  # negative, as expanded constants lie in front of the file
    matrix: int
    items: int
    rows: int  # of the matrix
    columns: int
    length: int  # of a row of an item
    source_type: int  # its place in `_SOURCE_TYPES`


class WeightStore:
    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._blocks: list[Array] = []
        self._end = STAMP_BYTES
        self._expanded: dict[str, dict[tuple[int, Expansion], Expanded]] = defaultdict(dict)

    def add(self, data: Array, expansion: Expansion | None = None, isa: ISA = GENERIC) -> int:
        """Where kernels find these elements, in C order, or their expansion. A process expands only for its own ISA."""
        if isa.compact_weights and data.size >= _WORTH_SHRINKING:
            data, expansion = _shrunk(data, expansion)
        source = self._stored(data)
        if not expansion:
            return source
        own = self._expanded[isa.name]
        if (source, expansion) not in own:
            size = round_up(math.prod(expansion.shape) * DTYPES[expansion.dtype].itemsize, _ALIGNMENT)
            matrix = np.array(expansion.matrix, np.float32)
            rows, columns = matrix.shape
            own[source, expansion] = Expanded(
                source=source,
                target=-self.expanded_bytes(isa.name) - size,
                matrix=self._stored(matrix),
                items=len(data),
                rows=rows,
                columns=columns,
                length=data[0].size // columns,
                source_type=_SOURCE_TYPES.index(data.dtype.type),
            )
        return own[source, expansion].target

    def expansions(self, isa: str) -> list[Expanded]:
        return list(self._expanded[isa].values())

    def expanded_bytes(self, isa: str) -> int:
        return max((-each.target for each in self.expansions(isa)), default=0)

    def _stored(self, data: Array) -> int:
        block = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        key = hashlib.sha256(block.data).digest()
        if key not in self._offsets:
            self._offsets[key] = self._end
            self._blocks.append(block)
            self._end += len(block) + -len(block) % _ALIGNMENT
        return self._offsets[key]

    @property
    def size(self) -> int:
        return self._end + STAMP_BYTES

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self._offsets)).hexdigest()

    def write(self, path: Path) -> dict[str, Any]:
        """Returns the file's entry in the manifest."""
        with path.open("wb") as file:
            file.write(weights_stamp(self.digest))
            for block in self._blocks:
                file.write(block.data)
                file.write(bytes(-len(block) % _ALIGNMENT))
            file.write(weights_stamp(self.digest))
        sampled = max(_PAGE // (self.size // _MOST_CHECKED + 1), 8)
        checksum = zlib.adler32(b"")
        with path.open("rb") as written:
            while page := written.read(_PAGE):
                checksum = zlib.adler32(page[:sampled], checksum)
        return {"bytes": self.size, "sha256": self.digest, "sampled": sampled, "checksum": checksum}


def _shrunk(data: Array, expansion: Expansion | None) -> tuple[Array, Expansion | None]:
    """What to store in place of a constant, and how to expand that. No bit is lost."""
    if not expansion and not any(data.tobytes()):  # as padding is. The memory starts as zeros
        return np.zeros((1, 0), np.float32), Expansion(((0.0,),), (data.nbytes,), "u8")
    fits_halves = data.dtype == np.float32 and np.abs(data).max() <= np.finfo(np.float16).max
    if not (fits_halves and np.array_equal(halves := data.astype(np.float16), data)):
        return data, expansion
    if expansion:
        return halves, expansion
    return halves.reshape(1, -1), Expansion(((1.0,),), (data.size,), "f32")
