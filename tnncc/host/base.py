"""What the compiler asks of its host, with the answers that suit every system."""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from tnncc.errors import BuildError


class Host(ABC):
    ending_signals: ClassVar[tuple[int, ...]]  # besides Ctrl-C, those that ask a program to end
    locks_loaded_files: ClassVar[bool] = False  # whether a file that a process has loaded cannot be replaced
    prefers_zig: ClassVar[bool] = True  # to the system's own compiler. A Mac's `gcc` may only offer to install Xcode
    _group_options: ClassVar[dict[str, Any]]  # for Popen, so that `_kill_group` can end all that a command starts

    @abstractmethod
    def signals_deferred(self, numbers: Sequence[int]) -> AbstractContextManager[None]: ...

    @abstractmethod
    def split_command(self, text: str) -> list[str]:
        """Its words, by the rules of this system's shell. Raises ValueError for an open quotation."""

    @abstractmethod
    def cache_home(self) -> Path: ...

    @abstractmethod
    def _kill_group(self, leader: int) -> None: ...

    def cpu_info(self) -> str:
        """Text that names an Arm core, where the system has that."""
        return ""

    def libc_version(self) -> tuple[str, ...]:
        """Empty, unless a library that was built with one version may fail to load with another."""
        return ()

    def temporary_folder(self) -> AbstractContextManager[str]:
        """It is removed afterwards, even if a library in it is still loaded."""
        return tempfile.TemporaryDirectory(prefix="tnncc-", ignore_cleanup_errors=True)

    def load_library(self, library: bytes) -> ctypes.CDLL:
        with self.temporary_folder() as folder:
            path = Path(folder, "library.bin")
            path.write_bytes(library)
            return ctypes.CDLL(str(path))

    def run(self, command: Sequence[str], folder: Path, stop: threading.Event) -> tuple[bool, str]:
        """Whether it succeeded, and its output. Setting `stop` ends it, along with all that it has started."""
        with subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            **self._group_options,
        ) as process:
            try:
                while not stop.is_set():
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        log, _ = process.communicate(timeout=0.1)
                        return process.returncode == 0, log.strip()
                raise BuildError("the build was stopped")
            finally:
                if process.poll() is None:
                    self._kill_group(process.pid)

    def cythonize(self, source: Path, stop: threading.Event) -> tuple[bool, str]:
        """Writes the C file beside `source`. The result is as that of `run`."""
        return self.run([sys.executable, "-P", "-m", "cython", source.name], source.parent, stop)
