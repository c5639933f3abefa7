"""Time the kernels that zig's clang builds against those of gcc, on one thread.

    python benchmarks/toolchains.py                         the five networks, both built for this computer
    python benchmarks/toolchains.py mobilenet_v2 --wine     zig's build is for Windows, and runs under Wine

It needs `scripts/setup bench,cross`, and for the second `scripts/setup-wine`. Each build has a process of its own, and
they take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path
from unittest import mock

import networks
from workload import network_file, pictures

import tnncc
from tnncc.host.zig import find_zig
from tnncc.targets.catalog import host_core

WINDOWS = Path(__file__).resolve().parents[1] / "build/windows"
WINE = {"WINEPREFIX": str(WINDOWS / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b"}
TURNS = """
import sys, timeit, numpy as np, net
model = net.Model(int(sys.argv[1]))
x = np.random.default_rng(0).random(model.inputs[0].shape, np.float32)
for _ in sys.stdin:
    print(np.median(timeit.repeat(lambda: model(x), number=1, repeat=5)), flush=True)
"""


def race(pythons: dict[Path, list[str]], threads: int, rounds: int) -> list[float]:
    """For the package in each folder, the milliseconds of its quickest turn."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | WINE}
    processes = [
        subprocess.Popen([*python, "-c", TURNS, str(threads)], cwd=folder, stderr=subprocess.PIPE, **options)
        for folder, python in pythons.items()
    ]

    def turn(process: subprocess.Popen) -> float:
        print(file=process.stdin, flush=True)
        return 1000 * float(process.stdout.readline() or sys.exit(process.stderr.read()))

    times = [list(map(turn, processes)) for _ in range(rounds)]
    for process in processes:
        process.communicate()
    return list(map(min, zip(*times)))


def measure(name: str, precision: str, options: argparse.Namespace) -> float:
    graph = tnncc.load(network_file(name, options.work))
    if precision == "int8":
        graph = tnncc.quantize(graph, pictures(graph.inputs[0].shape, 4), for_tnn=False)
    by_gcc, by_zig = (options.work / f"{name}_{precision}_{compiler}" for compiler in ("gcc", "zig"))
    isa = host_core().isa.name
    tnncc.compile(graph, by_gcc / "net", isa=isa)
    with mock.patch.dict(os.environ, {} if options.wine else {"CC": f"{find_zig()} cc"}):
        tnncc.compile(graph, by_zig / "net", isa=isa, target="windows-x86_64" if options.wine else "native")
    other = ["wine", str(WINDOWS / "python/python.exe"), "-E"] if options.wine else [sys.executable]
    first, second = race({by_gcc: [sys.executable], by_zig: other}, options.threads, options.rounds)
    print(f"{name:14} {precision}  gcc {first:7.2f} ms  zig {second:7.2f} ms  {second / first:.3f}", flush=True)
    return second / first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(networks.MODELS))
    parser.add_argument("--precision", nargs="+", choices=["fp32", "int8"], default=["fp32", "int8"])
    parser.add_argument("--wine", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="where models and packages go")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    ratios = [measure(name, precision, options) for precision in options.precision for name in options.models]
    print(f"zig's time over gcc's: geometric mean {statistics.geometric_mean(ratios):.3f}, most {max(ratios):.3f}")


if __name__ == "__main__":
    main()
