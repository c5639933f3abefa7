"""The weights file and the arenas."""

from __future__ import annotations

import contextlib
import mmap
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

WEIGHTS_MAGIC = b"tnncc weights 1\n"  # then the hex SHA-256 of the rest; the same again ends the file
WEIGHTS_HEADER_BYTES = 128

_HUGE_PAGE = 2 << 20
_PAGE = 4096
_MOST_CHECKED = 32 << 20


def weights_stamp(digest: str) -> bytes:
    return (WEIGHTS_MAGIC + digest.encode()).ljust(WEIGHTS_HEADER_BYTES, b"\0")


def weights_checksum(data: npt.NDArray[Any]) -> int:
    """Of every byte of a small file. So that start-up stays quick, of only the start of each page of a large one."""
    whole = len(data) - len(data) % _PAGE
    pages = data[:whole].view(np.uint64).reshape(-1, _PAGE // 8)
    words = max(_PAGE // 8 // (whole // _MOST_CHECKED + 1), 1)
    return zlib.crc32(pages[:, :words].sum(axis=1).tobytes() + data[whole:].tobytes())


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


def map_weights(path: Path, entry: dict[str, Any]) -> Block:
    """Map the file, which processes then share, after checking that it is the one that the kernels expect."""
    size, advice = entry["bytes"], "copy the whole package again, or recompile it"
    try:
        with path.open("rb") as file:
            found = file.seek(0, 2)
            if found != size:
                raise ImportError(f"{path} has {found:,} bytes in place of {size:,}: {advice}")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ImportError(f"cannot read the weights in {path} ({error.strerror}): {advice}") from None
    _ask_for_huge_pages(mapping)
    if not mapping[:WEIGHTS_HEADER_BYTES] == mapping[-WEIGHTS_HEADER_BYTES:] == weights_stamp(entry["sha256"]):
        raise ImportError(f"{path} is damaged or belongs to another build: {advice}")
    block = Block(mapping)
    if weights_checksum(block.bytes) != entry["checksum"]:
        raise ImportError(f"{path} is damaged: {advice}")
    return block


def _ask_for_huge_pages(mapping: mmap.mmap) -> None:
    with contextlib.suppress(OSError, AttributeError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
