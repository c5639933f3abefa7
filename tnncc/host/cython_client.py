"""On Linux, translates Cython to C in forks of one `cython_server.py`, which lasts from its first use to our end."""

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
        self.forget()

    def forget(self) -> None:
        """A fork of the compiler starts a server of its own, and must not wait for a lock that it inherited."""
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
os.register_at_fork(after_in_child=_server.forget)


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
                return False, "Cython did not start, or was killed, perhaps for lack of memory"
            output += more
            # Waiting for the pipe's end would not do, as a fork of this process may hold it open.
            said, _, status = output.decode(errors="replace").partition("\0")
            if status:
                return status == "0", said.partition("\n")[2].strip()
    if output:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(output.split()[0]), signal.SIGKILL)
    raise BuildError("the build was stopped")
