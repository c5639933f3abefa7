"""Runs inside the emulator: one engine on one model, on one thread, with one call marked for `blocks.c`.

guest.py ENGINE MODEL PRECISION INPUT.npy OUTPUT.npy
"""

import contextlib
import importlib
import os
import sys
from pathlib import Path

import engines
import numpy as np

START, STOP = 7001, 7002
# These do all their set-up as they load, so their first call costs what later ones do, and needs no warm-up.
READY_AT_ONCE = {"ncnn", "xnnpack"}


def mark(number: int) -> None:
    with contextlib.suppress(OSError):  # it is no scheduling policy: only the plugin takes notice
        os.sched_get_priority_max(number)


def load(engine: str, model: Path, shape: tuple[int, ...], precision: str) -> engines.Runner:
    if engine == "tnncc":
        sys.path.insert(0, str(model.parent))
        return importlib.import_module(model.name).Model(threads=1)
    return getattr(engines, engine)(model, shape, precision, 1)


def main(engine: str, model: str, precision: str, source: str, target: str) -> None:
    x = np.load(source)
    run = load(engine, Path(model), x.shape, precision)
    if engine not in READY_AT_ONCE:
        run(x)
    mark(START)
    y = run(x)
    mark(STOP)
    np.save(target, y)


if __name__ == "__main__":
    main(*sys.argv[1:])
