"""Time tnncc against ONNX Runtime, OpenVINO and ncnn, from the Python call to its result.

    python benchmarks/compare.py [--chart speed.png]              the five networks, in fp32 and int8
    python benchmarks/compare.py --isa avx2 --precision fp32      tnncc against OpenVINO, both held to AVX2
    python benchmarks/compare.py a.onnx b.onnx:1,3,320,320        any float models with one input

Engines take turns, so that a noisy machine slows them alike, and only after their outputs agree.
"""

import argparse
import json
import os
import re
import statistics
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import engines
import networks
import numpy as np
import onnx
from rich.console import Console
from rich.table import Table

import tnncc

# Relative L2 error against ONNX Runtime in float. For int8 it only tells a working model from a broken one.
TOLERANCE = {"fp32": 2e-3, "int8": 0.5}
PAUSE = 0.06  # seconds between turns, in which the last engine's threads stop spinning


@dataclass
class Result:
    network: str
    precision: str
    threads: int
    milliseconds: dict[str, float]

    @property
    def lead(self) -> float:
        """The fastest peer's time divided by ours."""
        return min(ms for engine, ms in self.milliseconds.items() if engine != "tnncc") / self.milliseconds["tnncc"]


def pictures(shape: tuple[int, ...], count: int) -> list[np.ndarray]:
    """Seeded noise in 0..1 with some structure: blocks of colour under grain."""
    rng = np.random.default_rng(0)
    blocks = [np.arange(extent) // 16 if extent > 4 else np.arange(extent) for extent in shape]
    coarse = (rng.random([index[-1] + 1 for index in blocks])[np.ix_(*blocks)] for _ in range(count))
    return [(0.8 * colours + 0.2 * rng.random(shape)).astype(np.float32) for colours in coarse]


def race(runners: dict[str, engines.Runner], x: np.ndarray, rounds: int, seconds: float) -> dict[str, float]:
    """For each engine, the median over its turns of the median time in a turn."""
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
    return {name: 1000 * statistics.median(times) for name, times in turns.items()}


def measure(name: str, path: Path, given: tuple[int, ...], precision: str, options: argparse.Namespace) -> list[Result]:
    source = onnx.load(path, load_external_data=False).graph
    first = next(x.name for x in source.input if x.name not in {tensor.name for tensor in source.initializer})
    graph = tnncc.load(path, input_shapes={first: given} if given else None)
    shape = graph.inputs[0].shape
    x, *samples = pictures(shape, 9)
    int8 = samples if precision == "int8" else None
    package = tnncc.compile(graph, options.work / f"{name}_{precision}", isa=options.isa or (), int8=int8)
    theirs = engines.quantize_for_peers(path, samples) if int8 else path
    peers = ["OpenVINO"] if options.isa else list(engines.PEERS)[: 2 if int8 or name not in networks.MODELS else 3]
    expected = engines.onnx_runtime(path, shape, 1)(x).ravel()

    results = []
    for threads in options.threads:
        model = tnncc.load_package(package).Model(threads)
        runners = {"tnncc": model if len(model.outputs) == 1 else lambda x, model=model: model(x)[0]}
        for peer in peers:
            try:
                runners[peer] = engines.PEERS[peer](theirs, shape, threads)
            except RuntimeError as error:
                print(f"{peer} cannot load {name}, and is left out: {str(error).strip().splitlines()[-1]}")
        for engine, run in runners.items():
            error = np.linalg.norm(run(x).ravel() - expected) / max(np.linalg.norm(expected), 1e-3)
            if not error <= TOLERANCE[precision if engine == "tnncc" else "int8"]:
                raise SystemExit(f"{engine} is {error:.2g} off on {name} in {precision}, so timing it means nothing")
            if error > TOLERANCE[precision]:  # leaving it out would flatter us
                print(f"{engine} is {error:.2g} off on {name}, and is timed all the same")
        results.append(Result(name, precision, threads, race(runners, x, options.rounds, options.seconds)))
    return results


def cpu_name() -> str:
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return (
        f"{info.get('model name', 'this CPU')} (family {info.get('cpu family', '?')}, model {info.get('model', '?')})"
    )


def report(results: list[Result]) -> None:
    names = list(dict.fromkeys(engine for result in results for engine in result.milliseconds))
    table = Table("network", "threads", *names, "lead", title=f"{results[0].precision}, milliseconds, on {cpu_name()}")
    for result in results:
        times = (f"{result.milliseconds[name]:.2f}" if name in result.milliseconds else "" for name in names)
        table.add_row(result.network, str(result.threads), *times, f"{result.lead:.2f}")
    leads = [result.lead for result in results]
    table.caption = (
        f"lead over the fastest peer: geometric mean {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}"
    )
    Console(width=110).print(table)


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    precisions, counts = (sorted({getattr(result, key) for result in results}) for key in ("precision", "threads"))
    figure = Figure((6 * len(counts), 3.2 * len(precisions)), layout="constrained")
    panels = figure.subplots(len(precisions), len(counts), squeeze=False, sharey=True)
    colours = {"tnncc": "#d1495b", "ONNX Runtime": "#30638e", "OpenVINO": "#00a5a8", "ncnn": "#9aa5b1"}
    for (row, column), panel in np.ndenumerate(panels):
        shown = [r for r in results if (r.precision, r.threads) == (precisions[row], counts[column])]
        for index, engine in enumerate(shown[0].milliseconds):
            speeds = [r.lead * r.milliseconds["tnncc"] / r.milliseconds.get(engine, np.inf) for r in shown]
            bars = panel.bar(
                np.arange(len(shown)) + 0.2 * index - 0.3, speeds, 0.2, color=colours[engine], label=engine
            )
            if engine == "tnncc":
                panel.bar_label(bars, fmt="%.2f")
        panel.set_xticks(range(len(shown)), [result.network for result in shown])
        panel.set_title(f"{precisions[row]}, {counts[column]} thread{'s' * (counts[column] > 1)}")
        panel.margins(y=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"Speed relative to the fastest peer (higher is better), on {cpu_name()}")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(networks.MODELS), help="networks by name, or FILE[:SHAPE]")
    parser.add_argument("--precision", nargs="+", choices=list(TOLERANCE), default=list(TOLERANCE))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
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
        for model in options.models:
            file, _, shape = model.partition(":")
            path = options.work / f"{model}.onnx" if model in networks.MODELS else Path(file)
            if model in networks.MODELS and not path.exists():
                onnx.save(networks.MODELS[model](), path)
            if model in networks.MODELS or precision == "fp32":
                name = path.parent.name if path.stem == "model" else path.stem
                results += measure(name, path, tuple(map(int, re.findall(r"\d+", shape))), precision, options)
        if done := [result for result in results if result.precision == precision]:
            report(done)
    if options.chart:
        draw(results, options.chart)
    if options.json:
        options.json.write_text(json.dumps([{**asdict(result), "lead": result.lead} for result in results], indent=1))


if __name__ == "__main__":
    main()
