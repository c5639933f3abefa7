"""A temporary folder in which build tools run."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tnncc.errors import BuildError
from tnncc.packaging.translate import translate

# Cython buries these in a traceback, and gcc reports the last as a bug of its own.
_OUT_OF_ROOM = ("No space left on device", "Disk quota exceeded", "File too large", "File size limit exceeded")
_LINES_SHOWN = 40


@dataclass(frozen=True)
class Workspace:
    folder: Path
    product: str  # what is being built, for messages

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def run(self, command: Sequence[str], stop: threading.Event | None = None) -> None:
        """Another thread may set `stop` to end the command early, with an error."""
        try:
            status, log = self._finished(command, stop or threading.Event())
        except FileNotFoundError:
            raise BuildError(f"building {self.product} needs {command[0]}, which was not found") from None
        if status:
            self._fail(log)

    def cythonize(self, source: str, stop: threading.Event) -> None:
        succeeded, log = translate(self.folder / source, stop)
        if not succeeded:
            self._fail(log)

    def _fail(self, log: str) -> None:
        if causes := [cause for cause in _OUT_OF_ROOM if cause in log]:
            raise OSError(causes[0])
        raise BuildError("\n".join([f"building {self.product} failed:", *log.splitlines()[:_LINES_SHOWN]]))

    def _finished(self, command: Sequence[str], stop: threading.Event) -> tuple[int, str]:
        """The exit status and the output. What it starts forms a process group, so that all can be ended together."""
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env={**os.environ, "TMPDIR": str(self.folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,
        ) as process:
            try:
                while not stop.is_set():
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        log, _ = process.communicate(timeout=0.1)
                        return process.returncode, log.strip()
                raise BuildError("the build was stopped")
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def workspace(product: str, files: Mapping[str, bytes]) -> Iterator[Workspace]:
    try:
        with tempfile.TemporaryDirectory(prefix="tnncc-", ignore_cleanup_errors=True) as folder:
            for name, data in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            yield Workspace(Path(folder), product)
    except OSError as error:
        raise BuildError(f"cannot build in the temporary folder (TMPDIR): {error.strerror or error}") from None
