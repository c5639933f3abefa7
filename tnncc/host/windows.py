"""Windows."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tnncc.host.base import Host

_SIGBREAK = 21  # Ctrl-Break, or a console that is closed
_LEFT_BEHIND = "left-behind"  # marks a temporary folder that could not be removed


class Windows(Host):
    ending_signals = (_SIGBREAK,)
    locks_loaded_files = True
    # A compiler stays in our process group, so that Ctrl-C reaches it. Our wait for it cannot be interrupted.
    _group_options: ClassVar[dict[str, Any]] = {}

    def signals_deferred(self, numbers: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # there is no signal mask

    def split_command(self, text: str) -> list[str]:
        return [word.strip('"') for word in shlex.split(text, posix=False)]  # backslashes are part of paths

    def cache_home(self) -> Path:
        return Path(os.environ.get("LOCALAPPDATA") or tempfile.gettempdir())

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[str]:
        """A loaded library cannot be deleted, so its folder is marked, and a later process removes it."""
        for mark in Path(tempfile.gettempdir()).glob(f"tnncc-*/{_LEFT_BEHIND}"):
            _remove_or_mark(mark.parent)
        folder = tempfile.mkdtemp(prefix="tnncc-")
        try:
            yield folder
        finally:
            _remove_or_mark(Path(folder))

    def _kill_group(self, leader: int) -> None:
        subprocess.run(["taskkill", "/f", "/t", "/pid", str(leader)], capture_output=True)


def _remove_or_mark(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):  # it is gone
        (folder / _LEFT_BEHIND).touch()
