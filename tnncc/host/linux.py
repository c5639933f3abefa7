"""What Linux does better than other POSIX systems."""

import ctypes
import platform
import threading
from pathlib import Path

from tnncc.host import cython_client
from tnncc.host.posix import Posix

_MFD_CLOEXEC = 1


class Linux(Posix):
    prefers_zig = False

    def libc_version(self) -> tuple[str, ...]:
        return platform.libc_ver()

    def cpu_info(self) -> str:
        path = Path("/proc/cpuinfo")
        return path.read_text() if path.exists() else ""

    def load_library(self, library: bytes) -> ctypes.CDLL:
        """From memory, as the temporary folder may forbid running code. The file stays open, so its name is unique."""
        # A Python that was built against an old glibc has no `os.memfd_create`.
        file = ctypes.CDLL(None).memfd_create(b"tnncc", _MFD_CLOEXEC)
        path = Path(f"/proc/self/fd/{file}")
        path.write_bytes(library)
        return ctypes.CDLL(str(path))

    def cythonize(self, source: Path, stop: threading.Event) -> tuple[bool, str]:
        return cython_client.translate(source, stop)
