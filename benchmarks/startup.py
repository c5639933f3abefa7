"""Measures a compile with an empty cache, and then a fresh process's first result.

python benchmarks/startup.py resnet50.onnx [COMPILE FLAGS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 7
FIRST_RESULT = """
import numpy, net
model = net.Model()
model.run({x.name: numpy.ones(x.shape, x.dtype) for x in model.inputs})
"""


def measure(arguments: list[str], **environment: str) -> tuple[float, float]:
    """Python's wall-clock seconds from its start to its exit, and the peak megabytes of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "tnncc", "compile", *sys.argv[1:], "-o", f"{folder}/net"]
        for title in ("compile", "compile again"):
            print("{:15}{:6.2f} s {:6.0f} MB".format(title, *measure(command, TNNCC_CACHE_DIR=f"{folder}/cache")))
        seconds, peaks = zip(*(measure(["-c", FIRST_RESULT], PYTHONPATH=folder) for _ in range(RUNS)))
        weights = Path(folder, "net/weights.bin").stat().st_size / 1e6
    print(
        f"{'first result':15}{statistics.median(seconds):6.2f} s {max(peaks):6.0f} MB, {weights:.0f} MB of it weights"
    )


if __name__ == "__main__":
    main()
