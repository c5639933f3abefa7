"""Compares half precision or bfloat16 with float32 in the interpreter, layer by layer."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tnncc import progress
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample, trace
from tnncc.ir.types import DTYPES, DType
from tnncc.passes import pipeline
from tnncc.passes.lower_precision import half_layers, largest, lower_precision
from tnncc.passes.manager import Context, PassManager
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.metrics import decibels, noise_and_signal

_NAMED = 3  # layers, when none overflows


def compare_half(graph: Graph, context: Context, samples: Sequence[Sample]) -> dict[str, Any]:
    """A report on a simplified graph. Ranges come from the float32 run, so one overflow does not hide the next."""
    manager = PassManager(context)
    floats = manager.run(graph.copy(), pipeline.LOWER[: pipeline.LOWER.index(lower_precision)])
    judge = Judge(floats)
    halves = manager.run(floats.copy(), [lower_precision])
    chosen = half_layers(floats, context)
    layers = [node for node in floats if node in chosen]
    energies, sizes = np.zeros((len(layers), 2)), np.zeros(len(layers))
    actual, expected = [], []
    for sample in progress.track(samples, "Comparing with float32", len(samples)):
        exact = dict(trace(floats, sample))
        expected.append({node.name: exact[node] for node in (*judge.values, *judge.replayed)})
        found = {node.name: value for node, value in trace(halves, sample, judge.replay(halves, expected[-1]))}
        actual.append({name: found[x.name] for name, x in judge.counterparts(halves).items()})
        for index, node in enumerate(layers):
            if node not in exact or node.name not in found or found[node.name].shape != exact[node].shape:
                continue  # they took other branches
            energies[index] += [np.square(part).sum() for part in noise_and_signal(found[node.name], exact[node])]
            values = (exact[x] for x in (node, *node.operands) if x.type.dtype == "f32")
            sizes[index] = max(sizes[index], *(np.abs(x[np.isfinite(x)]).max(initial=0) for x in values))
    rows: list[dict[str, Any]] = [
        {"value": node.name, "layers": node.layer_names, "sqnr": decibels(*energy), "largest": size}
        for node, energy, size in zip(layers, energies, sizes)
    ]
    overflowing = [row["layers"][0] for row in rows if row["largest"] > largest(context.precision)]
    with np.errstate(all="ignore"):
        outputs = judge.sqnr(actual, expected)
    return {
        "outputs": outputs,
        "judged_before": judge.moved_outputs(),
        "layers": rows,
        "overflowing": list(dict.fromkeys(overflowing)),
        "worst": _steepest(layers, [row["sqnr"] for row in rows], context.precision),
    }


def _steepest(layers: Sequence[Value], sqnr: Sequence[float], dtype: DType) -> list[str]:
    """The layers at which the SQNR falls furthest below the least before them."""
    rounded_once = decibels(float(ml_dtypes.finfo(DTYPES[dtype]).eps) ** 2 / 12)
    before = np.minimum.accumulate([rounded_once, *sqnr[:-1]])
    falls = {node.layer_names[0]: least - own for node, least, own in zip(layers, before, sqnr) if own < least}
    return sorted(falls, key=falls.__getitem__, reverse=True)[:_NAMED]
