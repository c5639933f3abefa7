"""Time tnncc against ONNX Runtime, OpenVINO, ncnn and XNNPACK, from the Python call to its result.

    python benchmarks/compare.py [--chart speed.png]              the five networks, in each precision that the CPU has
    python benchmarks/compare.py mobilenet_v2 --threads 1 4       one of them, as on a board with four cores
    python benchmarks/compare.py --isa avx2 --precision fp32      tnncc against OpenVINO, both held to AVX2
    python benchmarks/compare.py a.onnx b.onnx:1,3,320,320        any float models, with one input or with masks
    python benchmarks/compare.py --free b.onnx:1,3,320,320        also with the sizes free that its file leaves so
    python benchmarks/compare.py --photos DIR a.onnx              in int8 too, calibrated on those photos

It runs on x86-64 and arm64, after `scripts/setup bench`. A peer that is missing, fails or is far off is left out, with
a line that says why. Engines take turns, so that a noisy machine slows them alike, and only after their outputs agree.
Each peer has its default settings, but that in the fp32 race all are held to float32.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import engines
import networks
import numpy as np
import onnx
from peers import NCNN, NNCF, ONNX_RUNTIME, OPENVINO, ORT_DYNAMIC, XNNPACK, Peer
from rich.console import Console
from rich.table import Table
from workload import TOLERANCE, Workload, network_file

import tnncc
from tnncc.targets.probe import missing_features

PAUSE = 0.06  # seconds between turns, in which the last engine's threads stop spinning
FEATURES = {"fp16": "asimdhp", "bf16": "avx512_bf16"}
FREE = "tnncc, free"
COLOURS = {
    "tnncc": "#d1495b",
    "ONNX Runtime": "#30638e",
    "OpenVINO": "#00a5a8",
    "ncnn": "#9aa5b1",
    "XNNPACK": "#edae49",
}


@dataclass
class Result:
    network: str
    precision: str
    threads: int
    milliseconds: dict[str, float]

    @property
    def lead(self) -> float | None:
        """The fastest peer's time divided by ours."""
        theirs = [ms for engine, ms in self.milliseconds.items() if engine not in ("tnncc", FREE)]
        return min(theirs) / self.milliseconds["tnncc"] if theirs else None


def race(runners: dict[str, engines.Runner], x: np.ndarray, rounds: int, seconds: float) -> dict[str, float]:
    """For each engine, the median time in its quickest turn.

    A neighbour on the same core slows everything in spells, and AMX by more than half. A median over the turns would
    then tell which engine met more spells.
    """
    turns: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(PAUSE)
            run(x)  # wakes its threads and refills the caches
            times: list[float] = []
            while len(times) < 2 or sum(times) < seconds:
                start = time.perf_counter()
                run(x)
                times.append(time.perf_counter() - start)
            turns[name].append(statistics.median(times))
    return {name: 1000 * min(times) for name, times in turns.items()}


def candidates(workload: Workload, precision: str, isa: str | None) -> list[Peer]:
    if isa:
        return [OPENVINO]  # the only one that can be held to an instruction set
    if precision == "bf16":
        return [ONNX_RUNTIME, OPENVINO]  # at their defaults, which are float32 and bfloat16
    peers = [OPENVINO] if precision == "fp16" else [ONNX_RUNTIME, OPENVINO]
    peers += [ORT_DYNAMIC, NNCF] if precision == "int8" and workload.is_transformer else []
    return [*peers, NCNN, XNNPACK] if workload.name in networks.MODELS else peers  # those two need our converters


def first_output(peer: Peer, workload: Workload, precision: str) -> np.ndarray:
    return peer.load(workload, precision, 1)(workload.input)


def qualifies(peer: Peer, workload: Workload, precision: str) -> bool:
    """Tries the peer in a process of its own, as a wheel that was built for a newer CPU dies of SIGILL."""
    what = f"{workload.name} in {precision}"
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            output = process.submit(first_output, peer, workload, precision).result()
    except BrokenProcessPool:
        print(f"{peer.name} crashes on {what}, and is left out")
        return False
    except Exception as failure:  # noqa: BLE001  (each peer has exceptions of its own)
        cause = str(failure).strip().rpartition("\n")[2]
        print(f"{peer.name} cannot run {what}, and is left out: {cause}")
        return False
    error = workload.error(output)
    if not error <= max(TOLERANCE.values()):
        print(f"{peer.name} is {error:.2g} off on {what}, and is left out")
        return False
    if error > workload.tolerance(precision):  # leaving it out would flatter us
        print(f"{peer.name} is {error:.2g} off on {what}, and is timed all the same")
    return True


def ours(package: Path, workload: Workload, precision: str, threads: int) -> engines.Runner:
    model = tnncc.load_package(package).Model(threads)
    masks = [np.ones(workload.shape, np.int64) for _ in model.inputs[1:]]

    def run(x: np.ndarray) -> np.ndarray:
        return model(x, *masks) if len(model.outputs) == 1 else model(x, *masks)[0]

    if not (error := workload.error(run(workload.input))) <= workload.tolerance(precision):
        raise SystemExit(f"tnncc is {error:.2g} off on {workload.name} in {precision}, so timing it means nothing")
    return run


def measure(name: str, path: Path, given: tuple[int, ...], precision: str, options: argparse.Namespace) -> list[Result]:
    source = onnx.load(path, load_external_data=False).graph
    names = [x.name for x in source.input if x.name not in {tensor.name for tensor in source.initializer}]
    graph = tnncc.load(path, input_shapes=dict.fromkeys(names, given) if given else None)
    workload = Workload(name, path, graph, options.work, options.photos)
    graphs = {"tnncc": graph.copy({size: size.typical for size in graph.input_sizes})}
    graphs |= {FREE: tnncc.load(path)} if options.free else {}
    types = {"int8": workload.calibration} if precision == "int8" else {"precision": precision}
    packages = {
        engine: tnncc.compile(each, options.work / f"{name}_{precision}_{index}", isa=options.isa or (), **types)
        for index, (engine, each) in enumerate(graphs.items())
    }
    peers = [peer for peer in candidates(workload, precision, options.isa) if qualifies(peer, workload, precision)]

    results = []
    for threads in options.threads:
        runners = {engine: ours(package, workload, precision, threads) for engine, package in packages.items()}
        runners |= {peer.name: peer.load(workload, precision, threads) for peer in peers}
        results.append(Result(name, precision, threads, race(runners, workload.input, options.rounds, options.seconds)))
    return results


def cpu_name() -> str:
    text = Path("/proc/cpuinfo").read_text()
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    if parts := sorted(
        set(re.findall(r"CPU part\s*: (\w+)", text))
    ):  # Arm's cores have numbers, and may be of two kinds
        return f"{info.get('Model', 'arm64')} (CPU part {' and '.join(parts)})"
    return (
        f"{info.get('model name', 'this CPU')} (family {info.get('cpu family', '?')}, model {info.get('model', '?')})"
    )


def report(results: list[Result]) -> None:
    names = list(dict.fromkeys(engine for result in results for engine in result.milliseconds))
    table = Table("network", "threads", *names, "lead", title=f"{results[0].precision}, milliseconds, on {cpu_name()}")
    for result in results:
        times = (f"{result.milliseconds[name]:.2f}" if name in result.milliseconds else "" for name in names)
        table.add_row(result.network, str(result.threads), *times, f"{result.lead:.2f}" if result.lead else "")
    if leads := [result.lead for result in results if result.lead]:
        mean = statistics.geometric_mean(leads)
        table.caption = f"lead over the fastest peer: geometric mean {mean:.2f}, least {min(leads):.2f}"
    Console(width=110).print(table)


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    precisions, counts = (sorted({getattr(result, key) for result in results}) for key in ("precision", "threads"))
    figure = Figure((6 * len(counts), 3.2 * len(precisions)), layout="constrained")
    panels = figure.subplots(len(precisions), len(counts), squeeze=False, sharey=True)
    names = [name for name in COLOURS if any(name in result.milliseconds for result in results)]
    width, legend = 0.8 / len(names), {}
    for (row, column), panel in np.ndenumerate(panels):
        shown = [r for r in results if (r.precision, r.threads) == (precisions[row], counts[column])]
        for index, engine in enumerate(names):
            speeds = [r.lead * r.milliseconds["tnncc"] / r.milliseconds.get(engine, np.inf) for r in shown]
            places = np.arange(len(shown)) + width * (index + 0.5) - 0.4
            legend[engine] = bars = panel.bar(places, speeds, width, color=COLOURS[engine])
            if engine == "tnncc":
                panel.bar_label(bars, fmt="%.2f")
        panel.set_xticks(range(len(shown)), [result.network for result in shown])
        panel.set_title(f"{precisions[row]}, {counts[column]} thread{'s' * (counts[column] > 1)}")
        panel.margins(y=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.suptitle(f"Speed relative to the fastest peer (higher is better), on {cpu_name()}", wrap=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(networks.MODELS), help="networks by name, or FILE[:SHAPE]")
    parser.add_argument("--precision", nargs="+", choices=list(TOLERANCE), default=list(TOLERANCE))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--free", action="store_true")
    parser.add_argument("--photos", type=Path, help="to calibrate on, in place of noise; a FILE needs them for int8")
    parser.add_argument("--isa", choices=["avx2"])
    parser.add_argument(
        "--rounds", type=int, default=21, help="turns for each engine; with few, one noisy spell decides"
    )
    parser.add_argument("--seconds", type=float, default=0.08, help="the least length of a turn")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="where models and packages go")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if options.isa:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    options.work.mkdir(parents=True, exist_ok=True)

    results: list[Result] = []
    for precision in options.precision:
        if (feature := FEATURES.get(precision)) and (options.isa or missing_features([feature])):
            print(f"{precision} is left out, as it needs a CPU with {feature}")
            continue
        for model in options.models:
            file, _, shape = model.partition(":")
            path = network_file(model, options.work) if model in networks.MODELS else Path(file)
            if model in networks.MODELS or precision != "int8" or options.photos:
                name = path.parent.name if path.stem == "model" else path.stem
                results += measure(name, path, tuple(map(int, re.findall(r"\d+", shape))), precision, options)
        if done := [result for result in results if result.precision == precision]:
            report(done)
    if options.chart and (raced := [result for result in results if result.lead]):
        draw(raced, options.chart)
    if options.json:
        options.json.write_text(json.dumps([{**asdict(result), "lead": result.lead} for result in results], indent=1))


if __name__ == "__main__":
    main()
