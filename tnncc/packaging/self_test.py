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
from tnncc.ir.interpreter import interpret, outputs_of, random_inputs, trace
from tnncc.ir.types import FLOATS, Array
from tnncc.runtime.image import picture_index

_PATTERN_LENGTH = 1021  # a prime, so that it lines up with no row and no channel
_PLACES = 500  # of each output
_LARGEST = 10  # of those places, which go to its largest numbers
# Errors are relative to an output's root mean square. Rounding to 16 or 8 bits magnifies the smallest difference.
_FLOAT_TOLERANCE, _ROUNDED_TOLERANCE = 1e-3, 0.1
_PERTURBATION = 0.01  # as a share of the tolerance


def prepare_self_test(graph: Graph, rounds: bool) -> dict[str, Any] | None:
    """The manifest's entry for a simplified graph. `rounds` says that the build has fewer bits than float32."""
    tolerance = _ROUNDED_TOLERANCE if rounds else _FLOAT_TOLERANCE
    noise = _as_pictures(random_inputs(graph), graph)
    patterns = {name: x.reshape(-1)[:_PATTERN_LENGTH] for name, x in noise.items()}
    inputs = {name: np.resize(patterns[name], x.shape) for name, x in noise.items()}
    try:
        expected = interpret(graph, inputs)
        perturbed = _perturbed_outputs(graph, inputs, tolerance * _PERTURBATION)
    except Error as error:
        _warn_of_no_test(f"the model refuses noise as its input ({error})")
        return None
    outputs = [_expectation(y, perturbed[name], tolerance) for name, y in expected.items()]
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


def _perturbed_outputs(graph: Graph, inputs: Mapping[str, Array], share: float) -> dict[str, Array]:
    """The outputs with noise on the float inputs. If there are none, the first float that is computed gets it."""
    rng = np.random.default_rng(1)

    def perturbed(x: Array) -> Array:
        return np.asarray(x * rng.normal(1, share, x.shape), x.dtype)

    given = {x: perturbed(inputs[x.name]) for x in graph.inputs if x.type.dtype in FLOATS}
    if not given:
        for node, x in trace(graph, inputs):
            if node.is_computed and not node.owner and node.type.dtype in FLOATS:
                given[node] = perturbed(x)
                break
    return outputs_of(graph, trace(graph, inputs, given))


def _expectation(y: Array, perturbed: Array, tolerance: float) -> dict[str, Any]:
    """An output gets no places if it is all zeros, or so sensitive that a good device could fail on it."""
    flat = y.reshape(-1).astype(np.float64)
    finite = np.flatnonzero(np.isfinite(flat))
    # The largest are always among them, or the tail of a softmax would set the scale.
    by_size = finite[np.argsort(-np.abs(flat[finite]), kind="stable")]
    others = np.random.default_rng(0).permutation(by_size[_LARGEST:])
    places = np.sort([*by_size[:_LARGEST], *others[: _PLACES - _LARGEST]]).astype(np.int64)
    allowed = float(np.square(flat[places] * tolerance).sum())
    is_stable = perturbed.shape == y.shape and np.square(perturbed.flat[places] - flat[places]).sum() <= allowed / 2
    if allowed == 0 or not is_stable:
        places = places[:0]
    return {"shape": y.shape, "places": places.tolist(), "values": flat[places].tolist(), "allowed": allowed}
