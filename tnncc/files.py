"""Reading and writing files, with clear errors and nothing ever half-written."""

import io
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tnncc import limits
from tnncc.errors import BuildError, FormatError

PathLike = str | os.PathLike[str]


def read_bytes(path: Path, limit: int = limits.FILE_BYTES) -> bytes:
    """The caller adds the path to an error."""
    try:
        if path.exists() and not path.is_file():
            raise FormatError("this is a folder, not a file" if path.is_dir() else "this is not a regular file")
        limits.check("the file's size in bytes", path.stat().st_size, limit)
        data = path.read_bytes()
    except OSError as error:
        raise FormatError(f"cannot read the file: {error.strerror}") from None
    if not data:
        raise FormatError("the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise FormatError("this is a Git LFS pointer, not the file itself: fetch it with `git lfs pull`")
    return data


def read_text(path: Path, limit: int = limits.TEXT_BYTES) -> str:
    """Text as any editor saves it: UTF-8 or UTF-16, with or without a byte order mark, with any line ends."""
    data = read_bytes(path, limit)
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").read()
    except UnicodeError:
        raise FormatError("this is not text, or it is cut short") from None


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """A folder beside `target` to build in, from which a rename is atomic. It is removed afterwards."""
    folder, name = None, f".tnncc-{secrets.token_hex(6)}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Not `mkdtemp`: on Windows, what is made inside its folder stays unreadable for other users.
        (target.parent / name).mkdir()
        folder = target.parent / name
        yield folder
    except OSError as error:
        raise BuildError(f"cannot write {target}: {error.strerror or error}") from None
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def swap_in(moves: Mapping[Path, Path], attic: Path) -> None:
    """Rename each key to its value. If one fails or is interrupted, all the old files come back from `attic`."""
    backups = {target: attic / f"old{index}" for index, target in enumerate(moves.values())}
    try:
        for source, target in moves.items():
            if os.path.lexists(target):
                target.rename(backups[target])
            source.rename(target)
    except BaseException:
        for source, target in moves.items():
            if not source.exists():
                target.rename(source)
            if os.path.lexists(backups[target]):
                backups[target].rename(target)
        raise


def write_files(contents: Mapping[Path, bytes | bytearray]) -> None:
    """Write files of one folder: all of them, or none."""
    for target in contents:
        if target.is_dir():
            raise BuildError(f"cannot write {target}: it is a folder")
    with staging(next(iter(contents))) as folder:
        moves = {folder / f"new{index}": target for index, target in enumerate(contents)}
        for source, target in moves.items():
            source.write_bytes(contents[target])
        swap_in(moves, folder)
