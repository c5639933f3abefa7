"""Near ties. Two right engines may rank scores that differ by rounding in another order, and all that follows moves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tnncc.formats.inputs.samples import Sample
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.fitting import bind_sizes
from tnncc.ir.graph import Graph, Node
from tnncc.ir.interpreter import trace
from tnncc.ir.sizes import with_sizes
from tnncc.ir.types import Array
from tnncc.quantization.diagnosis.metrics import relative_error

Ranking = Node[ops.ArgReduce]


def rankings(graph: Graph) -> dict[str, Ranking]:
    """The nodes that rank floats, by each name that their indices have: an `ArgMax` gets its own after a reshape."""
    found: dict[str, Ranking] = {}
    for node in graph:
        if (ranking := node.produced_by(ops.ArgReduce)) and ranking.operands[0].type.dtype == "f32":
            if node.owner or any(size.bound is not None for size in (*node.sizes, *node.operands[0].sizes)):
                continue
            reshapes = [user for user in node.users if user.produced_by(ops.Reshape)]
            found |= {each.name: ranking for each in (node, *reshapes)}
    return found


def follow_ties(
    graph: Graph, samples: Sequence[Sample], ranked: Sequence[Sample], tolerance: float
) -> tuple[list[Sample], list[dict[str, Any]]] | None:
    """The reference's outputs if it ranks as another engine did, and the layers where that moved any rows.

    `ranked` has that engine's indices for each sample, by the names of `rankings`.
    The result is None if it preferred a score that is worse by more than the tolerance.
    """
    named, results = rankings(graph), []
    moved = dict.fromkeys(named.values(), 0)
    for sample, indices in zip(samples, ranked):
        sizes = bind_sizes(graph, [sample[x.name].shape for x in graph.inputs])
        shapes = {node: with_sizes(node.shape, sizes) for node in named.values()}
        theirs = {node: indices[name].reshape(shapes[node]) for name, node in named.items() if name in indices}
        outputs, values = _run_with(graph, sample, theirs)
        for node, picks in theirs.items():
            scores, ours = values[node.operands[0].name], values[node.name]
            if not _is_as_good(picks, ours, scores, node.op.axis, tolerance):
                return None
            moved[node] += int(np.count_nonzero(picks != ours))
        results.append(outputs)
    return results, [{"layers": node.layer_names, "rows": rows} for node, rows in moved.items() if rows]


def _run_with(graph: Graph, sample: Sample, picks: Mapping[Ranking, Array]) -> tuple[Sample, Sample]:
    """The outputs when `picks` stand in for these rankings, and by name the scores and indices of each."""
    b = Builder(graph.copy(bind_sizes(graph, [sample[x.name].shape for x in graph.inputs])))
    counterparts = {node.name: node for node in b.graph}
    kept = set()
    for node, indices in picks.items():
        ranking, stand_in = counterparts[node.name], b.constant(indices)
        b.graph.replace_uses(ranking, stand_in, ranking.users)
        b.graph.replace_outputs(ranking, stand_in)
        kept |= {node.name, node.operands[0].name}
    kept |= {y.name for y in b.graph.outputs.values()}
    values = {node.name: value for node, value in trace(b.graph, sample) if node.name in kept}
    return {name: values[y.name] for name, y in b.graph.outputs.items()}, values


def _is_as_good(picks: Array, best: Array, scores: Array, axis: int, tolerance: float) -> bool:
    is_in_range = ((picks >= 0) & (picks < scores.shape[axis])).all()
    has_repeats = (np.diff(np.sort(picks, axis), axis=axis) == 0).any()
    if not is_in_range or has_repeats:
        return False
    return relative_error(np.take_along_axis(scores, picks, axis), np.take_along_axis(scores, best, axis)) <= tolerance
