"""TNN's own methods for blob scales and weights. docs/quantization.md lists where we differ on purpose."""

import functools
import math

import numpy as np

from tnncc.ir.graph import Value
from tnncc.ir.types import Array, Quant
from tnncc.quantization.scheme import Scheme
from tnncc.quantization.selection import Selection
from tnncc.quantization.statistics import KL_BINS, Statistics, is_per_channel

_SILENT = 1e-5
_SMALL_MAP = 100
_CELLS = 128
_ADMM_ROUNDS = 1000


def round_away(x: Array) -> Array:
    return np.trunc(x + np.copysign(0.5, x))


def blob_grid(node: Value, selection: Selection, statistics: Statistics, scheme: Scheme) -> Quant:
    seen, elements = statistics.values[node.name], math.prod(node.shape[2:])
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


@functools.cache
def _cell_edges() -> tuple[Array, Array]:
    """For each threshold, the bin that each edge of its 128 cells falls in, and how far into it."""
    edges = np.arange(_CELLS, KL_BINS)[:, None] * np.arange(_CELLS + 1) / _CELLS
    return edges.astype(np.intp), edges % 1


def kl_thresholds(histograms: Array) -> Array:
    """For each row, the number of bins to keep so that 128 even cells lose the least information."""
    bins, fractions = _cell_edges()
    kept = np.arange(_CELLS, KL_BINS)
    thresholds = []
    for counts in histograms:
        p = np.maximum(counts.astype(np.float64), 1e-7)
        p /= p.sum()
        below = np.concatenate([[0], np.cumsum(p)])
        at_edge = p[bins]
        cut = at_edge * fractions
        density = np.maximum(np.diff(below[bins] + cut), 1e-300) * (_CELLS / kept)[:, None]
        log_density = np.log(density)
        # A bin that two cells share gets part of each one's density; every other bin gets its own cell's.
        shares = fractions[:, 1:-1]
        log_shared = np.log(shares * density[:, :-1] + (1 - shares) * density[:, 1:])
        cross = (np.diff(below[bins]) * log_density).sum(1)
        cross += (at_edge[:, 1:-1] * (log_shared - log_density[:, 1:])).sum(1)
        tail, last = 1 - below[kept], p[kept - 1]
        entropy = np.cumsum(p * np.log(p))[kept - 2] + (last + tail) * np.log(np.maximum(last + tail, 1e-300))
        thresholds.append(kept[np.argmin(entropy - cross - tail * log_density[:, -1])])
    return np.array(thresholds)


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
    moving = np.flatnonzero(peak > 0)
    for _ in range(_ADMM_ROUNDS):
        active, old = rows[moving], step[moving]
        integers = np.clip(round_away(active / old[:, None]), -127, 127)
        step[moving] = np.einsum("ij,ij->i", active, integers) / np.einsum("ij,ij->i", integers, integers)
        moving = moving[step[moving] != old]
        if not moving.size:
            break
    return step
