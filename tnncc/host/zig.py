"""Finds zig, whose `cc` is a clang with the headers and libraries of every system."""

import importlib.util
import sys
from pathlib import Path


def find_zig() -> str | None:
    """The program in PyPI's `ziglang`."""
    package = importlib.util.find_spec("ziglang")
    if not (package and package.origin):
        return None
    return str(Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig"))
