"""Our own choice of each activation's quantization parameters: its scales and its zero point.

A finer step for a small channel lowers its rounding error, but its scale is folded into the weights that read it,
which then get fewer levels. So each candidate is scored by the error that it would cause in those readers:
from rounding and clipping the value, measured on samples that the candidate was not made from, and from rounding
their weights.
"""

from typing import NamedTuple

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.types import WIDE_LIMIT, Array, Quant
from tnncc.quantization.calibration.readers import uses
from tnncc.quantization.calibration.statistics import Distribution, Statistics
from tnncc.quantization.scheme import Scheme
from tnncc.quantization.selection import Selection
from tnncc.quantization.weights.quantize import COMPENSATED

HEADROOM = 3  # how much further a 16-bit range reaches than the int8 range that it replaces

_EXPONENTS = (0.25, 0.5, 0.75, 1.0)  # 0 would be one step for the tensor, and 1 is a step for each channel
_STRETCHES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.15, 1.3, 1.6)
_FEW_VALUES = 2048  # in a channel; with fewer, its range is too uncertain to clip


class _Reader(NamedTuple):
    """A convolution's filters, as far as they meet the value's channels."""

    max_weights: Array  # [filters, channels]: the largest weight
    gains: Array  # [channels]: how much an error there adds to the result's error, relative to the result
    taps: float  # the same for an error in one weight, per unit of the channel's power


class _Tails:
    """One fold's histograms as running sums, from which the error of clipping anywhere can be read."""

    def __init__(self, seen: Distribution, fold: int) -> None:
        centres, shares = seen.centres(), seen.histograms[fold] / max(seen.count, 1)
        self._first, self._width = centres[:, :1], np.maximum(centres[:, 1:2] - centres[:, :1], 1e-30)
        self._sums = [np.pad(np.cumsum(shares * centres**power, 1), [(0, 0), (1, 0)]) for power in range(3)]
        self.share = self._sums[0][:, -1:]  # of the elements, those that are not zero

    def clipping(self, low: Array, high: Array) -> Array:
        """The mean squared error for each of [channels, choices] of bounds."""
        under = self._below(low)
        over = [sums[:, -1:] - part for sums, part in zip(self._sums, self._below(high))]
        tails = (s2 - 2 * bound * s1 + bound**2 * s0 for bound, (s0, s1, s2) in ((low, under), (high, over)))
        return np.maximum(sum(tails), 0)

    def _below(self, bounds: Array) -> list[Array]:
        bins = np.ceil((bounds - self._first) / self._width).clip(0, self._sums[0].shape[1] - 1).astype(np.intp)
        return [np.take_along_axis(sums, bins, 1) for sums in self._sums]


def _reader(conv: Value, sources: Array, channels: int, statistics: Statistics) -> _Reader:
    """`sources` has, for each of the convolution's channels, which of the value's it is, or -1."""
    weights, groups = conv.operands[1].data, conv.op.groups
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    mean, _, power = statistics.values[conv.operands[0].name].means
    gains = np.square(grouped, dtype=np.float64).sum((1, 3)).ravel()
    signal = gains @ np.maximum(power - mean**2, 1e-3 * power) + 1e-30
    # With groups, a filter meets few channels; a depthwise one meets one, and then no scale can hurt it.
    largest = np.abs(grouped).max(3)[0] if groups == 1 else np.zeros((1, len(gains)))
    ours = sources >= 0
    max_weights = np.zeros((len(largest), channels), np.float32)
    max_weights[:, sources[ours]] = largest[:, ours]
    return _Reader(max_weights, np.bincount(sources[ours], gains[ours], channels) / signal, grouped.shape[3] / signal)


def _readers_and_gains(node: Value, selection: Selection, statistics: Statistics) -> tuple[list[_Reader], Array]:
    """The int8 convolutions that read `node`, and how much an error in each channel matters to all of its users."""
    power = statistics.values[node.name].means[2]
    readers, passed_on = [], np.zeros(len(power))
    for user, present, sources in uses(node):
        if user and user in selection.convs and sources is not None:
            readers.append(_reader(user, sources, len(power), statistics))
        else:  # as far as is known, it is passed on as it is, as by a residual
            passed_on = np.maximum(passed_on, present / (power[present].sum() + 1e-30))
    return readers, sum((reader.gains for reader in readers), passed_on)


def _zero_point(seen: Distribution) -> int:
    """The one that lets the channels' steps be finest."""
    if seen.low.min() >= 0:
        return 0
    peak, zeros = np.maximum(seen.peak, 1e-30), np.arange(1, 255)[:, None]
    steps = np.maximum(-seen.low / peak / zeros, seen.high / peak / (255 - zeros))
    return int(zeros[np.argmin((np.square(steps) * (seen.peak > 0)).sum(1)), 0])


def _blend(needs: Array, balance: Array, exponent: float) -> Array:
    """Steps between what each channel needs and the largest need, both measured in units of `balance`."""
    scaled = needs * balance
    alive = scaled > 1e-6 * scaled.max()
    if not alive.any():
        return np.full(len(needs), 1 / 127)
    # A channel that never fired may do so later. It gets a usual range.
    scaled = np.where(alive, scaled, np.median(scaled[alive]))
    return scaled**exponent * scaled.max() ** (1 - exponent) / balance


def fitted_qparams(node: Value, selection: Selection, statistics: Statistics, scheme: Scheme) -> Quant:
    seen = statistics.values[node.name]
    destination = scheme.destination
    zero = _zero_point(seen) if destination.dtype == "u8" else 0
    below, above = (zero, 255 - zero) if destination.dtype == "u8" else (127, 127)
    needs = np.maximum(-seen.lows / max(below, 1), seen.highs / above).astype(np.float64)
    if statistics.samples == 1:
        needs[1] = needs[0]
    readers, gains = _readers_and_gains(node, selection, statistics)
    power = seen.means[2]

    # In the readers' units, a network whose channels were rescaled looks just as it did before.
    sensitivity = np.sqrt(gains)
    balances = [np.ones(len(power)), np.maximum(sensitivity, 1e-6 * sensitivity.max() + 1e-30)]
    shapes = [(balances[0], 0.0)]
    if destination.dense_by_channel or not any(isinstance(other.op, ops.Dense) for other in (node, *node.users)):
        shapes += [(balance, exponent) for balance in balances for exponent in _EXPONENTS]
    stretches = [s for s in _STRETCHES if s >= 1 or (seen.count >= _FEW_VALUES and node.is_computed)]

    folds = [_Tails(seen, fold) for fold in range(2)]
    best: list[tuple[float, int, Array]] = []
    for balance, exponent in shapes:
        steps = _blend(needs.max(0), balance, exponent)
        weight_error = sum(
            np.square((reader.max_weights * steps).max(1) / 127).sum() / 12 * (power / steps**2).sum() * reader.taps
            for reader in readers
        )
        errors = np.full(len(stretches), COMPENSATED * weight_error)
        for tails, others in zip(folds, needs[::-1]):
            trials = np.outer(_blend(others, balance, exponent), stretches)
            errors += gains @ (tails.clipping(-below * trials, above * trials) + tails.share * trials**2 / 12)
        best.append((errors.min(), len(best), steps * stretches[errors.argmin()]))
    steps = min(best)[2]
    if (limit := _bound(node)) is not None:
        steps = np.minimum(steps, limit / above)
    return Quant.of(np.maximum(steps, 1e-30), zero, destination.dtype)


def widened(qparams: Quant) -> Quant:
    """The 16-bit parameters that take the place of int8 ones."""
    channels = max(len(qparams.scale), len(qparams.zero))
    steps, zeros = qparams.spread(channels)
    reach = np.maximum(zeros - qparams.bounds[0], qparams.bounds[1] - zeros)
    return Quant.of(steps * np.float32(reach * HEADROOM / WIDE_LIMIT), 0, "i16", qparams.axis)


def _bound(node: Value) -> float | None:
    """The most that `node` can ever be, if its op says so."""
    if isinstance(node.op, ops.Clip) and node.op.low == 0 < node.op.high:
        return node.op.high
    return 1.0 if type(node.op) in (ops.Sigmoid, ops.HardSigmoid) else None
