"""Predicts the noise that each rounding will cause at the outputs, before anything is quantized.

One pass backward through the float graph tells how much every element matters. Each rounding's errors are weighed by
that, so a few samples serve all the layers at once.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tnncc import progress
from tnncc.ir.fitting import bind_sizes
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.interpreter import Sample, trace
from tnncc.ir.op import Op
from tnncc.ir.ops.conv import Conv, as_image
from tnncc.ir.ops.window import pad_widths
from tnncc.ir.sizes import typical, with_sizes
from tnncc.ir.types import Array, Quant, along
from tnncc.quantization.gradients import gradients
from tnncc.quantization.grids import widened
from tnncc.quantization.measures import output_variation
from tnncc.quantization.statistics import Distribution, Statistics, by_channel
from tnncc.quantization.weights import error_variances

_OPERATIONS = 1e11  # the work to spend, which sets how many samples are used
_OPERATIONS_PER_ELEMENT = 400  # that numpy could have done while it passes over a value's elements
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 16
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
    grids: Mapping[Value, Quant],
    rounded: Sequence[Value],
    convs: Sequence[Value],
    statistics: Statistics,
    pick_samples: Callable[[int], Sequence[Sample]],
) -> Noises:
    """`grids` has those of the `rounded` values, and of the inputs of `convs`."""
    work = sum(
        typical(node.op.operations(node.operand_types, node.type) + _OPERATIONS_PER_ELEMENT * node.type.size)
        for node in graph.computed()
    )
    samples = pick_samples(int(np.clip(_OPERATIONS / max(work, 1), _FEWEST_SAMPLES, _MOST_SAMPLES)))
    rng, filters = np.random.default_rng(0), dict.fromkeys(convs, np.zeros(()))
    values = {node: np.zeros((len(samples), 2)) for node in rounded}
    for index, sample in enumerate(progress.track(samples, "Weighing the layers", len(samples))):
        run = _Run(graph, sample, statistics, rng)
        for node, gradient in gradients(graph, run.values, run.op_of, run.probe):
            if node in values and gradient.size:
                errors = _errors(by_channel(run.values[node]), grids[node], statistics.values[node.name])
                values[node][index] = _effects(by_channel(gradient), errors)
            if node in filters and gradient.size:
                filters[node] = filters[node] + run.weight_gains(node, gradient)

    def of_value(node: Value) -> Noise:
        """What only one sample clips is left out: it says that a rare event can hurt, and not how rare it is."""
        seen, foreseen = values[node].T
        further = np.sort(foreseen - seen)[:-1]
        noise = max(seen.mean(), seen.mean() + further.sum() / max(len(further), 1))
        return Noise(noise, _LEFT_WHEN_WIDE * noise)

    def of_weights(conv: Node[Conv]) -> Noise:
        x, weights, _ = conv.operands
        variances = (error_variances(conv.op, weights.data, grid) for grid in (grids[x], widened(grids[x])))
        return Noise(*(float((filters[conv] * each).sum()) / len(samples) for each in variances))

    return Noises({node: of_value(node) for node in rounded}, {conv: of_weights(conv) for conv in convs})


class _Run:
    """The float graph on one sample."""

    def __init__(self, graph: Graph, sample: Sample, statistics: Statistics, rng: np.random.Generator) -> None:
        self.values, self.statistics, self.rng = dict(trace(graph, sample)), statistics, rng
        self.sizes = bind_sizes(graph, [self.values[x].shape for x in graph.inputs])
        self.sizes |= {node.op.found: self.values[node].item() for node in graph.measures}

    def op_of(self, node: Value) -> Op:
        return with_sizes(node.op, self.sizes)

    def probe(self, y: Value) -> Array:
        """Random signs, scaled so that an error as large as the value itself would count as 1.

        A mask is empty in most samples. Their scale lies between their own and the mean, so that they have a say.
        """
        value = self.values[y]
        own = output_variation(value)
        usual = self.statistics.variations.get(y.name, own)
        energy = ((own or usual) * usual) ** 0.5  # a single number varies only from one sample to the next
        signs = self.rng.integers(0, 2, value.shape, np.int8) * np.float32(2) - 1
        return signs * np.float32(energy**-0.5 if energy > 1e-30 else 0)

    def weight_gains(self, conv: Value, gradient: Array) -> Array:
        """[filters, channels]: the squared gradient of the weights. The bias makes up for the inputs' mean."""
        op, (source, weights, _) = self.op_of(conv), conv.operands
        assert isinstance(op, Conv)
        x = self.values[source].reshape(as_image(self.values[source].shape))
        x = np.pad(x - along(np.float32(self.statistics.values[source.name].means[0]), 1, 4), pad_widths(op.pads))
        rows = by_channel(gradient).reshape(op.groups, len(weights.data) // op.groups, -1)
        taps = op.window(weights.shape).taps(x)
        columns = (by_channel(cells).reshape(op.groups, weights.shape[1], -1) for _, _, cells in taps)
        return sum(np.square(rows @ each.swapaxes(1, 2)) for each in columns).reshape(weights.shape[:2])  # type: ignore[union-attr]


def _effects(gradient: Array, errors: Iterable[Array]) -> list[float]:
    """Errors in a flat part of a picture are all alike, so a channel's are added before they are squared."""
    return [np.square(np.einsum("ij,ij->i", gradient, each), dtype=float).sum() for each in errors]


def _errors(x: Array, grid: Quant, seen: Distribution) -> Iterator[Array]:
    """Of [channels, elements] on the grid, and then with its ends drawn in by the gap between the folds' ranges.

    The grid was made for these very samples. Others will pass its ends about as often as these pass the nearer ones.
    """
    steps, zeros = grid.spread(len(x))
    ends, nearer = [], []
    for sign, bound, extremes in zip((-1, 1), grid.bounds, (-seen.lows, seen.highs)):
        reach, least, most = sign * (bound - zeros) * steps, extremes.min(0), extremes.max(0)
        ends.append(sign * reach)
        nearer.append(sign * np.maximum(reach - (most - least), np.minimum(reach, least)))
    rounded = np.rint(x / steps[:, None]) * steps[:, None]
    for low, high in np.array([ends, nearer], np.float32)[..., None]:
        yield np.minimum(np.maximum(rounded, low, out=rounded), high, out=rounded) - x
