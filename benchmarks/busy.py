"""Time a model on one thread and on all, while as many other processes keep every core busy.

python benchmarks/busy.py resnet50.onnx [PACKAGE ...]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import tnncc

# It ends with this process, which holds its standard input, however that ends.
SPIN = """
import os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
while True: pass
"""


def mean_milliseconds(model: Any, x: np.ndarray, seconds: float) -> float:
    """The mean, since a median would hide the calls that wait for a time slice."""
    start, calls = time.perf_counter(), 0
    while calls < 3 or time.perf_counter() - start < seconds:
        model(x)
        calls += 1
    return 1000 * (time.perf_counter() - start) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, help="model files, or compiled packages")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.4, help="the least length of a turn")
    arguments = parser.parse_args()
    for path in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            package = tnncc.load_package(path if path.is_dir() else tnncc.compile(path, Path(folder, "model")))
        one, team = package.Model(1), package.Model()
        x = np.random.default_rng(0).random(one.inputs[0].shape, np.float32)
        rivals = [subprocess.Popen([sys.executable, "-c", SPIN], stdin=subprocess.PIPE) for _ in range(team.threads)]
        turns = [[mean_milliseconds(m, x, arguments.seconds) for m in (one, team)] for _ in range(arguments.rounds)]
        for rival in rivals:
            rival.communicate()
        alone, together = (statistics.mean(times) for times in zip(*turns))
        print(f"{path.name}: {alone:.2f} ms on one thread, {together:.2f} on {team.threads}: {together / alone:.2f}x")


if __name__ == "__main__":
    main()
