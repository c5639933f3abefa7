"""Times a compiled model, as a whole and step by step."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir.parser import size_value
from tnncc.ir.types import Array
from tnncc.runtime.package import read_manifest
from tnncc.targets.catalog import TYPICAL
from tnncc.tools.node import NodeModel
from tnncc.tools.old_packages import profiler_of
from tnncc.tools.peak import kind_of, measure_peaks
from tnncc.tools.run import loaded_model

_WARM_UP_RUNS = 2
_FEWEST_RUNS, _MOST_RUNS = 5, 10_000


def benchmark(
    folder: Path, threads: int | None, seconds: float, layers: bool = False, shapes: Mapping[str, Sequence[Any]] = {}
) -> dict[str, Any]:
    """Time calls of a package's `Model` for about `seconds`, and with `layers` its steps for as long again.

    An input that `shapes` lacks has the one that the model describes, but for the sizes that it shares with another.
    """
    with loaded_model(folder, threads) as model:
        return _report(model, read_manifest(folder)["variants"][0]["inputs"], seconds, layers, shapes)


def _report(
    model: Any, entries: list[dict[str, Any]], seconds: float, layers: bool, shapes: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    profile = profiler_of(model)
    arrays, sizes = _inputs(entries, shapes)
    inputs = {x["name"]: array for x, array in zip(entries, arrays)}
    try:
        steps = [_at_sizes(step, sizes) for step in profile(inputs).steps]
    except ValueError as error:
        raise ShapeError(str(error)) from None

    def time_call() -> float:
        start = time.perf_counter()
        model(*arrays)
        return time.perf_counter() - start

    is_in_node = isinstance(model, NodeModel)
    times = _milliseconds(model.time_again if is_in_node else time_call, seconds)
    operations = sum(step["operations"] for step in steps)
    report = {
        "isa": model.isa,
        **({"sizes": sizes} if sizes else {}),
        "threads": model.threads,
        "runs": len(times),
        "median_ms": np.median(times),
        "min_ms": times.min(),
        "p90_ms": np.percentile(times, 90),
        "operations": operations,
        "gflops": _rate(operations, np.median(times)),
    }
    if layers:
        step_times = _milliseconds(lambda: profile(inputs).seconds, seconds)
        peaks = {} if is_in_node else measure_peaks(TYPICAL[model.isa], model.threads)
        report |= {"peak_gflops": peaks, "layers": _steps(steps, step_times, peaks)}
    return report


def _inputs(entries: list[dict[str, Any]], shapes: Mapping[str, Sequence[Any]]) -> tuple[list[Array], dict[str, int]]:
    """Noise, and the value of each symbolic size."""
    sizes: dict[str, int] = {}
    if unknown := shapes.keys() - {x["name"] for x in entries}:
        raise ShapeError(f"there is no input {min(unknown)!r}; the inputs are {[x['name'] for x in entries]}")
    if not all(isinstance(extent, int) for shape in shapes.values() for extent in shape):
        raise ShapeError("a compiled package is timed at one shape, not at a range")
    for x in sorted(entries, key=lambda x: x["name"] in shapes):
        named = zip(x.get("sizes", ()), shapes.get(x["name"], x["shape"]))
        sizes |= {name: size for name, size in named if isinstance(name, str)}
    own = ([sizes.get(size, size) for size in x.get("sizes", x["shape"])] for x in entries)
    return [_noise(tuple(shapes.get(x["name"], shape)), np.dtype(x["dtype"])) for x, shape in zip(entries, own)], sizes


def _at_sizes(described: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    """What depends on the data stays as it typically is."""
    step = dict(described)
    words, work = step.pop("sizes", step["shape"]), step.pop("work", step["operations"])
    shape = [size_value(str(word), sizes) or extent for word, extent in zip(words, step["shape"])]
    operations = size_value(str(work), sizes) or step["operations"]
    return step | {"shape": shape, "operations": operations * step.get("runs", 1)}


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    rng = np.random.default_rng(0)
    return np.asarray(rng.uniform(-1, 1, shape) if dtype.kind == "f" else rng.integers(0, 2, shape), dtype)


def _milliseconds(measure: Callable[[], Any], seconds: float) -> Array:
    for _ in range(_WARM_UP_RUNS):
        measure()
    results: list[Any] = []
    deadline = time.perf_counter() + seconds
    while len(results) < _FEWEST_RUNS or (time.perf_counter() < deadline and len(results) < _MOST_RUNS):
        results.append(measure())
    return np.array(results) * 1e3


def _rate(operations: int, milliseconds: float) -> float:
    return operations / max(milliseconds * 1e6, 1)


def _steps(steps: list[dict[str, Any]], times: Array, peaks: dict[str, float]) -> list[dict[str, Any]]:
    medians, rows = np.median(times, 0), []
    for step, median, best in zip(steps, medians, times.min(0)):
        rate, peak = _rate(step["operations"], median), peaks.get(kind_of(step["dtype"]), peaks.get("float"))
        share = median / max(medians.sum(), 1e-6)
        of_peak = rate / peak if peak else None
        rows.append(step | {"ms": median, "min_ms": best, "share": share, "gflops": rate, "of_peak": of_peak})
    return rows
