"""Prepares the test that a build carries to a device on which tnncc itself cannot check it.

It has to be small. So each input is a short `pattern` of bytes, repeated. Of each output, it keeps the reference's
`values` at some `places`, and the sum of squared errors that is `allowed` there.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tnncc.errors import Error, TnnccWarning
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.types import Array
from tnncc.runtime.image import picture_index

_PATTERN_LENGTH = 1021  # a prime, so that it lines up with no row and no channel
_PLACES = 500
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
        expected, nudged = interpret(graph, inputs), interpret(graph, _nudged(inputs, tolerance * _NUDGE))
    except Error as error:
        _warn_of_no_test(f"the model refuses noise as its input ({error})")
        return None
    outputs = [_expectation(y, nudged[name], tolerance) for name, y in expected.items()]
    if not any(y["places"] for y in outputs):
        _warn_of_no_test("on noise, each output is empty or depends on near ties")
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


def _nudged(inputs: Mapping[str, Array], share: float) -> dict[str, Array]:
    rng = np.random.default_rng(1)
    floats = {name: x for name, x in inputs.items() if x.dtype.kind == "f"}
    return {**inputs, **{name: (x * rng.normal(1, share, x.shape)).astype(x.dtype) for name, x in floats.items()}}


def _expectation(y: Array, nudged: Array, tolerance: float) -> dict[str, Any]:
    """An output that a nudge of the input upsets, as a ranking of near ties, is not compared."""
    flat = y.reshape(-1).astype(np.float64)
    finite = np.flatnonzero(np.isfinite(flat))
    places = np.sort(np.random.default_rng(0).choice(finite, min(len(finite), _PLACES), replace=False))
    allowed = float(np.square(flat[places] * tolerance).sum())
    if nudged.shape != y.shape or not np.square(nudged.reshape(-1)[places] - flat[places]).sum() <= allowed / 2:
        places = places[:0]
    return {"shape": y.shape, "places": places.tolist(), "values": flat[places].tolist(), "allowed": allowed}
