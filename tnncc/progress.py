"""Progress, as bars on a terminal or as lines in a log. It stays silent unless the command line turns it on."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)
_logs = ContextVar("logs", default=False)
_log = logging.getLogger(__name__)


@contextmanager
def shown(is_long: bool = False) -> Iterator[None]:
    """Show progress on standard error, if that is a terminal. Elsewhere, a long job logs a line for each stage."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    description = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    if not console.is_terminal:
        logging_token = _logs.set(is_long)
        try:
            yield
        finally:
            _logs.reset(logging_token)
        return
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    if (display := _display.get()) is None:
        if _logs.get():
            _log.info("%s ...", description)
        yield from items
        return
    task = display.add_task(description, total=total)
    try:
        for item in items:
            yield item
            display.advance(task)
    finally:
        display.remove_task(task)


@contextmanager
def stage(description: str) -> Iterator[None]:
    for _ in track([None], description):
        yield
