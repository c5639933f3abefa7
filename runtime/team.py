"""Worker threads. They are Python's own, so they need no symbol that an old glibc lacks, and never hold the GIL."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from typing import Any

from .memory import Block, allocate


class Team:
    """`size - 1` workers that join the calling thread in a forward pass. They stop when this is dropped."""

    def __init__(self, extension: Any, size: int, words: int) -> None:
        state = allocate(extension.team_bytes(size) + words * ctypes.sizeof(ctypes.c_size_t))
        # A worker that comes late may still read the addresses of a pass, so they lie in memory that it keeps alive.
        self.words: Any = (ctypes.c_size_t * words).from_address(state.address + extension.team_bytes(size))
        self.address = state.address
        self.process = os.getpid()  # a forked child has none of these threads, and makes a team of its own
        self.busy = threading.Lock()
        workers: list[threading.Thread] = []
        weakref.finalize(self, _dismiss, extension, state, workers).atexit = False
        caller = threading.get_native_id()
        for index in range(1, size):
            worker = threading.Thread(target=_serve, args=(extension, state, index, caller), name="tnncc", daemon=True)
            try:
                worker.start()
            except RuntimeError:  # the system has no more threads to give; fewer give the same results
                break
            if worker.native_id == caller:
                break
            workers.append(worker)
        self.size = len(workers) + 1

    def __enter__(self) -> Team:
        """For whoever has acquired `busy`."""
        return self

    def __exit__(self, *_: object) -> None:
        self.busy.release()


def _serve(extension: Any, state: Block, index: int, caller: int) -> None:
    # Under gevent or eventlet a "thread" runs on its caller's, which it would block for ever.
    if threading.get_native_id() != caller:
        extension.serve(state.address, index)


def _dismiss(extension: Any, state: Block, workers: list[threading.Thread]) -> None:
    extension.dismiss(state.address)
    for worker in workers:
        if worker is not threading.current_thread():
            worker.join(timeout=1)
