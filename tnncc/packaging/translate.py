"""Translates Cython to C, in forks of one `cython_server.py`. That starts on first use, and ends with this process."""

import atexit
import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from tnncc.errors import BuildError


class _Server:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def request(self, source: Path, pipe: int) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            socket.send_fds(self._requests, [os.fsencode(source)], [pipe])

    def close(self) -> None:
        if self._process:
            self._requests.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # a fork of this process may hold the socket open
                self._process.wait(timeout=1)

    def _start(self) -> None:
        self._requests, its_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", str(Path(__file__).with_name("cython_server.py"))]
        with its_end:
            self._process = subprocess.Popen(
                command, stdin=its_end.fileno(), stdout=subprocess.DEVNULL, process_group=0
            )


_server = _Server()
atexit.register(_server.close)


def translate(source: Path, stop: threading.Event) -> tuple[bool, str]:
    """Write the C file beside `source`. Returns whether that worked, and what Cython said."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        with os.fdopen(writing, "wb"):
            _server.request(source, writing)
        output, selector = b"", selectors.PollSelector()
        selector.register(pipe, selectors.EVENT_READ)
        while not stop.is_set():
            if not selector.select(timeout=0.1):
                continue
            if not (more := pipe.read(1 << 16)):
                _, _, log = output.decode(errors="replace").strip().partition("\n")
                return log.endswith("translated"), log or "Cython was killed, perhaps for lack of memory"
            output += more
    if output:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(output.split()[0]), signal.SIGKILL)
    raise BuildError("the build was stopped")
