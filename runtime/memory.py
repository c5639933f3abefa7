"""The weights file and the arenas."""

from __future__ import annotations

import contextlib
import mmap
from pathlib import Path

import numpy as np

WEIGHTS_MAGIC = b"tnncc weights 1\n"  # then the hex SHA-256 of the rest; the same again ends the file
WEIGHTS_HEADER_BYTES = 128

_HUGE_PAGE = 2 << 20


def weights_stamp(digest: str) -> bytes:
    return (WEIGHTS_MAGIC + digest.encode()).ljust(WEIGHTS_HEADER_BYTES, b"\0")


class Block:
    """Mapped memory, which lasts as long as this object."""

    def __init__(self, mapping: mmap.mmap, alignment: int = 1) -> None:
        whole = np.frombuffer(mapping, np.uint8)
        self.bytes = whole[-whole.ctypes.data % alignment :]
        self.address = self.bytes.ctypes.data


def allocate(size: int) -> Block:
    """Zeros, in huge pages where that wastes little. The mapping is private, so a forked child has its own."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else mmap.PAGESIZE
    mapping = mmap.mmap(-1, (size // alignment + 2) * alignment, mmap.MAP_PRIVATE)
    if alignment == _HUGE_PAGE:
        _ask_for_huge_pages(mapping)
    return Block(mapping, alignment)


def map_weights(path: Path, size: int, digest: str) -> Block:
    """Map the file, which processes then share, after checking that it is the one that the kernels expect."""
    advice = "copy the whole package again, or recompile it"
    try:
        with path.open("rb") as file:
            found = file.seek(0, 2)
            if found != size:
                raise ImportError(f"{path} has {found:,} bytes in place of {size:,}: {advice}")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ImportError(f"cannot read the weights in {path} ({error.strerror}): {advice}") from None
    if not mapping[:WEIGHTS_HEADER_BYTES] == mapping[-WEIGHTS_HEADER_BYTES:] == weights_stamp(digest):
        raise ImportError(f"{path} is damaged or belongs to another build: {advice}")
    _ask_for_huge_pages(mapping)
    return Block(mapping)


def _ask_for_huge_pages(mapping: mmap.mmap) -> None:
    with contextlib.suppress(OSError, AttributeError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
