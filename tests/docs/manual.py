"""Reads the manual's pages."""

import re
from typing import NamedTuple

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCE = re.compile(r"^```(\w+)(?: (file|from)=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    role: str  # "file" if the text is to be saved at `path`, "from" if it is quoted from there
    path: str
    text: str


def blocks(page):
    return [Block(*groups) for groups in _FENCE.findall(page.read_text())]


def prose(page):
    return _FENCE.sub("", page.read_text())


def section(page, title):
    """The text under a heading, up to the next one."""
    return re.search(rf"^#+ {re.escape(title)}\n(.*?)(?=^#|\Z)", prose(ROOT / page), re.MULTILINE | re.DOTALL)[1]


def rows(text):
    """The cells of a table's body."""
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines() if line.startswith("|")][2:]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)
