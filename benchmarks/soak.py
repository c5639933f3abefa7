"""Checks that memory, threads and open files stay flat while a model is called, and created and dropped.

python benchmarks/soak.py [MODEL_OR_PACKAGE] [--calls 100000] [--cycles 1000] [--threads N]
"""

import argparse
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tnncc

TINY = Path(__file__).parents[1] / "tests/fixtures/quantizer/tiny.tnnproto"
CHECKPOINTS, LOOKS = 10, 20
ALLOWED_GROWTH_KIB = 512  # the allocators' own slack: a leak of 6 bytes in each call would pass it


class Usage(NamedTuple):
    resident_kib: int
    threads: int
    mappings: int
    files: int

    @classmethod
    def now(cls) -> "Usage":
        """The least of a few looks, since a thread that has been joined takes a moment to leave the system's lists."""
        looks = [cls._look()]
        while looks[-1].threads > threading.active_count() and len(looks) < LOOKS:
            time.sleep(0.01)
            looks.append(cls._look())
        return min(looks, key=lambda usage: usage.threads)

    @classmethod
    def _look(cls) -> "Usage":
        process = Path("/proc/self")
        status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
        mappings = (process / "maps").read_text().count("\n")
        return cls(int(status["VmRSS"]), int(status["Threads"]), mappings, len(list((process / "fd").iterdir())))


def stays_flat(title: str, action: Callable[[], None], count: int) -> bool:
    """The first tenth of the run is the warm-up."""
    print(f"{title:>10}" + "".join(f"{field:>14}" for field in Usage._fields))
    history = []
    for checkpoint in range(1, CHECKPOINTS + 1):
        for _ in range(count // CHECKPOINTS):
            action()
        history.append(Usage.now())
        print(f"{checkpoint * (count // CHECKPOINTS):>10,}" + "".join(f"{n:>14,}" for n in history[-1]), flush=True)
    growth = Usage(*(np.min(history[-3:], axis=0) - history[0]))
    return growth.resident_kib <= ALLOWED_GROWTH_KIB and max(growth.threads, growth.files) <= 0 and growth.mappings < 8


def soak(package: Path, calls: int, cycles: int, threads: int | None) -> bool:
    model = tnncc.load_package(package).Model(threads)
    rng = np.random.default_rng(0)
    inputs = {x.name: rng.random(x.shape).astype(x.dtype) for x in model.inputs}
    expected = [y.tobytes() for y in model.run(inputs).values()]

    def check(outputs: dict[str, np.ndarray]) -> None:
        if [y.tobytes() for y in outputs.values()] != expected:
            sys.exit("a result changed")

    print(model)
    calling = stays_flat("calls", lambda: check(model.run(inputs)), calls)
    return stays_flat("cycles", lambda: check(type(model)(threads).run(inputs)), cycles) and calling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, nargs="?", default=TINY)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        package = arguments.model if arguments.model.is_dir() else tnncc.compile(arguments.model, Path(scratch, "net"))
        if not soak(package, arguments.calls, arguments.cycles, arguments.threads):
            sys.exit("usage grew")
    print("usage stayed flat")


if __name__ == "__main__":
    main()
