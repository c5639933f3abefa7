"""The constants of a package. Equal ones are stored once, whichever layers and variants read them."""

import hashlib
from pathlib import Path

import numpy as np

from tnncc.ir.types import Array
from tnncc.runtime.memory import WEIGHTS_HEADER_BYTES, weights_stamp

_ALIGNMENT = 64


class WeightStore:
    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._blocks: list[Array] = []
        self._end = WEIGHTS_HEADER_BYTES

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
        return self._end + WEIGHTS_HEADER_BYTES

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self._offsets)).hexdigest()

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(weights_stamp(self.digest))
            for block in self._blocks:
                file.write(block.data)
                file.write(bytes(-len(block) % _ALIGNMENT))
            file.write(weights_stamp(self.digest))
