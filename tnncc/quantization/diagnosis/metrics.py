"""The two measures of how far one result is from another."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tnncc.ir.types import Array

_FEWEST_CLASSES = 8


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest finite magnitude expected."""
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    if not differs.any():
        return 0.0
    with np.errstate(all="ignore"):
        error = np.abs(actual - expected)[differs].max() / np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return math.inf if np.isnan(error) else float(error)


def decibels(noise: float, signal: float = 1) -> float:
    """The signal-to-quantization-noise ratio (SQNR) of two energies."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def noise_and_signal(actual: Array, expected: Array) -> tuple[Array, Array]:
    """An infinity or a NaN that both have, such as a mask's, counts as neither.

    Where the data decides a size, what only one of them has is compared with zeros.
    """
    if actual.shape != expected.shape:
        both = np.maximum(actual.shape, expected.shape)
        actual, expected = (np.pad(x, [(0, gap) for gap in both - x.shape]) for x in (actual, expected))
    shared = ~np.isfinite(expected) & ((actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    actual, expected = (np.where(shared, 0, x).astype(np.float64) for x in (actual, expected))
    with np.errstate(invalid="ignore"):
        return actual - expected, expected


def are_class_scores(shape: Sequence[int]) -> bool:
    return len(shape) > 1 and shape[1] >= _FEWEST_CLASSES and math.prod(shape[2:]) == 1


def output_energy(y: Array) -> float:
    """The sum of squares. Class scores are centred first, as adding one number to them all changes nothing."""
    y = y.astype(np.float64)
    if y.size and are_class_scores(y.shape):
        y -= y.mean(1, keepdims=True)
    return float(np.square(y).sum())


def output_variation(y: Array) -> float:
    """The sum of squares about the mean, of the finite elements."""
    finite = y[np.isfinite(y)]
    return float(finite.var(dtype=np.float64)) * finite.size if finite.size else 0.0


def output_sqnr(actual: Iterable[Mapping[str, Array]], expected: Iterable[Mapping[str, Array]]) -> dict[str, float]:
    """For each output, in decibels, over all the samples together."""
    energies: dict[str, Array] = {}
    for found, wanted in zip(actual, expected):
        for name, y in wanted.items():
            pair = np.array([output_energy(part) for part in noise_and_signal(found[name], y)])
            energies[name] = energies.get(name, 0) + pair
    return {name: decibels(*pair) for name, pair in energies.items()}
