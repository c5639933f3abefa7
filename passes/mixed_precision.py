"""Mixed precision: gives more bits to the few layers that cause most of an int8 model's noise, where that is cheap."""

import logging
from collections.abc import Iterator

from tnncc.ir.graph import Graph, Value
from tnncc.ir.sizes import typical
from tnncc.passes.calibrate import calibrate
from tnncc.passes.manager import Context, graph_pass
from tnncc.passes.merge_blob_scales import merge_blob_scales
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.metrics import are_class_scores
from tnncc.quantization.mixed_precision.noise_model import predict_noises
from tnncc.quantization.mixed_precision.planner import Planner, Promotions
from tnncc.quantization.selection import carries_bytes, select
from tnncc.schedules.timing import Timing

_log = logging.getLogger(__name__)

# Decibels at the outputs. Class scores need fewer than boxes or masks, as it is mostly their order that counts.
_USABLE, _GOOD_SCORES, _GOOD, _AMPLE = 18, 24.5, 29, 35


@graph_pass("lift-worst")
def promote_noisiest(graph: Graph, context: Context) -> None:
    """Hold the noisiest values in 16 bits or, for TNN's files, keep the noisiest convolutions in float."""
    if not (context.scheme.may_promote and context.statistics and context.statistics.samples):
        return
    planner = planner_for(graph, context)
    moves = list(_worth_their_time(planner))
    context.scheme = planner.applied(promotions := frozenset().union(*moves))
    if not moves:
        return
    gain = f"{planner.sqnr(promotions) - planner.sqnr(frozenset()):.1f} dB in {planner.time(promotions):.0%} more time"
    _log.info(
        "\n".join(
            [f"these layers are promoted, for about {gain} (--all-int8 promotes none):", *planner.describe(moves)]
        )
    )
    for node in graph:
        if node.type.dtype == "f32" and not node.is_constant:
            node.known_type = node.type.replace(quant=None)
    for step in (calibrate, merge_blob_scales):
        step.run(graph, context)


def planner_for(graph: Graph, context: Context) -> Planner:
    """Weighs the roundings with which `graph` is annotated."""
    scheme, statistics = context.scheme, context.statistics
    assert statistics and context.observer
    qparams_of = {node: qparams for node in graph if (qparams := node.type.quant) and not node.is_constant}
    inherited = {
        node: node.operands if carries_bytes(node, scheme) and qparams_of.keys() >= set(node.operands) else ()
        for node in qparams_of
        if node.type.dtype == "f32"
    }
    rounded = [node for node, sources in inherited.items() if not sources and node.name in statistics.values]
    convs = [conv for conv in select(graph, scheme).convs if conv.operands[0] in qparams_of]
    noises = predict_noises(graph, qparams_of, rounded, convs, statistics, context.observer.pick)
    return Planner(graph, scheme, inherited, noises, Timing(graph, convs, set(rounded)))


def _worth_their_time(planner: Planner) -> Iterator[Promotions]:
    """The worse a model still is, the larger the share that promotions may add to its time."""
    chosen: Promotions = frozenset()
    classifies = all(are_class_scores(typical(y.shape)) for y in Judge(planner.graph).values)
    moves = planner.widenings() or planner.floatings()
    # A vector shows one number for each channel in a sample, so others may pass its range by more than can be foreseen.
    vectors = [move for move in planner.widenings() if all(_is_vector(promotion.node) for promotion in move)]
    good = _GOOD_SCORES if classifies else _GOOD
    rounds = (vectors, _AMPLE, 0.015), (moves, _USABLE, 0.40), (moves, good, 0.13), (moves, _AMPLE, 0.03)
    for candidates, goal, most_time in rounds:
        for move in planner.best_first(candidates, most_time, chosen):
            if not planner.sqnr(chosen) < min(goal, planner.sqnr(chosen | move)):
                break
            chosen |= move
            yield move


def _is_vector(value: Value) -> bool:
    return typical(value.type.size) == typical(value.shape[1])
