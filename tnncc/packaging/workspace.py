"""A temporary folder in which build tools run."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tnncc.errors import BuildError
from tnncc.host import HOST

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
            succeeded, log = HOST.run(command, self.folder, stop or threading.Event())
        except FileNotFoundError:
            raise BuildError(f"building {self.product} needs {command[0]}, which was not found") from None
        if not succeeded:
            self._fail(log)

    def cythonize(self, source: str, stop: threading.Event) -> None:
        succeeded, log = HOST.cythonize(self.folder / source, stop)
        if not succeeded:
            self._fail(log)

    def _fail(self, log: str) -> None:
        if causes := [cause for cause in _OUT_OF_ROOM if cause in log]:
            raise OSError(causes[0])
        raise BuildError("\n".join([f"building {self.product} failed:", *log.splitlines()[:_LINES_SHOWN]]))


@contextlib.contextmanager
def workspace(product: str, files: Mapping[str, bytes]) -> Iterator[Workspace]:
    try:
        with HOST.temporary_folder() as folder:
            for name, data in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            yield Workspace(Path(folder), product)
    except OSError as error:
        raise BuildError(f"cannot build in the temporary folder (TMPDIR): {error.strerror or error}") from None
