"""One error for all the layers that cannot be handled, so that users do not meet them one run at a time."""

from collections import defaultdict
from collections.abc import Iterable

from tnncc.errors import UnsupportedError

_NAMES_SHOWN = 10


def refuse_layers(layers: Iterable[tuple[str, str]], heading: str = "unsupported ops") -> None:
    """Takes (kind, name) pairs, and raises if there are any."""
    names = defaultdict(list)
    for kind, name in layers:
        names[kind].append(f"'{name}'")
    lines = [
        f"  {kind}: {', '.join(found[:_NAMES_SHOWN])}"
        + f" and {len(found) - _NAMES_SHOWN} more" * (len(found) > _NAMES_SHOWN)
        for kind, found in names.items()
    ]
    if lines:
        raise UnsupportedError("\n".join([f"{heading}:", *lines]))
