"""macOS, and what Linux shares with it."""

import os
import shlex
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from tnncc.host.base import Host


class Posix(Host):
    ending_signals = (signal.SIGTERM, signal.SIGHUP)
    _group_options: ClassVar[dict[str, Any]] = {"process_group": 0}

    @contextmanager
    def signals_deferred(self, numbers: Sequence[int]) -> Iterator[None]:
        previous = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous)

    def split_command(self, text: str) -> list[str]:
        return shlex.split(text)

    def cache_home(self) -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111  (never raises)

    def _kill_group(self, leader: int) -> None:
        os.killpg(leader, signal.SIGKILL)
