"""Prints a tool's report: as tables for people, or as JSON for programs."""

import argparse
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

JSON_VERSION = 1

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
    return "x".join(map(str, row["shape"]))


def amount(number: float, unit: str = "") -> str:
    """As in 3.63 G, or 46.8 MB."""
    power = min(4, (len(str(round(number))) - 1) // 3)
    return (
        f"{number / 1000**power:.{4 if number / 1000**power >= 999.5 else 3}g} {' kMGT'[power].strip()}{unit}".strip()
    )


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A heading that starts with `>` marks a column of numbers, which is aligned to the right."""
    lines = [[heading.lstrip(">") for heading in headings], *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    aligns = [str.rjust if heading.startswith(">") else str.ljust for heading in headings]
    for line in lines:
        print("  ".join(align(cell, width) for align, cell, width in zip(aligns, line, widths)).rstrip())
