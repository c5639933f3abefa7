"""What code generation makes and packaging builds. Neither imports the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class Module:
    source: str  # whole, for reading
    units: list[str]  # the same in parts that compile side by side, the main one first
    headers: dict[str, bytes]  # the files that they include
    arena_bytes: int = 0
    scratch_bytes: int = 0  # for each thread, after the arena
    steps: Sequence[dict[str, Any]] = ()  # what each step computes, for the profiler
