"""A fork server that translates Cython files to C. `cython_client.py` starts it, with a socket as its input.

Importing Cython takes longer than translating a small module, so it is done once, here. Each request then gets a fork
of this process, so that several run side by side, and none sees the global state that another leaves.

A request is a file's path, with the writing end of a pipe. The fork writes its process id to the pipe, on a line of its
own. Then come Cython's messages, and last a null byte with a digit, which is 0 if all went well.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import traceback

from Cython.Compiler import Main

_LONGEST_PATH = 4096


def translate(path: bytes, pipe: int) -> None:
    sys.stdout = sys.stderr = os.fdopen(pipe, "w", errors="replace")
    print(os.getpid(), flush=True)
    try:
        folder, source = os.path.split(os.fsdecode(path))
        os.chdir(folder)  # so that no path of this computer reaches the C file
        failed = Main.compile(source).num_errors > 0
    except Exception:  # noqa: BLE001  (tnncc reports this traceback as a failed build)
        traceback.print_exc()
        failed = True
    print(f"\0{int(failed)}", end="", flush=True)


def reap(*_: object) -> None:
    """Waiting for the forks, in place of ignoring them, makes their CPU time count as the compiler's."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve(requests: socket.socket) -> None:
    while True:
        path, pipes, _, _ = socket.recv_fds(requests, _LONGEST_PATH, 1)
        if not path:
            return
        if os.fork() == 0:
            try:
                translate(path, pipes[0])
            finally:
                os._exit(0)  # a fork must not go on serving
        os.close(pipes[0])


if __name__ == "__main__":
    gc.disable()  # Cython's trees live to the end, so collecting would only walk them again and again
    importlib.import_module("Cython.Compiler.ParseTreeTransforms")  # it builds the lexer
    signal.signal(signal.SIGCHLD, reap)
    serve(socket.socket(fileno=0))
    os.killpg(0, signal.SIGKILL)  # the compiler has gone, so nobody wants what the forks are making
