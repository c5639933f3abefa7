"""Times a compiled model, as a whole and step by step."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tnncc.ir.types import Array
from tnncc.targets.catalog import TYPICAL
from tnncc.tools.peak import kind_of, measure_peaks

_WARM_UP_RUNS = 2
_FEWEST_RUNS, _MOST_RUNS = 5, 10_000


def benchmark(model: Any, seconds: float, layers: bool = False) -> dict[str, Any]:
    """Time calls of a package's `Model` for about `seconds`, and with `layers` its steps for as long again."""
    inputs = [_noise(tensor.shape, tensor.dtype) for tensor in model.inputs]
    variant, inputs = model._prepare(inputs)

    def time_call() -> int:
        start = time.perf_counter_ns()
        model(*inputs)
        return time.perf_counter_ns() - start

    def time_steps() -> Array:
        clock = np.zeros(len(variant.steps) + 1, np.int64)
        model._forward(variant, inputs, clock)
        return np.diff(clock)

    times = _milliseconds(time_call, seconds)
    operations = sum(step["operations"] for step in variant.steps)
    report = {
        "isa": model.isa,
        "threads": model.threads,
        "runs": len(times),
        "median_ms": np.median(times),
        "min_ms": times.min(),
        "p90_ms": np.percentile(times, 90),
        "operations": operations,
        "gflops": _rate(operations, np.median(times)),
    }
    if layers:
        step_times = _milliseconds(time_steps, seconds)
        peaks = measure_peaks(TYPICAL[model.isa], model.threads)
        report |= {"peak_gflops": peaks, "layers": _steps(variant.steps, step_times, peaks)}
    return report


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    rng = np.random.default_rng(0)
    return np.asarray(rng.uniform(-1, 1, shape) if dtype.kind == "f" else rng.integers(0, 2, shape), dtype)


def _milliseconds(measure: Callable[[], Any], seconds: float) -> Array:
    for _ in range(_WARM_UP_RUNS):
        measure()
    nanoseconds: list[Any] = []
    deadline = time.perf_counter() + seconds
    while len(nanoseconds) < _FEWEST_RUNS or (time.perf_counter() < deadline and len(nanoseconds) < _MOST_RUNS):
        nanoseconds.append(measure())
    return np.array(nanoseconds) / 1e6


def _rate(operations: int, milliseconds: float) -> float:
    return operations / max(milliseconds * 1e6, 1)


def _steps(steps: list[dict[str, Any]], times: Array, peaks: dict[str, float]) -> list[dict[str, Any]]:
    medians, rows = np.median(times, 0), []
    for step, median, best in zip(steps, medians, times.min(0)):
        rate, peak = _rate(step["operations"], median), peaks.get(kind_of(step["dtype"]), peaks["float"])
        share = median / max(medians.sum(), 1e-6)
        rows.append(step | {"ms": median, "min_ms": best, "share": share, "gflops": rate, "of_peak": rate / peak})
    return rows
