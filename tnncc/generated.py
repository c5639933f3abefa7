"""What code generation makes and packaging builds. Neither imports the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tnncc.ir.needs import Expansion
from tnncc.ir.types import Array


class KeepWeights(Protocol):
    def __call__(self, data: Array, expansion: Expansion | None = None) -> int:
        """Keeps a constant's elements, in C order. Returns the byte of the weights at which kernels will find them."""


class Refusal(NamedTuple):
    """A reason for which a module's `fit` function turns some shapes down."""

    inputs: list[int]  # those at fault
    cause: str  # empty, if there is no more to say than that the module is for other shapes


@dataclass
class Module:
    source: str  # whole, for reading
    units: list[str]  # the same in parts that compile side by side, the main one first
    headers: dict[str, bytes]  # the files that they include
    arena_bytes: int = 0  # at the typical sizes, as is the next
    scratch_bytes: int = 0  # for each thread
    steps: Sequence[dict[str, Any]] = ()  # what each step computes, for the profiler
    table_words: int = 0
    refusals: Sequence[Refusal] = ()
    takes_frames: bool = False
