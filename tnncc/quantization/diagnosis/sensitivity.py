"""How much an error in any value of a float graph matters at the outputs.

The outputs are probed with random signs, and one backward pass carries that to every value. To first order, an error
times that gradient, squared, has the error's energy at the outputs as its mean (Hutchinson's estimator). So a few
samples serve all the layers at once.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from tnncc import progress
from tnncc.ir.fitting import bind_sizes
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample, trace
from tnncc.ir.op import Op
from tnncc.ir.sizes import typical, with_sizes
from tnncc.ir.types import Array
from tnncc.quantization.calibration.statistics import by_channel
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.gradients import gradients
from tnncc.quantization.diagnosis.metrics import output_variation

T = TypeVar("T")

_OPERATIONS = 1e11  # the work to spend, which sets how many samples are used
_OPERATIONS_PER_ELEMENT = 400  # that numpy could have done while it passes over a value's elements
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 16


def affordable_runs(graph: Graph) -> int:
    work = sum(
        typical(node.op.operations(node.operand_types, node.type) + _OPERATIONS_PER_ELEMENT * node.type.size)
        for node in graph.computed()
    )
    return int(np.clip(_OPERATIONS / max(work, 1), _FEWEST_SAMPLES, _MOST_SAMPLES))


class BackwardPass:
    """The float graph on one sample."""

    def __init__(self, judge: Judge, sample: Sample, variations: Mapping[str, float], rng: np.random.Generator) -> None:
        self.judge = judge
        self.variations = variations
        self.rng = rng
        graph = judge.graph
        self.values = dict(trace(graph, sample))
        self.sizes = bind_sizes(graph, [self.values[x].shape for x in graph.inputs])
        self.sizes |= {node.op.found: self.values[node].item() for node in graph.measures if node in self.values}

    def op_of(self, node: Value) -> Op:
        return with_sizes(node.op, self.sizes)

    def gradients(self) -> Iterator[tuple[Value, Array]]:
        """Each value with its gradient, from the last to the first."""
        return gradients(self.judge.graph, self.judge.values, self.values, self.op_of, self._probe)

    def _probe(self, y: Value) -> Array:
        """Random signs, scaled so that an error as large as the value itself would count as 1.

        A mask is empty in most samples. Their scale lies between their own and the mean, so that they have a say.
        """
        value = self.values[y]
        own = output_variation(value)
        usual = self.variations.get(y.name, own)
        energy = ((own or usual) * usual) ** 0.5  # a single number varies only from one sample to the next
        signs = self.rng.integers(0, 2, value.shape, np.int8) * np.float32(2) - 1
        return signs * np.float32(energy**-0.5 if energy > 1e-30 else 0)


def backward_passes(
    judge: Judge, samples: Sequence[Sample], variations: Mapping[str, float] = {}
) -> Iterator[BackwardPass]:
    """`variations` has, by name, the usual energy of each judged value about its mean, where that is known."""
    rng = np.random.default_rng(0)
    for sample in progress.track(samples, "Weighing the layers", len(samples)):
        yield BackwardPass(judge, sample, variations, rng)


def channel_noise(gradient: Array, error: Array) -> float:
    """The noise at the outputs from an error of [channels, elements].

    Errors in a flat part of a picture are all alike, so a channel's are added before they are squared.
    """
    return float(np.square(np.einsum("ij,ij->i", gradient, error), dtype=float).sum())


def output_noise(gradient: Array, error: Array) -> float:
    """The same for an error in the value's own shape."""
    return channel_noise(by_channel(np.atleast_2d(gradient)), by_channel(np.atleast_2d(error)))


def evenly(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, from all over them."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
