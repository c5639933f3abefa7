"""Parses the command line, and turns errors and warnings into plain lines on standard error."""

import argparse
import importlib
import io
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tnncc import progress
from tnncc._version import __version__
from tnncc.errors import Error, TnnccWarning
from tnncc.host import HOST

COMMANDS = ("compile", "convert", "quantize", "run", "bench", "check", "show", "opt")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that `--mean -1,-1,-1` is a value


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tnncc", description="Compile TNN and ONNX models into fast CPU kernels.")
    parser.add_argument("--version", action="version", version=f"tnncc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"tnncc.cli.{name}")
        summary, _, example = (module.__doc__ or "").partition("\n\n")
        command = commands.add_parser(name, help=summary, description=summary, epilog=example)
        module.declare(command)
        command.set_defaults(run=module.run)
    return parser


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"tnncc: {record.getMessage()}", file=sys.stderr)


@contextmanager
def _notes_and_warnings() -> Iterator[None]:
    """Print what the library logs, and each different warning once."""
    seen = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            print(f"tnncc: warning: {message}", file=sys.stderr)

    logger, handler = logging.getLogger("tnncc"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", TnnccWarning)
            warnings.showwarning = show
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _interruptible() -> Iterator[None]:
    """`kill` and a closed terminal act as Ctrl-C does, so that builds end and half-made output is cleared away."""

    def interrupt(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a hangup comes twice, and the second must not cut the clearing short
        raise KeyboardInterrupt

    # Under `nohup`, a hangup stays ignored.
    caught = [number for number in HOST.ending_signals if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in caught:
            signal.signal(number, interrupt)
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _run(argv: Sequence[str] | None) -> int:
    # An extension module that is interrupted as it loads reports a broken install.
    with HOST.signals_deferred([signal.SIGINT, *HOST.ending_signals]):
        parser = build_parser()
    arguments = parser.parse_args(argv)
    calibrates = arguments.command == "quantize" or bool(getattr(arguments, "int8", None))
    with _notes_and_warnings(), progress.shown(is_long=calibrates):
        return arguments.run(arguments) or 0


def main(argv: Sequence[str] | None = None) -> int:
    # By default numpy's BLAS threads spin for 2^26 cycles after each product, which wastes a core while it calibrates.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and labels may hold what the locale cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _interruptible():
            return _run(argv)
    except BrokenPipeError:  # the reader has seen enough, as `head` has
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, OSError, ImportError, MemoryError) as error:
        print(f"tnncc: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be gone
            print("tnncc: interrupted", file=sys.stderr)
        return 130
