"""Predicts the noise that each rounding will cause at the outputs, before anything is quantized."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.interpreter import Sample
from tnncc.ir.ops.conv import Conv, as_image
from tnncc.ir.ops.window import pad_widths
from tnncc.ir.types import Array, Quant, along
from tnncc.quantization.calibration.parameters import widened
from tnncc.quantization.calibration.statistics import Distribution, Statistics, by_channel
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.sensitivity import BackwardPass, affordable_runs, backward_passes, channel_noise
from tnncc.quantization.weights.quantize import error_variances

_LEFT_WHEN_WIDE = 0.005  # of a value's noise


class Noise(NamedTuple):
    """Over the outputs' own power, and summed over the outputs."""

    in_bytes: float
    in_shorts: float


class Noises(NamedTuple):
    values: dict[Value, Noise]  # from rounding each
    weights: dict[Value, Noise]  # from rounding each convolution's


def predict_noises(
    graph: Graph,
    qparams_of: Mapping[Value, Quant],
    rounded: Sequence[Value],
    convs: Sequence[Value],
    statistics: Statistics,
    pick_samples: Callable[[int], Sequence[Sample]],
) -> Noises:
    """`qparams_of` has those of the `rounded` values, and of the inputs of `convs`."""
    samples = pick_samples(affordable_runs(graph))
    filters = dict.fromkeys(convs, np.zeros(()))
    values = {node: np.zeros((len(samples), 2)) for node in rounded}
    for index, run in enumerate(backward_passes(Judge(graph), samples, statistics.variations)):
        for node, gradient in run.gradients():
            if node in values and gradient.size:
                errors = _errors(by_channel(run.values[node]), qparams_of[node], statistics.values[node.name])
                rows = by_channel(gradient)
                values[node][index] = [channel_noise(rows, error) for error in errors]
            if node in filters and gradient.size:
                filters[node] = filters[node] + _weight_gains(run, node, gradient, statistics)

    def of_value(node: Value) -> Noise:
        """What only one sample clips is left out: it says that a rare event can hurt, and not how rare it is."""
        seen, foreseen = values[node].T
        further = np.sort(foreseen - seen)[:-1]
        noise = max(seen.mean(), seen.mean() + further.sum() / max(len(further), 1))
        return Noise(noise, _LEFT_WHEN_WIDE * noise)

    def of_weights(conv: Node[Conv]) -> Noise:
        x, weights, _ = conv.operands
        variances = (
            error_variances(conv.op, weights.data, qparams) for qparams in (qparams_of[x], widened(qparams_of[x]))
        )
        return Noise(*(float((filters[conv] * each).sum()) / len(samples) for each in variances))

    return Noises({node: of_value(node) for node in rounded}, {conv: of_weights(conv) for conv in convs})


def _weight_gains(run: BackwardPass, conv: Value, gradient: Array, statistics: Statistics) -> Array:
    """[filters, channels]: the squared gradient of the weights. The bias makes up for the inputs' mean."""
    op, (source, weights, _) = run.op_of(conv), conv.operands
    assert isinstance(op, Conv)
    x = run.values[source].reshape(as_image(run.values[source].shape))
    x = np.pad(x - along(np.float32(statistics.values[source.name].means[0]), 1, 4), pad_widths(op.pads))
    rows = by_channel(gradient).reshape(op.groups, len(weights.data) // op.groups, -1)
    taps = op.window(weights.shape).taps(x)
    columns = (by_channel(cells).reshape(op.groups, weights.shape[1], -1) for _, _, cells in taps)
    return sum(np.square(rows @ each.swapaxes(1, 2)) for each in columns).reshape(weights.shape[:2])  # type: ignore[union-attr]


def _errors(x: Array, qparams: Quant, seen: Distribution) -> Iterator[Array]:
    """From quantizing [channels, elements]: as calibrated, and with the range shrunk by the gap between the folds.

    The range was made for these very samples. Others will pass its ends about as often as these pass the nearer ones.
    """
    steps, zeros = qparams.spread(len(x))
    ends, nearer = [], []
    for sign, bound, extremes in zip((-1, 1), qparams.bounds, (-seen.lows, seen.highs)):
        reach, least, most = sign * (bound - zeros) * steps, extremes.min(0), extremes.max(0)
        ends.append(sign * reach)
        nearer.append(sign * np.maximum(reach - (most - least), np.minimum(reach, least)))
    rounded = np.rint(x / steps[:, None]) * steps[:, None]
    for low, high in np.array([ends, nearer], np.float32)[..., None]:
        yield np.minimum(np.maximum(rounded, low, out=rounded), high, out=rounded) - x
