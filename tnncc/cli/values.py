"""Reads the values that users type after a flag."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tnncc.ir.types import Array

_TRUTHS = {"true": True, "false": False}
_CLOSING = {"[": "]", "(": ")"}


def numbers(text: str) -> list[float]:
    """Numbers with commas or spaces between them, in brackets or not. `1/255` is one too."""
    try:
        fractions = [word.partition("/") for word in re.findall(r"[^\s,;()\[\]]+", text)] or [("", "", "")]
        return [float(above) / float(below or 1) for above, _, below in fractions]
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"expected numbers such as 127.5,127.5,127.5, not {text!r}") from None


def positive(text: str) -> float:
    number, *others = numbers(text)
    if others or not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"expected one positive number, not {text!r}")
    return number


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def ending(*suffixes: str) -> Callable[[str], Path]:
    """The type of a file to write, whose name chooses its format."""

    def file_name(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"expected a name that ends in {' or '.join(suffixes)}, not {text!r}")
        return Path(text)

    return file_name


def input_shape(text: str) -> tuple[str, tuple[int | range, ...]]:
    name, _, shape = text.rpartition(":")
    words = re.findall(r"[^\s,x()\[\]]+", re.sub(r"\s*(\.{2,3}|…)\s*", "..", shape))
    sizes = [[int(end) if end.isdecimal() else 0 for end in word.split("..", 1)] for word in words]
    if not name or not sizes or not all(0 < ends[0] <= ends[-1] for ends in sizes):
        examples = "input:1,3,224,224 or input:1..8,3,32..1280,32..1280"
        raise argparse.ArgumentTypeError(f"expected a name and positive sizes, such as {examples}, not {text!r}")
    return name, tuple(ends[0] if ends[0] == ends[-1] else range(ends[0], ends[1] + 1) for ends in sizes)


def fixed_input(text: str) -> tuple[str, Array]:
    name, _, value = text.rpartition("=")
    try:
        if not name.strip():
            raise ValueError("it has no name")
        return name.strip(), _array(value)
    except ValueError as error:
        example = "sr=16000, training=false or size=480,640"
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as {example}, not {text!r}: {error}") from None


def _array(text: str) -> Array:
    """Numbers as `numbers` reads them, but integers stay exact, and brackets inside brackets give a shape."""
    if "," in text and (";" in text or re.search(r"\d,0\d", text)):
        raise ValueError("write a number with a decimal point, and nothing between its thousands")
    if re.search(r"(^|[,;\[(])\s*[,;]", text):
        raise ValueError("a number is missing")
    items: list[Any] = []
    outer: list[tuple[str, list[Any]]] = []  # for each open bracket, what closes it and the list that it is in
    for word in re.findall(r"[()\[\]]|[^\s,;()\[\]]+", text):
        if word in _CLOSING:
            outer.append((_CLOSING[word], items))
            items.append([])
            items = items[-1]
        elif outer and word == outer[-1][0]:
            items = outer.pop()[1]
        else:
            items.append(_number(word))
    if outer:
        raise ValueError("a bracket is not closed")
    try:
        array = np.array(items[0] if len(items) == 1 else items)
    except ValueError:
        raise ValueError("its rows differ in length") from None
    if not array.size:
        raise ValueError("it has no value")
    return array


def _number(word: str) -> bool | int | float:
    if word.lower() in _TRUTHS:
        return _TRUTHS[word.lower()]
    plain = word.replace("\N{MINUS SIGN}", "-")
    try:
        return int(plain) if re.fullmatch(r"[-+]?\d+", plain) else _fraction(plain)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{word!r} is not a number") from None


def _fraction(word: str) -> float:
    above, slash, below = word.partition("/")
    return float(above) / float(below) if slash else float(above)
