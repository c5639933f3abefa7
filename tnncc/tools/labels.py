"""Reads a model's class names."""

import ast
import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tnncc.errors import FormatError, located
from tnncc.files import read_text

_NUMBER = re.compile(r"(\d{1,9})(?:\.0+)?")  # pandas writes 7 as 7.0
# As in `0 cat`, `0,cat`, `"0": "cat",` and `{0: 'cat',`
_NUMBERED = re.compile(rf"""[{{\s"']*{_NUMBER.pattern}["']?(?P<separator>\s*[\s:,;=|]\s*)(?P<name>.*?)[\s,;}}]*""")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_METADATA_KEYS = ("names", "id2label", "labels", "classes", "class_names")
_NAME_HEADINGS = ("display_name", "class_name", "label_name", "name", "label", "class")


def read_labels(path: Path, classes: int | None) -> list[str]:
    """One name a line, with or without its class number in front; a table; or JSON, as a list or by class number.

    A detector does not tell how many `classes` it has.
    """
    with located(path):
        text, suffix = read_text(path), path.suffix.lower()
        labels = _from_json(text) if suffix == ".json" else _from_lines(text, classes, _DELIMITERS.get(suffix))
        if classes and len(labels) != classes:
            problem = f"there are {len(labels)} labels, but the model has {classes} classes"
            if len(labels) == classes + 1:
                problem += ": is the first a heading, or a background class?"
            raise FormatError(problem)
        return [" ".join(label.split()) for label in labels]


def labels_in(metadata: Mapping[str, str]) -> list[str] | None:
    """Exporters write a list, or names by class number, as JSON or as Python prints them."""
    for text in filter(None, map(metadata.get, _METADATA_KEYS)):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError, FormatError):
            return [" ".join(label.split()) for label in _from_json(json.dumps(ast.literal_eval(text.strip())))]
    return None


def _from_lines(text: str, classes: int | None, delimiter: str | None) -> list[str]:
    """Only a table has a `delimiter`: elsewhere, a comma is part of the name."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    rows = [
        line for line in lines if delimiter and any(_NUMBER.fullmatch(x.strip(' "')) for x in line.split(delimiter))
    ]
    classes = classes or len(numbered) or len(rows) or len(lines)
    if sorted(int(match[1]) for match in numbered) == list(range(classes)):  # any other line is then a heading
        separator = numbered[0]["separator"].strip(" ")
        if separator == "\t" or (delimiter and separator in (",", ";", "|")):
            delimiter = separator
        labels = [match["name"] for match in sorted(numbered, key=lambda match: int(match[1]))]
    else:
        labels = lines
    if delimiter:
        labels = _from_table(text, classes, delimiter) or labels
    return [_unquoted(label) for label in labels]


def _from_table(text: str, classes: int, delimiter: str) -> list[str] | None:
    """The names, if a column holds each class number once."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise FormatError(f"line {reader.line_num}: {error}") from None
    for column in range(max(map(len, rows))):
        numbers = [_NUMBER.fullmatch(row[column]) if column < len(row) else None for row in rows]
        by_class = sorted((int(number[1]), index) for index, number in enumerate(numbers) if number)
        if [number for number, _ in by_class] == list(range(classes)):
            names = _name_column(rows[: min(index for _, index in by_class)], column)
            return [rows[index][names] if names < len(rows[index]) else "" for _, index in by_class]
    return None


def _name_column(headings: Sequence[Sequence[str]], numbers: int) -> int:
    """The one that its heading names, or else the first that is not the column of `numbers`."""
    columns = {
        cell.lower().replace(" ", "_"): index for row in headings for index, cell in enumerate(row) if index != numbers
    }
    return next((columns[heading] for heading in _NAME_HEADINGS if heading in columns), 0 if numbers else 1)


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] in "\"'" else text


def _from_json(text: str) -> list[str]:
    try:
        names: Any = json.loads(text)
        if isinstance(names, dict):
            by_class = names.get("id2label", names)  # where a Hugging Face config.json has them
            names = [by_class[str(index)] for index in range(len(by_class))]
        if isinstance(names, list):
            names = ["" if name is None else name for name in names]
            return [" ".join(name) if isinstance(name, list) else str(name) for name in names]
    except json.JSONDecodeError as error:
        raise FormatError(f"this is not JSON: {error}") from None
    except (KeyError, TypeError, RecursionError):
        pass
    raise FormatError("expected a list of names, or names by class number from 0")
