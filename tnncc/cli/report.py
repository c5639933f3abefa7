"""Prints a tool's report: as tables for people, or as JSON for programs."""

import argparse
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

JSON_VERSION = 1

_NEVER_WRAPS = 10_000  # columns

Report = Mapping[str, Any]


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def emit(arguments: argparse.Namespace, report: Report, as_text: Callable[[Report], None]) -> None:
    if arguments.json:
        print(json.dumps({f"tnncc_{arguments.command}": JSON_VERSION, **_plain(report)}, indent=1))
    else:
        as_text(report)


def _plain(value: Any) -> Any:
    """JSON has no infinity and no NaN, so they become null."""
    match value:
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case float():
            return float(f"{value:.8g}") if math.isfinite(value) else None
    return value


def printable(name: str) -> str:
    """A model's names must not move the terminal's cursor."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def layer_names(layers: Sequence[str], width: int = 44) -> str:
    text = printable(", ".join(layers))
    return text if len(text) <= width else f"{text[: width - 3]}..."


def tensor(dtype: str, sizes: Sequence[int]) -> str:
    return f"{dtype}[{','.join(map(str, sizes))}]"


def shape(row: Report) -> str:
    return ", ".join(map(str, row["sizes"])) if "sizes" in row else "x".join(map(str, row["shape"]))


def amount(number: float, unit: str = "") -> str:
    """As in 3.63 G, or 46.8 MB."""
    power = min(4, (len(str(round(number))) - 1) // 3)
    scaled, prefix = number / 1000**power, ("", "k", "M", "G", "T")[power]
    digits = 4 if scaled >= 999.5 else 3
    return f"{scaled:.{digits}g} {prefix}{unit}".strip()


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A heading that starts with `>` marks a column of numbers, which is aligned to the right."""
    layout = Table(box=None, pad_edge=False)
    for heading in headings:
        layout.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left")
    for row in rows:
        layout.add_row(*(Text(printable(str(cell))) for cell in row))
    for line in Console(width=_NEVER_WRAPS, force_terminal=False).render_lines(layout, pad=False):
        print("".join(segment.text for segment in line).rstrip())
