"""One error for all the layers that cannot be handled, so that users do not meet them one run at a time."""

import shlex
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from tnncc.errors import UnsupportedError

_NAMES_SHOWN = 10


class Refusal(NamedTuple):
    cause: str  # the layer's kind, and what is wrong with it if that is not all
    layer: str
    advice: str = ""  # what to try


class LayerLinks(NamedTuple):
    """A layer, as far as cutting the graph goes."""

    reads: Sequence[str]
    writes: Sequence[str]
    refused: bool


def last_good_tensors(steps: Iterable[LayerLinks], outputs: Iterable[str], computed: Container[str]) -> list[str]:
    """Where to stop so as to keep all that no refused layer feeds. `steps` are in an order in which they can run.

    Only `computed` tensors are worth stopping at: that leaves out inputs and weights.
    """
    lost: set[str] = set()
    wanted: list[str] = []
    for step in steps:
        if step.refused or not lost.isdisjoint(step.reads):
            lost.update(filter(None, step.writes))
            wanted += step.reads
    return [name for name in dict.fromkeys([*wanted, *outputs]) if name in computed and name not in lost]


def flag(name: str, value: str) -> str:
    """A flag as it can be pasted into a shell."""
    separator = "=" if value.startswith("-") else " "
    return f"{name}{separator}{shlex.quote(value)}"


def refuse_layers(
    layers: Iterable[Refusal | tuple[str, str]], heading: str = "unsupported ops", stop_at: Sequence[str] = ()
) -> None:
    """Raises if there are any `layers`. `stop_at` is from `last_good_tensors`."""
    names = defaultdict(list)
    for refusal in (Refusal(*layer) for layer in layers):
        names[refusal.cause, refusal.advice].append(f"'{refusal.layer}'")
    if not names:
        return
    lines = [f"{heading}:"]
    for (cause, advice), found in names.items():
        listing = ", ".join(found[:_NAMES_SHOWN])
        if len(found) > _NAMES_SHOWN:
            listing += f" and {len(found) - _NAMES_SHOWN} more"
        lines.append(f"  {cause}: {listing}")
        if advice:
            lines.append(f"    try: {advice}")
    if stop_at:
        flags = " ".join(flag("--stop-at", name) for name in stop_at)
        lines.append(f"to keep the part before them, and do the rest in your own code, add: {flags}")
    raise UnsupportedError("\n".join(lines))
