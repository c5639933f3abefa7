"""What calibration learns about each value. Samples stream through, so memory does not grow with their number."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tnncc.errors import Error
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.interpreter import Sample
from tnncc.ir.ops.conv import as_image
from tnncc.ir.ops.window import pad_widths
from tnncc.ir.sizes import typical
from tnncc.ir.types import Array, Shape
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.scheme import Scheme
from tnncc.quantization.selection import Selection

KL_BINS = 2048
_BINS = 96
_WINDOWS = 8192  # for each covariance
_FEWEST_WINDOWS, _MOST_WINDOWS = 16, 256  # from one sample
_WINDOWS_PER_UPDATE = 512
_WIDEST_COVARIANCE = 1152  # a longer filter is treated as several independent ones


class Observer(NamedTuple):
    """The calibration samples."""

    # Given some values of the float graph, returns a function that runs all samples and yields those values by name.
    watch: Callable[[list[Value]], Callable[[], Iterable[Sample]]]
    pick: Callable[[int], Sequence[Sample]]  # at most so many, from all over the set
    length: int


def by_channel(x: Array) -> Array:
    """[channels, all their elements]"""
    return np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)


class Distribution:
    """One value, channel by channel. Samples alternate between two folds, so each can test the other's choice."""

    def __init__(self, channels: int) -> None:
        self.lows = np.zeros((2, channels), np.float32)
        self.highs = np.zeros((2, channels), np.float32)
        self.count = 0  # elements of each channel
        self.sums = np.zeros((3, channels))  # of x, |x| and x squared
        self.histograms: Array = np.zeros(0)

    @property
    def low(self) -> Array:
        return self.lows.min(0)

    @property
    def high(self) -> Array:
        return self.highs.max(0)

    @property
    def peak(self) -> Array:
        return np.maximum(-self.low, self.high)

    @property
    def means(self) -> Array:
        """Of x, |x| and x squared."""
        return self.sums / max(self.count, 1)

    def add_range(self, x: Array, fold: int) -> None:
        np.minimum(self.lows[fold], x.min(1, initial=0), out=self.lows[fold])
        np.maximum(self.highs[fold], x.max(1, initial=0), out=self.highs[fold])
        self.count += x.shape[1]
        self.sums += [x.sum(1), np.abs(x).sum(1), np.einsum("ij,ij->i", x, x)]

    def centres(self) -> Array:
        """[channels, bins]: the middle of each bin of `add_histogram`."""
        return self.low[:, None] + (self.high - self.low)[:, None] * ((np.arange(_BINS) + 0.5) / _BINS)

    def add_histogram(self, x: Array, fold: int) -> None:
        """[fold, channel, bin] from each channel's low to its high. Zeros, which are always exact, are left out."""
        if not self.histograms.size:
            self.histograms = np.zeros((2, len(x), _BINS), np.float32)
        per_unit = ((_BINS - 0.01) / np.maximum(self.high - self.low, 1e-30)).astype(np.float32)
        positions = x - self.low[:, None]
        self.histograms[fold] += _count(np.multiply(positions, per_unit[:, None], out=positions), _BINS)
        zero_bin = (-self.low * per_unit).astype(np.intp)
        self.histograms[fold, np.arange(len(x)), zero_bin] -= (x == 0).sum(1, np.int32)

    def add_magnitudes(self, x: Array, per_channel: bool) -> None:
        """[channel or 1, bin] of |x| from 0 to the peak, without zeros, as TNN's KL search takes it."""
        x, peak = (x, self.peak) if per_channel else (x.reshape(1, -1), self.peak.max(keepdims=True))
        if not self.histograms.size:
            self.histograms = np.zeros((len(x), KL_BINS), np.float32)
        self.histograms += _count(np.abs(x) * (np.float32(KL_BINS) / np.maximum(peak, 1e-30))[:, None], KL_BINS)
        self.histograms[:, 0] -= (x == 0).sum(1, np.int32)


def _count(positions: Array, bins: int) -> Array:
    indices = np.minimum(positions, bins - 1, out=positions).astype(np.int32)
    indices += (np.arange(len(indices), dtype=np.int32) * bins)[:, None]
    return np.bincount(indices.ravel(), minlength=len(indices) * bins).reshape(-1, bins)


class Moments:
    """The mean and covariance of the windows that a convolution's filters meet, from a sample of them."""

    def __init__(self, conv: ops.Conv, weights: Shape, samples: int) -> None:
        self.window = typical(conv).window(weights)  # a sample of windows need not have the exact padding
        self._share = int(np.clip(_WINDOWS // max(samples, 1), _FEWEST_WINDOWS, _MOST_WINDOWS))
        length = int(np.prod(weights[1:]))
        self.blocks = [slice(i, min(i + _WIDEST_COVARIANCE, length)) for i in range(0, length, _WIDEST_COVARIANCE)]
        self.count = 0
        self._sum = np.zeros((conv.groups, length))
        self._products = [np.zeros((conv.groups, b.stop - b.start, b.stop - b.start), np.float32) for b in self.blocks]
        self._pending: list[Array] = []
        self._rng = np.random.default_rng(0)

    def add(self, x: Array) -> None:
        x = x.reshape(as_image(x.shape))
        padded = np.pad(x, pad_widths(self.window.pads)) if any(self.window.pads) else x
        if not x.size or min(np.subtract(padded.shape[2:], self.window.span)) < 0:
            return
        (down, across), (gap_down, gap_across) = self.window.stride, self.window.dilation
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.window.span, (2, 3))
        windows = windows[:, :, ::down, ::across, ::gap_down, ::gap_across].transpose(0, 2, 3, 1, 4, 5)
        total = int(np.prod(windows.shape[:3]))
        picks = np.sort(self._rng.choice(total, min(total, self._share), replace=False))
        self._pending.append(windows[np.unravel_index(picks, windows.shape[:3])].reshape(len(picks), *self._sum.shape))
        if sum(map(len, self._pending)) >= _WINDOWS_PER_UPDATE:
            self._flush()

    def _flush(self) -> None:
        if not self._pending:
            return
        rows, self._pending = np.concatenate(self._pending).swapaxes(0, 1), []
        self.count += rows.shape[1]
        self._sum += rows.sum(1, np.float64)
        for products, block in zip(self._products, self.blocks):
            part = np.ascontiguousarray(rows[..., block])
            products += part.swapaxes(1, 2) @ part

    def mean(self) -> Array:
        """[groups, filter length]"""
        self._flush()
        return self._sum / max(self.count, 1)

    def covariance(self, index: int) -> Array:
        """[groups, length, length] for one of `blocks`."""
        mean = self.mean()[:, self.blocks[index]].astype(np.float32)
        return self._products[index] / np.float32(max(self.count, 1)) - mean[:, :, None] * mean[:, None, :]


@dataclass
class Statistics:
    values: dict[str, Distribution] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)  # by convolution
    variations: dict[str, float] = field(default_factory=dict)  # of each judged value about its mean, for each sample
    samples: int = 0

    def covers(self, selection: Selection) -> bool:
        return all(node.name in self.values for node in selection.observed)


def is_per_channel(node: Value, scheme: Scheme) -> bool:
    """TNN's rule: with merge type 0, every blob but an InnerProduct's input and output."""
    return scheme.merge == "channel" and not any(isinstance(other.op, ops.Dense) for other in (node, *node.users))


def gather_statistics(selection: Selection, scheme: Scheme, observer: Observer) -> Statistics:
    nodes = sorted(selection.observed, key=lambda node: node.position)
    statistics = Statistics({node.name: Distribution(node.shape[1]) for node in nodes})
    if not nodes:
        return statistics
    outputs = [y for y in Judge(nodes[0].graph).values if y.is_computed and y.type.dtype == "f32"]
    run, sums = observer.watch(list(dict.fromkeys(nodes + outputs))), {y.name: np.zeros(3) for y in outputs}
    convs = [] if scheme.is_tnn_method else selection.convs
    statistics.moments = {conv.name: Moments(conv.op, conv.operands[1].shape, observer.length) for conv in convs}
    for values in run():
        for node in nodes:
            distribution = statistics.values[node.name]
            distribution.add_range(by_channel(values[node.name]), statistics.samples % 2)
            if not np.isfinite(distribution.peak).all():
                raise Error(f"{node.label} is not finite on sample {statistics.samples + 1}: check --mean and --scale")
        for conv in convs:
            statistics.moments[conv.name].add(values[conv.operands[0].name])
        for name, total in sums.items():
            finite = values[name][np.isfinite(values[name])].astype(np.float64)
            total += np.array([finite.size, finite.sum(), finite @ finite])
        statistics.samples += 1
    for name, total in sums.items():
        count, plain, squares = total.tolist()
        statistics.variations[name] = max(squares - plain**2 / max(count, 1), 0) / max(statistics.samples, 1)
    if scheme.blobs in (None, "kl"):
        for index, values in enumerate(run()):
            for node in nodes:  # one that shares a scale now may need its own once a layer is promoted
                distribution, x = statistics.values[node.name], by_channel(values[node.name])
                if scheme.blobs:
                    distribution.add_magnitudes(x, is_per_channel(node, scheme))
                else:
                    distribution.add_histogram(x, index % 2)
    return statistics
