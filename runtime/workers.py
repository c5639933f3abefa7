"""Worker threads. They are Python's own, so they need no symbol that an old glibc lacks. They never hold the GIL."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any


class Workers:
    """`threads - 1` workers that join the calling thread in a forward pass. They stop when this object is dropped."""

    def __init__(self, core: Any, threads: int) -> None:
        self.team = core.Team(threads)
        self.process = os.getpid()  # a forked child has none of these threads, and starts its own
        started: list[threading.Thread] = []
        weakref.finalize(self, _dismiss, self.team, started).atexit = False
        caller = threading.get_native_id()
        for index in range(1, threads):
            worker = threading.Thread(target=_serve, args=(self.team, index, caller), name="tnncc", daemon=True)
            try:
                worker.start()
            except RuntimeError:  # the system has no more threads to give, and fewer give the same results
                break
            if worker.native_id == caller:
                break
            started.append(worker)
            self.team.count_worker()


def _serve(team: Any, index: int, caller: int) -> None:
    # Under gevent or eventlet a "thread" runs on its caller's, which it would block for ever.
    if threading.get_native_id() != caller:
        team.serve(index)


def _dismiss(team: Any, workers: list[threading.Thread]) -> None:
    team.dismiss()
    for worker in workers:
        if worker is not threading.current_thread():
            worker.join(timeout=1)
