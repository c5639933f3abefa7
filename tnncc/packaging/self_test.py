"""Prepares the test that a build carries to a device on which tnncc itself cannot check it.

It has to be small. So each input is a short `pattern` of bytes, repeated. Of each output, it keeps the reference's
`values` at some `places`, and the sum of squared errors that is `allowed` there.
"""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tnncc.errors import Error, TnnccWarning
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import interpret, random_inputs, trace
from tnncc.ir.types import FLOATS, Array
from tnncc.runtime.image import picture_index

_PATTERN_LENGTH = 1021  # a prime, so that it lines up with no row and no channel
_PLACES, _LARGEST = 500, 10
# Errors are relative to an output's root mean square. Rounding to 16 or 8 bits magnifies the smallest difference.
_FLOAT_TOLERANCE, _ROUNDED_TOLERANCE = 1e-3, 0.1
_NUDGE = 0.01  # of the tolerance


def prepare_self_test(graph: Graph, rounds: bool) -> dict[str, Any] | None:
    """The manifest's entry for a simplified graph. `rounds` says that the build has fewer bits than float32."""
    tolerance = _ROUNDED_TOLERANCE if rounds else _FLOAT_TOLERANCE
    noise = _as_pictures(random_inputs(graph), graph)
    patterns = {name: x.reshape(-1)[:_PATTERN_LENGTH] for name, x in noise.items()}
    inputs = {name: np.resize(patterns[name], x.shape) for name, x in noise.items()}
    try:
        expected, nudged = interpret(graph, inputs), _after_a_nudge(graph, inputs, tolerance * _NUDGE)
    except Error as error:
        _warn_of_no_test(f"the model refuses noise as its input ({error})")
        return None
    outputs = [_expectation(y, nudged[name], tolerance) for name, y in expected.items()]
    if not any(y["places"] for y in outputs):
        _warn_of_no_test("on noise, each output is empty, is zero or depends on near ties")
        return None
    given = [{"shape": inputs[name].shape, "pattern": pattern.tobytes().hex()} for name, pattern in patterns.items()]
    return {"inputs": given, "outputs": outputs}


def _warn_of_no_test(cause: str) -> None:
    warnings.warn(f"this build has no self-test, as {cause}", TnnccWarning, stacklevel=4)


def _as_pictures(noise: dict[str, Array], graph: Graph) -> dict[str, Array]:
    """Stretches the noise of a float picture over the range that its preprocessing gives."""
    if (steps := graph.preprocessing) and (index := picture_index([x.shape for x in noise.values()])) is not None:
        name, x = list(noise.items())[index]
        if x.dtype.kind == "f":
            noise[name] = (((x + 1) * 127.5 - steps.mean[0]) * steps.scale[0]).astype(x.dtype)
    return noise


def _after_a_nudge(graph: Graph, inputs: Mapping[str, Array], share: float) -> dict[str, Array]:
    """The outputs if the float inputs are slightly off. If there are none, the first float that is computed is."""
    rng = np.random.default_rng(1)

    def nudged(x: Array) -> Array:
        return np.asarray(x * rng.normal(1, share, x.shape), x.dtype)

    given = {x: nudged(inputs[x.name]) for x in graph.inputs if x.type.dtype in FLOATS}
    if not given:
        computed = ((node, x) for node, x in trace(graph, inputs) if node.is_computed and not node.owner)
        floats = ((node, nudged(x)) for node, x in computed if node.type.dtype in FLOATS)
        given = dict(itertools.islice(floats, 1))
    outputs = set(graph.outputs.values())
    values = {node: x for node, x in trace(graph, inputs, given) if node in outputs}
    return {name: values[node] for name, node in graph.outputs.items()}


def _expectation(y: Array, nudged: Array, tolerance: float) -> dict[str, Any]:
    """An output of zeros proves nothing. One that a nudge upsets, as a ranking of near ties, could fail for nothing."""
    flat = y.reshape(-1).astype(np.float64)
    finite = np.flatnonzero(np.isfinite(flat))
    # The largest are always among them, or the tail of a softmax would set the scale.
    by_size = finite[np.argsort(-np.abs(flat[finite]), kind="stable")]
    others = np.random.default_rng(0).permutation(by_size[_LARGEST:])
    places = np.sort([*by_size[:_LARGEST], *others[: _PLACES - _LARGEST]]).astype(np.int64)
    allowed = float(np.square(flat[places] * tolerance).sum())
    is_steady = nudged.shape == y.shape and np.square(nudged.reshape(-1)[places] - flat[places]).sum() <= allowed / 2
    if not (allowed and is_steady):
        places = places[:0]
    return {"shape": y.shape, "places": places.tolist(), "values": flat[places].tolist(), "allowed": allowed}
