"""TNN's own methods for blob scales and weights. docs/from-tnn.md lists where we differ on purpose."""

import math

import numpy as np

from tnncc.ir.graph import Value
from tnncc.ir.sizes import typical
from tnncc.ir.types import Array, Quant
from tnncc.quantization.calibration.statistics import KL_BINS, Statistics, is_per_channel
from tnncc.quantization.scheme import Scheme
from tnncc.quantization.selection import Selection

_SILENT = 1e-5
_SMALL_MAP = 100
_CELLS = 128
_COLUMNS_AT_ONCE = 128  # histograms times thresholds, so that the work stays in the cache
_ADMM_ROUNDS = 1000


def round_away(x: Array) -> Array:
    return np.trunc(x + np.copysign(0.5, x))


def blob_qparams(node: Value, selection: Selection, statistics: Statistics, scheme: Scheme) -> Quant:
    seen, elements = statistics.values[node.name], typical(math.prod(node.shape[2:]))
    method = scheme.blobs
    if not node.is_computed or (elements < _SMALL_MAP and method != "asy_min_max"):
        method = "min_max"
    low, high, mean_size = seen.low, seen.high, seen.means[1]
    if not is_per_channel(node, scheme):
        low, high, mean_size = low.min(keepdims=True), high.max(keepdims=True), mean_size.mean(keepdims=True)
        elements *= node.shape[1]
    peak = np.maximum(-low, high).astype(np.float64)
    zero: Array = np.zeros(len(peak))
    match method:
        case "kl":
            scale = (kl_thresholds(seen.histograms) + 0.5) / KL_BINS * peak / 127
        case "asy_min_max":
            scale = (high - low) / np.float32(254)
            zero = 127 - round_away(high / np.maximum(scale, 1e-30))
        case "aciq_gaus":
            sigma = 2 * peak * 0.175 * (1 + math.sqrt(math.pi * math.log(4))) / math.sqrt(2 * math.log(elements))
            scale = 3.92403714 * sigma / 127
        case "aciq_laplace":
            scale = 9.89675982 * mean_size / 127
        case _:
            scale = (KL_BINS - 0.5) / KL_BINS * peak / 127
    if method in ("aciq_gaus", "aciq_laplace"):  # a threshold beyond every value only wastes steps
        scale = np.minimum(scale, peak / 127)
    # TNN gives a channel that never fired a scale of 0, which kills it for good.
    alive = peak > _SILENT
    fallback = np.median(scale[alive]) if alive.any() else 1 / 127
    return Quant.of(np.where(alive, scale, fallback), np.where(alive, zero, 0))


def kl_thresholds(histograms: Array) -> Array:
    """For each row, the number of bins to keep so that 128 even cells lose the least information."""
    groups = np.split(histograms, range(_COLUMNS_AT_ONCE, len(histograms), _COLUMNS_AT_ONCE))
    return _CELLS + np.concatenate([_divergences(group.T).argmin(0) for group in groups])


def _divergences(counts: Array) -> Array:
    """[thresholds, channels] from [bins, channels]. Running sums make a threshold cost its cells, not its bins."""
    p = np.maximum(counts.astype(np.float64, order="C"), 1e-7)
    p /= p.sum(0)
    below = np.concatenate([0 * p[:1], np.cumsum(p, 0)])
    thresholds = np.arange(_CELLS, KL_BINS)
    tail = np.cumsum(p[::-1], 0)[::-1][_CELLS:]
    last = p[_CELLS - 1 : -1] + tail
    result = np.cumsum(p * np.log(p), 0)[_CELLS - 2 : -2] + last * np.log(last)
    p, at_once = p.astype(np.float32), _COLUMNS_AT_ONCE // p.shape[1]
    for rows in (slice(start, start + at_once) for start in range(0, len(thresholds), at_once)):
        kept = thresholds[rows, None]
        bins, fractions = np.divmod(kept * np.arange(_CELLS + 1), _CELLS)  # where the cells' edges fall
        fractions = (fractions[..., None] / _CELLS).astype(np.float32)
        at_edge, whole = p[bins], np.diff(below[bins], axis=1).astype(np.float32)
        density = whole + np.diff(at_edge * fractions, axis=1)
        density = np.maximum(density, np.float32(1e-30)) * (_CELLS / kept[..., None]).astype(np.float32)
        log_density = np.log(density)
        # A bin that two cells share gets part of each one's density; every other bin gets its own cell's.
        shares = fractions[:, 1:-1]
        log_shared = np.log(shares * density[:, :-1] + (1 - shares) * density[:, 1:]) - log_density[:, 1:]
        cross = whole * log_density
        cross[:, 1:] += at_edge[:, 1:-1] * log_shared
        result[rows] -= cross.sum(1, np.float64) + tail[rows] * log_density[:, -1]
    return result


def weight_steps(rows: Array, method: str) -> tuple[Array, Array]:
    """A step and a zero point for each row of float32 weights."""
    peak = np.abs(rows).max(1)
    if method == "asy_min_max":
        high = np.maximum(rows.max(1), 0)
        step = (high - np.minimum(rows.min(1), 0)) / np.float32(254)
        return step, np.where(step > 0, 127 - round_away(high / np.maximum(step, 1e-38)), 0)
    return _admm(rows, peak) if method == "admm" else peak / np.float32(127), np.zeros(len(rows))


def _admm(rows: Array, peak: Array) -> Array:
    """Alternate between rounding and the least-squares step. A row that has settled would never change again."""
    step = peak / np.float32(127 * 1.25)
    # TNN's guard against dividing by zero decides where a row settles. It shrinks here where it would swamp the step.
    guard = np.minimum(np.float32(1e-9), step / 1000)
    moving = np.flatnonzero(peak > 0)
    for _ in range(_ADMM_ROUNDS):
        active, old = rows[moving], step[moving]
        integers = np.clip(round_away(active / (old + guard[moving])[:, None]), -127, 127)
        step[moving] = np.einsum("ij,ij->i", active, integers) / np.einsum("ij,ij->i", integers, integers)
        moving = moving[step[moving] != old]
        if not moving.size:
            break
    return step
