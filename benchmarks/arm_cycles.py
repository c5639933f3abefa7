"""Model the cycles that tnncc, ONNX Runtime, ncnn and XNNPACK take on five Arm cores, with no Arm hardware.

    python benchmarks/arm_cycles.py                                      four networks, nine cases each
    python benchmarks/arm_cycles.py squeezenet --cases cortex-a76 int8   that core's cases, and those in int8
    python benchmarks/arm_cycles.py squeezenet --cases cortex-a53:int8 --show 5

Each engine runs on one thread in an arm64 Python under qemu, which presents the core's features and part number, so
that the engine chooses the kernels that it would on a board. Its output must be near the float result. A plugin counts
how often each block of code runs in one warm call, and llvm-mca prices the blocks that make up 99.8% of the
instructions. It simulates a loop, and any block on an in-order core. Elsewhere blocks overlap, so throughput is the
price. A Cortex-A76 is priced as a Neoverse-N1, which has its pipelines.

The model has no caches, no memory bandwidth and no branch misses. So it flatters Winograd and large weights, it is
least sure of in-order cores, and its ratios are no measurements. On a board, `compare.py` measures the real thing.

It needs `scripts/setup bench`, and Debian 12 on x86-64 with llvm-19: the plugin is for qemu 7.2. It runs
`scripts/setup-arm64` and fetches the peers' aarch64 wheels itself. The first run takes half an hour. The work folder
then keeps the peers' figures, by version, and the quantized networks, so a rerun only builds and models tnncc. Delete
its `aarch64` folder to get newer peers, and its `.tnnir` files after a change to the quantizer.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import networks
import wheels
from arm_model import pricing
from arm_model.cores import A53, A55, A72, A76, V2, Core
from arm_model.emulator import WHEEL_OPTIONS, Emulator
from arm_model.pricing import Block, Estimate
from peers import NCNN, ONNX_RUNTIME, XNNPACK, Peer
from rich.console import Console
from rich.table import Column, Table
from workload import TOLERANCE, Workload, network_file

import tnncc

PROJECT = Path(__file__).resolve().parent.parent
NETWORKS = ["mobilenet_v2", "squeezenet", "resnet18", "csp_detector"]
PEERS = [ONNX_RUNTIME, NCNN, XNNPACK]
ENGINES = ["tnncc", *(peer.name for peer in PEERS)]


class Case(NamedTuple):
    core: Core
    precision: str

    def __str__(self) -> str:
        return f"{self.core.name}:{self.precision}"

    @property
    def names(self) -> set[str]:
        """What selects it on the command line."""
        return {str(self), self.core.name, self.precision}


# Each core in int8, and each board's core in the fastest float type that it has.
CASES = [
    *(Case(A53, "fp32"), Case(A53, "int8"), Case(A55, "fp16"), Case(A55, "int8")),
    *(Case(A72, "fp32"), Case(A72, "int8"), Case(A76, "fp16"), Case(A76, "int8")),
    Case(V2, "int8"),
]
# ONNX Runtime would compute in float32, at half the rate of the other two.
OUT_OF_THE_RACE = {(ONNX_RUNTIME, "fp16")}
# Where a peer runs the same code as on another core, whose trace serves.
TRACED_ON = {(ONNX_RUNTIME, Case(A72, "fp32")): A53}


@dataclass
class Result:
    network: str
    case: Case
    estimates: dict[str, Estimate]  # by engine

    @property
    def best_peer(self) -> str | None:
        peers = [engine for engine in self.estimates if engine != "tnncc"]
        return min(peers, key=lambda peer: self.estimates[peer].cycles, default=None)

    @property
    def lead(self) -> float | None:
        """The best peer's cycles divided by ours."""
        if not self.best_peer or "tnncc" not in self.estimates:
            return None
        return self.estimates[self.best_peer].cycles / self.estimates["tnncc"].cycles


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(compute()))
        partial.replace(path)
    return json.loads(path.read_text())


@dataclass
class Bench:
    """Models engines on one network."""

    workload: Workload
    emulator: Emulator
    work: Path

    def trace(self, engine: str, model: Path, case: Case, wheel: Path | None = None) -> Counter[bytes]:
        what = f"{engine} on {self.workload.name} as {case}"
        print(f"Emulating {what}", file=sys.stderr)
        counts, output = self.emulator.trace(case.core, engine, model, case.precision, self.workload.input, wheel)
        error = self.workload.error(output)
        if not error <= TOLERANCE[case.precision]:
            raise RuntimeError(f"{what} is {error:.2g} off, so its cycles mean nothing")
        return counts

    def quantized(self) -> Path:
        path = self.workload.model.with_suffix(".int8.tnnir")
        if not path.exists():
            tnncc.save(tnncc.quantize(self.workload.model, self.workload.calibration, for_tnn=False), path)
        return path

    def ours(self, case: Case) -> Estimate:
        model, floats = (
            (self.quantized(), "fp32") if case.precision == "int8" else (self.workload.model, case.precision)
        )
        folder = self.work / "packages" / f"{self.workload.name}_{case.core.name}_{case.precision}".replace("-", "_")
        package = tnncc.compile(model, folder, target="arm64", cpu=case.core.name, precision=floats)
        return pricing.estimate(self.trace("tnncc", package, case), case.core)

    def theirs(self, peer: Peer, case: Case) -> Estimate:
        wheel = self.work / "aarch64" / peer.distribution
        version = wheels.unpack(peer.distribution, wheel, WHEEL_OPTIONS)
        folder = self.work / "figures" / f"{peer.distribution}-{version}" / self.workload.name
        traced = Case(TRACED_ON.get((peer, case), case.core), case.precision)

        def trace() -> dict[str, int]:
            counts = self.trace(peer.engine.__name__, peer.convert(self.workload, case.precision), traced, wheel)
            return {code.hex(): count for code, count in counts.items()}

        def estimate() -> Estimate:
            counts = cached(folder / f"{traced.core.name}.{case.precision}.trace.json", trace)
            return pricing.estimate(Counter({bytes.fromhex(code): count for code, count in counts.items()}), case.core)

        cycles, blocks = cached(folder / f"{case.core.name}.{case.precision}.json", estimate)
        return Estimate(cycles, [Block(*block) for block in blocks])

    def result(self, case: Case, engines: list[str]) -> Result:
        estimates = {"tnncc": self.ours(case)} if "tnncc" in engines else {}
        for peer in PEERS:
            if peer.name in engines and (peer, case.precision) not in OUT_OF_THE_RACE:
                estimates[peer.name] = self.theirs(peer, case)
        return Result(self.workload.name, case, estimates)


def show_blocks(result: Result, count: int) -> None:
    for engine, estimate in result.estimates.items():
        if engine in ("tnncc", result.best_peer):
            print(f"// {engine} on {result.network} as {result.case}")
            for block in estimate.blocks[:count]:
                share = block.runs * block.cycles / estimate.cycles
                print(f"// {share:.1%}: {block.cycles:.1f} cycles, {block.runs} times", *block.listing, sep="\n    ")


def summary(results: list[Result]) -> str:
    leads = [result.lead for result in results if result.lead]
    if not leads:
        return ""
    return f"lead over the best peer: geometric mean {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}"


def report(results: list[Result], engines: list[str]) -> None:
    numbers = [Column(name, justify="right") for name in [*engines, "lead"]]
    title = f"{results[0].network}, million modelled cycles"
    table = Table("core", "precision", *numbers, title=title, caption=summary(results))
    for result in results:
        cycles = {engine: f"{estimate.cycles / 1e6:.1f}" for engine, estimate in result.estimates.items()}
        lead = f"{result.lead:.2f}" if result.lead else ""
        table.add_row(result.case.core.name, result.case.precision, *map(cycles.get, engines), lead)
    Console(width=110).print(table)


def set_up(work: Path) -> Emulator:
    if not shutil.which(pricing.MCA):
        raise RuntimeError(f"{pricing.MCA} is missing: on Debian, run `apt install llvm-19`")
    if subprocess.run([PROJECT / "scripts/setup-arm64"]).returncode:
        raise RuntimeError("there is no emulated arm64 Python")
    work.mkdir(parents=True, exist_ok=True)
    return Emulator((PROJECT / "build/arm64").resolve(), work / "bytecode")


def run(options: argparse.Namespace) -> None:
    work = options.work.resolve()
    emulator = set_up(work)
    cases = [case for case in CASES if not options.cases or case.names & set(options.cases)]
    results: list[Result] = []
    for network in options.networks:
        path = network_file(network, work)
        bench = Bench(Workload(network, path, tnncc.load(path)), emulator, work)
        rows = [bench.result(case, options.engines) for case in cases]
        if options.show:
            for row in rows:
                show_blocks(row, options.show)
        report(rows, options.engines)
        results += rows
    if len(options.networks) > 1 and summary(results):
        print(f"On all networks, {summary(results)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=NETWORKS, metavar="NETWORK", help=", ".join(networks.MODELS))
    names = sorted({name for case in CASES for name in case.names})
    parser.add_argument("--cases", nargs="+", choices=names, metavar="CASE", help="CORE, PRECISION or CORE:PRECISION")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--show", type=int, metavar="N", help="list the N costliest blocks of tnncc and the best peer")
    parser.add_argument("--work", type=Path, default=Path("build/arm_cycles"), help="where wheels and figures are kept")
    options = parser.parse_args()
    if unknown := set(options.networks) - set(networks.MODELS):
        parser.error(f"there is no network {min(unknown)}: choose from {', '.join(networks.MODELS)}")
    try:
        run(options)
    except (RuntimeError, tnncc.Error) as error:
        sys.exit(f"arm_cycles: {error}")


if __name__ == "__main__":
    main()
