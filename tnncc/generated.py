"""What code generation makes and packaging builds. Neither imports the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Plan(NamedTuple):
    """What the runtime must know of a module with free sizes."""

    words: int  # in its table, with the tensors' addresses
    refusals: list[tuple[list[int], str]]  # for each reason that `team_fit` gives, the inputs at fault and the cause


@dataclass
class Module:
    source: str  # whole, for reading
    units: list[str]  # the same in parts that compile side by side, the main one first
    headers: dict[str, bytes]  # the files that they include
    arena_bytes: int = 0
    scratch_bytes: int = 0  # for each thread, after the arena
    steps: Sequence[dict[str, Any]] = ()  # what each step computes, for the profiler
    plan: Plan | None = None  # with one, the bytes above are those at the typical sizes
    takes_frames: bool = False
