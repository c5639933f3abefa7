"""Time the cost model's choice of algorithm for each convolution against the best of the others.

    python benchmarks/schedules.py [NETWORK or FILE.onnx ...] [--int8] [--layers]

Each rival is a whole build, in which every layer that can takes one algorithm, so that layers are timed with their real
neighbours and caches. Layers that a build runs together in strips count as one. The best of noisy times is too low, so
the ratio at the end errs against the model.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import networks
import numpy as np
from workload import network_file, pictures

import tnncc
from tnncc import driver
from tnncc.ir.interpreter import random_inputs
from tnncc.ir.schedule import Gemm, Schedule
from tnncc.ir.sizes import typical
from tnncc.schedules import search

RIVALS: dict[str, Callable[[Schedule], bool]] = {
    "chosen": lambda _: True,
    "direct": lambda schedule: isinstance(schedule, Gemm),
    **{f"{n}x{n}": lambda schedule, n=n: max(getattr(schedule, "patch", [0])) == n for n in (2, 3, 4, 5)},
}


def build(graph: tnncc.Graph, is_wanted: Callable[[Schedule], bool]) -> Any:
    every = search.candidates

    def some(*arguments: Any) -> list[Schedule]:
        return list(filter(is_wanted, every(*arguments))) or every(*arguments)

    with mock.patch.object(search, "candidates", some):
        return driver.native_model(graph, threads=1)


def step_times(models: dict[str, Any], inputs: list[np.ndarray], seconds: float) -> dict[Any, dict[str, Any]]:
    """For each group of layers, each build's median milliseconds and kernel."""
    profiles, deadline = defaultdict(list), time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for name, model in models.items():
            named = {tensor.name: x for tensor, x in zip(model.inputs, inputs)}
            *_, warm = (model.profile(named) for _ in range(3))
            profiles[name].append(warm)
    groups: dict[Any, dict[str, Any]] = defaultdict(dict)
    for name, runs in profiles.items():
        for step, median in zip(runs[0].steps, np.median([run.seconds for run in runs], 0)):
            groups[tuple(step["layers"]), step["op"], tuple(step["shape"])][name] = median * 1e3, step["kernel"]
    return {group: times for group, times in groups.items() if "chosen" in times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(networks.MODELS))
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--layers", action="store_true", help="list the layers for which a rival is 5%% faster")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    for name in options.models:
        with tempfile.TemporaryDirectory() as work:
            graph = tnncc.load(network_file(name, Path(work)) if name in networks.MODELS else name)
        graph = driver.simplified(graph.copy({size: size.typical for size in graph.input_sizes}))
        if options.int8:
            graph = tnncc.quantize(graph, pictures(typical(graph.inputs[0].shape), 2), for_tnn=False)
        models = {rival: build(graph, is_wanted) for rival, is_wanted in RIVALS.items()}
        chosen = best = 0.0
        for (layers, _, shape), times in step_times(
            models, list(random_inputs(graph).values()), options.seconds
        ).items():
            (ms, kernel), others = times["chosen"], times.values()
            least, better = min([(ms, kernel), *(each for each in others if each[1] != kernel)])
            chosen, best = chosen + ms, best + least
            if options.layers and least < 0.95 * ms:
                print(f"  {layers[0]} {list(shape)}: {ms:.2f} ms {kernel}, against {least:.2f} ms {better}")
        print(f"{name}: {chosen:.2f} ms as chosen, {best:.2f} ms with the best for each layer: {chosen / best:.3f}")


if __name__ == "__main__":
    main()
