"""Reads a classifier's class names."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tnncc.errors import FormatError, located
from tnncc.files import read_text

# As in `0 cat`, `0,cat`, `"0": "cat",` and `{0: 'cat',`
_NUMBERED = re.compile(r"""[{\s"']*(?P<number>\d{1,9})["']?(?P<separator>\s*[\s:,;=|]\s*)(?P<name>.*?)[\s,;}]*""")
_NAME_HEADINGS = ("display_name", "class_name", "label_name", "name", "label", "class")


def read_labels(path: Path, classes: int) -> list[str]:
    """One name a line, with or without its class number in front; a table; or JSON, as a list or by class number."""
    with located(path):
        text, suffix = read_text(path), path.suffix.lower()
        labels = _from_json(text) if suffix == ".json" else _from_lines(text, classes, suffix in (".csv", ".tsv"))
        if len(labels) != classes:
            problem = f"there are {len(labels)} labels, but the model has {classes} classes"
            if len(labels) == classes + 1:
                problem += ": is the first a heading, or a background class?"
            raise FormatError(problem)
        return labels


def _from_lines(text: str, classes: int, is_table: bool) -> list[str]:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbered.sort(key=lambda match: int(match["number"]))
    if [int(match["number"]) for match in numbered] != list(range(classes)):
        return [_unquoted(line) for line in lines]
    # Every class has its line, so any other is a heading. Outside a table, a comma is part of the name.
    separator = numbered[0]["separator"].strip(" ")
    if separator == "\t" or (is_table and separator in (",", ";", "|")):
        return _from_table(text, separator)
    return [_unquoted(match["name"]) for match in numbered]


def _from_table(text: str, delimiter: str) -> list[str]:
    """The class numbers are in the first column, and the names in the second, unless a heading says otherwise."""
    column, names = 1, {}
    rows = csv.reader(text.splitlines(keepends=True), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in filter(None, rows):
            cells = [" ".join(cell.split()) for cell in row]
            number = _unquoted(cells[0])
            if number.isdecimal():
                names[int(number)] = _unquoted(cells[column]) if column < len(cells) else ""
            elif not names:
                column = _name_column(cells) or column
    except csv.Error as error:
        raise FormatError(f"line {rows.line_num}: {error}") from None
    return [names[number] for number in sorted(names)]


def _name_column(headings: Sequence[str]) -> int | None:
    columns = {heading.lower().replace(" ", "_"): index for index, heading in enumerate(headings) if index}
    return next((columns[heading] for heading in _NAME_HEADINGS if heading in columns), None)


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] in "\"'" else text


def _from_json(text: str) -> list[str]:
    try:
        names: Any = json.loads(text)
        if isinstance(names, dict):
            by_class = names.get("id2label", names)  # where a Hugging Face config.json has them
            names = [by_class[str(index)] for index in range(len(by_class))]
        if isinstance(names, list):
            return [" ".join(name) if isinstance(name, list) else str(name) for name in names]
    except json.JSONDecodeError as error:
        raise FormatError(f"this is not JSON: {error}") from None
    except (KeyError, TypeError, RecursionError):
        pass
    raise FormatError("expected a list of names, or names by class number from 0")
