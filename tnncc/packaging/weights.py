"""The constants of a package. Equal ones are stored once, whichever layers and variants read them."""

import hashlib
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tnncc.ir.types import Array
from tnncc.runtime.package import STAMP_BYTES, weights_stamp

_ALIGNMENT = 64
_PAGE = 4096
_MOST_CHECKED = 32 << 20  # bytes. So that start-up stays quick, a larger file has only the start of each page checked


class WeightStore:
    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._blocks: list[Array] = []
        self._end = STAMP_BYTES

    def add(self, data: Array) -> int:
        """The offset in the file of these elements, in C order."""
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
