"""What every quantization is followed by: a comparison with the float model on a few samples."""

import logging
import shlex
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tnncc import progress
from tnncc.errors import TnnccWarning
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample
from tnncc.ir.sizes import typical
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.roundings import WeightRounding, output_noises, roundings

_log = logging.getLogger(__name__)

_LEAST_SQNR = 10  # dB
_OPERATIONS = 1e10  # the work to spend, which sets how many samples are used
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 8
_LAYERS_NAMED = 3
_MOST_COLOURS = 4  # a blank picture has one number for each channel


def warn_if_blank(samples: Iterable[Sample]) -> None:
    """The comparison with float cannot notice this fault, as it runs on the same samples."""
    seen: dict[str, set[float]] = {}
    for sample in samples:
        for name, x in sample.items():
            seen.setdefault(name, set()).update(np.unique(x)[: _MOST_COLOURS + 1].tolist())
            if len(seen[name]) > _MOST_COLOURS:
                return
    warnings.warn(
        "every calibration sample is blank, so int8 will be wrong on real inputs. "
        "Calibrate on inputs like those that the model will see",
        TnnccWarning,
        stacklevel=2,
    )


def check_against_float(graph: Graph, int8: Graph, pick_samples: Callable[[int], Sequence[Sample]]) -> None:
    """Log the SQNR of the worst output, and warn if it is so low that the model is of no use."""
    work = sum(typical(node.op.operations(node.operand_types, node.type)) for node in graph.computed())
    few = pick_samples(int(np.clip(_OPERATIONS / max(work, 1), _FEWEST_SAMPLES, _MOST_SAMPLES)))
    judge = Judge(graph)
    sqnr = judge.compare(int8, progress.track(few, "Comparing int8 with float", len(few)))
    worst = min(sqnr, key=sqnr.__getitem__)
    where = f" at its worst output, {worst!r}," if len(sqnr) > 1 else ""
    if worst in judge.moved_outputs():
        where = f" before the choices that lead to {worst!r},"
    figure = f"int8 has an SQNR of {sqnr[worst]:.1f} dB{where} against float, on {len(few)} of the samples"
    _log.info(figure)
    if sqnr[worst] < _LEAST_SQNR:
        remedy = _remedy(_worst_layers(graph, int8, few[:_FEWEST_SAMPLES]))
        warnings.warn(f"{figure}, so its results are mostly noise. {remedy}", TnnccWarning, stacklevel=2)


def _worst_layers(graph: Graph, int8: Graph, samples: Sequence[Sample]) -> list[str]:
    """The convolutions to keep in float: those whose weights, or whose input's rounding, cost the most."""
    blame: Counter[str] = Counter()
    for source, noise in output_noises(graph, roundings(graph, int8), samples).items():
        for conv in [source.node] if isinstance(source, WeightRounding) else _next_convs(source.node):
            blame[conv.layer_names[0]] += noise  # type: ignore[assignment]
    most = max(blame.values(), default=0)
    return [layer for layer, noise in blame.most_common(_LAYERS_NAMED) if noise > most / 100]


def _next_convs(value: Value) -> list[Value]:
    """The nearest convolutions that read `value`. After the last of all, the one that made it."""
    after = value.graph.downstream([value]) - {value}
    convs = [node for node in value.graph if isinstance(node.op, ops.Conv)]
    if readers := [conv for conv in convs if conv in value.users] or [conv for conv in convs if conv in after][:1]:
        return readers
    before = value.graph.upstream([value])
    return [conv for conv in convs if conv in before][-1:]


def _remedy(layers: Sequence[str]) -> str:
    budget = "let --min-sqnr 20 choose the layers that get more bits, and check --mean and --scale"
    if not layers:
        return f"To mend it, {budget}"
    flags = " ".join(f"--exclude {shlex.quote(layer)}" for layer in layers)
    return f"The worst layers are {', '.join(map(repr, layers))}: add {flags}, or {budget}"
