"""Compares an int8 graph with the float one that it came from, value by value."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tnncc import progress
from tnncc.errors import Error, TnnccWarning
from tnncc.formats.inputs.samples import Sample
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.interpreter import trace
from tnncc.ir.op import Movement
from tnncc.ir.ops.quantized import in_steps, quant_of
from tnncc.ir.sizes import typical
from tnncc.ir.types import WIDE_LIMIT, Array, Quant
from tnncc.quantization.calibration.parameters import HEADROOM
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.metrics import decibels
from tnncc.quantization.diagnosis.roundings import WeightRounding, float_counterparts, output_noises, real, roundings

HISTOGRAM_STEPS = np.arange(-512, 513)  # a byte's range, signed or not, with room on both sides for what is clipped

_QUIET_CHANNEL = 0.01  # of the mean channel's energy; below that, a channel's own SQNR says little
_LEAST_RANGE, _MOST_CLIPPED = 0.1, 0.25  # for an input that is preprocessed as its calibration samples were


class Usage:
    """How real values fill a quantized range. One of 16 bits is counted in the steps of the bytes that it replaces."""

    def __init__(self, qparams: Quant) -> None:
        self.qparams = qparams
        self._unit = WIDE_LIMIT / HEADROOM / 127 if qparams.is_wide else 1
        self.bounds = round(qparams.bounds[0] / self._unit), round(qparams.bounds[1] / self._unit)
        self.histogram = np.zeros(len(HISTOGRAM_STEPS), np.int64)

    def add(self, x: Array) -> None:
        steps = np.nan_to_num(np.rint(in_steps(x, self.qparams, x.ndim) / self._unit) + self.qparams.zeros(x.ndim))
        bins = np.clip(steps - HISTOGRAM_STEPS[0], 0, len(HISTOGRAM_STEPS) - 1).astype(np.intp)
        self.histogram += np.bincount(bins.ravel(), minlength=len(self.histogram))

    @property
    def clipped(self) -> float:
        inside = np.clip(HISTOGRAM_STEPS, *self.bounds) == HISTOGRAM_STEPS
        return float(self.histogram[~inside].sum() / self.histogram.sum())

    @property
    def range_used(self) -> float:
        return min(float(np.ptp(np.clip(HISTOGRAM_STEPS[self.histogram > 0], *self.bounds)) / 255), 1.0)


class Comparison:
    """One value of the int8 graph against its float counterpart, over all the samples."""

    def __init__(self, node: Value) -> None:
        self.node = node
        self.usage = Usage(quant_of(node.type)) if node.type.is_quantized else None
        self.noises = self.signals = np.zeros(1)  # by channel

    def add(self, found: Array, exact: Array) -> None:
        if found.shape != exact.shape:  # they follow a count that int8 has changed
            return
        others = tuple(axis for axis in range(exact.ndim) if axis != 1 or is_symbolic(self.node.shape[1]))
        self.noises = self.noises + np.square(real(found, self.node.type) - exact).sum(others, np.float64)
        self.signals = self.signals + np.square(exact).sum(others, np.float64)
        if self.usage:
            self.usage.add(exact)

    def report(self) -> dict[str, Any]:
        audible = self.signals >= _QUIET_CHANNEL * self.signals.mean()
        worst = int(np.argmax(self.noises / np.maximum(self.signals, 1e-30) * audible))
        return {
            "value": self.node.name,
            "layers": _layers(self.node),
            "dtype": self.node.type.dtype,
            "sqnr": decibels(self.noises.sum(), self.signals.sum()),
            "worst_channel": worst,
            "worst_channel_sqnr": decibels(self.noises[worst], self.signals[worst]),
            "clipped": self.usage and self.usage.clipped,
            "range_used": self.usage and self.usage.range_used,
        }


def _layers(node: Value) -> Sequence[str]:
    """A conversion goes by the name of what it converts."""
    source = node.operands[0] if isinstance(node.op, ops.Quantize) else node
    return source.layer_names


def compare_int8(graph: Graph, int8: Graph, samples: Sequence[Sample]) -> tuple[dict[str, Any], dict[str, Usage]]:
    """A report on two simplified graphs, and by name how each quantized value uses its range."""
    if _signature(graph) != _signature(int8):
        raise Error(f"the two models are not the same network: {_signature(graph)} against {_signature(int8)}")
    counterparts, judge = float_counterparts(graph, int8), Judge(graph, int8)
    shown = [node for node in int8 if node.type.is_quantized or isinstance(node.op, ops.QConv) or node.is_output]
    comparisons = {
        node: Comparison(node) for node in shown if node in counterparts and counterparts[node] not in judge.chosen
    }
    actual, expected = [], []
    for sample in progress.track(samples, "Comparing int8 with float", len(samples)):
        exact = dict(trace(graph, sample))
        expected.append({node.name: exact[node] for node in (*judge.values, *judge.replayed)})
        found = dict(trace(int8, sample, judge.replay(int8, expected[-1])))
        actual.append({name: real(found[x], x.type) for name, x in judge.counterparts(int8).items()})
        for node, comparison in comparisons.items():
            wanted = exact.get(counterparts[node])
            if node in found and wanted is not None and found[node].shape == wanted.shape:  # both ran it alike
                comparison.add(found[node], wanted)
    report = {
        "outputs": judge.sqnr(actual, expected),
        "judged_before": judge.moved_outputs(),
        "layers": [comparison.report() for comparison in comparisons.values()],
        "ranking": _ranking(graph, int8, samples),
    }
    return report, {node.name: comparison.usage for node, comparison in comparisons.items() if comparison.usage}


def _signature(graph: Graph) -> dict[str, list[int]]:
    return {name: list(typical(x.shape)) for name, x in [*((x.name, x) for x in graph.inputs), *graph.outputs.items()]}


def _ranking(graph: Graph, int8: Graph, samples: Sequence[Sample]) -> list[dict[str, Any]]:
    """The layers by the noise that their own roundings cause at the outputs, worst first."""
    noises = output_noises(graph, roundings(graph, int8), samples)
    by_node: dict[Value, dict[str, float]] = defaultdict(lambda: {"weights": 0.0, "result": 0.0})
    for source, noise in noises.items():
        by_node[source.int8_node]["weights" if isinstance(source, WeightRounding) else "result"] = noise
    rows = [
        {
            "value": node.name,
            "layers": _layers(node),
            "share": sum(parts.values()) / max(sum(noises.values()), 1e-30),
            **{f"{part}_sqnr": decibels(noise) for part, noise in parts.items()},
        }
        for node, parts in by_node.items()
    ]
    return sorted(rows, key=lambda row: -row["share"])


def check_input_ranges(int8: Graph, samples: Sequence[Sample]) -> list[dict[str, Any]]:
    """How the samples fill the first quantized range after each input. Warns if they are unlike the calibration's."""
    front: set[Value] = set(int8.inputs)
    for node in int8.computed():
        is_preparation = isinstance(node.op, Movement | ops.Elementwise | ops.BatchNorm)
        front |= (
            {node}
            if is_preparation and not node.owner and all(x in front or x.is_constant for x in node.operands)
            else set()
        )
    entries = [node for node in int8 if isinstance(node.op, ops.Quantize) and node.operands[0] in front]
    rows = []
    for entry in entries:
        (x,), usage, qparams = entry.operands, Usage(entry.op.to), entry.op.to
        fed = []
        for sample in samples:
            value = next(value for node, value in trace(int8, sample) if node is x)
            usage.add(value)
            fed += [value.min(), value.max()]
        ends = [(bound - qparams.zeros(x.type.rank)) * qparams.scales(x.type.rank) for bound in qparams.bounds]
        row = {"value": x.name, "fed": [min(fed), max(fed)], "calibrated": [ends[0].min(), ends[1].max()]}
        mismatch = usage.range_used < _LEAST_RANGE or usage.clipped > _MOST_CLIPPED
        rows.append(row | {"clipped": usage.clipped, "range_used": usage.range_used, "mismatch": mismatch})
        if mismatch:
            symptom = f"{usage.clipped:.0%} of it is clipped"
            symptom = symptom if usage.clipped > _MOST_CLIPPED else f"it uses {usage.range_used:.1%} of that range"
            warnings.warn(
                f"'{x.name}' is quantized for {ends[0].min():.3g}..{ends[1].max():.3g} but is fed "
                f"{min(fed):.3g}..{max(fed):.3g}, so {symptom}: the preprocessing is likely not the calibration's. "
                "Give the same --mean and --scale to both",
                TnnccWarning,
                stacklevel=2,
            )
    return rows
