"""The build cache. It is only a convenience: a build goes on if it cannot be read or written."""

import contextlib
import hashlib
import os
from pathlib import Path

from tnncc.errors import BuildError
from tnncc.files import write_files
from tnncc.host import HOST

_MOST_BYTES = 512 << 20
_DIGEST_BYTES = 32


def key_of(*parts: object) -> str:
    """Each part's `repr` must say all that there is to it."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def cached(key: str) -> bytes | None:
    """An entry starts with its own digest, so that a damaged one is only a miss."""
    entry = _entry(key)
    try:
        content = entry.read_bytes()
        entry.touch()
    except OSError:
        return None
    digest, data = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else None


def remember(key: str, data: bytes) -> None:
    """The entries that were used longest ago make room."""
    with contextlib.suppress(OSError, BuildError):
        write_files({_entry(key): hashlib.sha256(data).digest() + data})
        entries = [(path.stat(), path) for path in _entry(key).parent.glob("*.library")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > _MOST_BYTES:
                path.unlink()


def _entry(key: str) -> Path:
    return Path(os.environ.get("TNNCC_CACHE_DIR") or HOST.cache_home() / "tnncc", f"{key}.library")
