"""Reads a classifier's class names."""

import json
import re
from pathlib import Path
from typing import Any

from tnncc.errors import FormatError, located
from tnncc.files import read_text

_NUMBERED = re.compile(r"""[{\s"']*(\d+)["']?\s*[\s:,;=|]\s*(.*?)[\s,;}]*""")


def read_labels(path: Path, classes: int) -> list[str]:
    """One name a line, with or without its class number in front; or JSON, as a list or by class number."""
    with located(path):
        text = read_text(path)
        labels = _from_json(text) if path.suffix.lower() == ".json" else _from_lines(text, classes)
        if len(labels) != classes:
            hint = ": is the first a heading, or a background class?" * (len(labels) == classes + 1)
            raise FormatError(f"there are {len(labels)} labels, but the model has {classes} classes{hint}")
        return labels


def _from_lines(text: str, classes: int) -> list[str]:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    numbered = [(int(match[1]), _unquoted(match[2])) for line in lines if (match := _NUMBERED.fullmatch(line))]
    if sorted(number for number, _ in numbered) == list(range(classes)):  # any other line is then a heading
        return [label for _, label in sorted(numbered)]
    return [_unquoted(line) for line in lines]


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
