"""The errors that bad input or a bad set-up can cause. Anything else that escapes is a bug in tnncc."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """Base of every error that tnncc reports. Its text is written for the user."""


class FormatError(Error):
    """A file is missing, cut short, or not what its name says."""


class ShapeError(Error):
    """An op's operands and attributes do not fit together."""


class SymbolicSizeError(ShapeError):
    """A layer cannot work with a size that was left dynamic. It may work once the sizes are fixed."""

    def __init__(self, message: str, condition: Any = None) -> None:
        super().__init__(message)
        self.condition = condition  # what the fixed sizes must satisfy, if that is known: an `ir.index.Condition`


class UnsupportedError(Error):
    """The model is valid, but needs something that tnncc does not have."""


class LimitError(Error):
    """The model passes one of the limits in `tnncc.limits`."""


class BuildError(Error):
    """The toolchain is missing or failed, or the output cannot be written."""


class TnnccWarning(UserWarning):
    """The result is likely not the one that the user wants."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Prefix any `Error` raised inside with the file, layer or pass that it concerns."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
