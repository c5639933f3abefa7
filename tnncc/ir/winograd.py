"""The matrices of Winograd's fast convolution along one axis, by Cook and Toom's construction."""

import functools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from tnncc.ir.types import Array

# Interpolation points by the number of multiplies, which counts one more at infinity. Pairs of opposite sign
# share additions, and points near 1 in size keep the error several times lower than the textbook's 1 and 2.
_POINTS = {
    1: (),
    2: (0,),
    3: (1, -1),
    4: (0, 1, -1),
    5: (0.625, -0.625, 1.5, -1.5),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    7: (0.5, -0.5, 1, -1, 2, -2),
}
MOST_POINTS = max(_POINTS)
_WHOLE_POINTS = {1: (), 4: (0, 1, -1), 6: (0, 1, -1, 2, -2)}


class Transforms(NamedTuple):
    """results = output @ ((filter @ kernel)[uses] * (input @ cells))"""

    input: Array
    filter: Array
    output: Array
    uses: tuple[int, ...]  # for each multiply, its row of `filter`
    gain: int = 1  # the results come out this many times too large


@functools.cache
def transforms(results: int, kernel: int, stride: int = 1) -> Transforms:
    """F(results, kernel). With a stride, each phase of the input has a convolution of its own, and they add up."""
    cells = (results - 1) * stride + kernel
    inputs, outputs, uses = [], [], []
    filters: list[Array] = []
    for phase in range(min(stride, kernel)):
        taps = len(range(phase, kernel, stride))
        part = _unit_stride(results, taps, _POINTS)
        inputs.append(part.input @ np.eye(cells)[phase::stride][: results + taps - 1])
        uses += [sum(map(len, filters)) + use for use in part.uses]
        filters.append(part.filter @ np.eye(kernel)[phase::stride])
        outputs.append(part.output)
    return Transforms(np.vstack(inputs), np.vstack(filters), np.hstack(outputs), tuple(uses))


@functools.cache
def whole_transforms(results: int, kernel: int) -> Transforms:
    """F(results, kernel) in whole numbers, small enough that bytes still fit 16 bits once both axes are transformed."""
    plain = _unit_stride(results, kernel, _WHOLE_POINTS)
    gain = math.lcm(*(Fraction(x).limit_denominator(100).denominator for x in plain.filter.flat))
    # The point at infinity has no fractions to clear, so the output transform can supply some of its gain.
    late = np.ones(len(plain.filter))
    late[-1] = math.gcd(gain, 4)
    return plain._replace(filter=np.rint(plain.filter * gain / late[:, None]), output=plain.output * late, gain=gain)


def _unit_stride(results: int, kernel: int, choices: Mapping[int, Sequence[float]]) -> Transforms:
    if kernel == 1:
        return Transforms(np.eye(results), np.ones((1, 1)), np.eye(results), (0,) * results)
    size = results + kernel - 1
    points = np.array(choices[size], float)
    others = [np.delete(points, i) for i in range(size - 1)]
    basis = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    norms = np.array([[np.prod(point - roots)] for point, roots in zip(points, others)])
    return Transforms(
        input=np.vstack([*basis, polynomial.polyfromroots(points)]),
        filter=np.vstack([np.vander(points, kernel, increasing=True) / norms, np.eye(kernel)[-1]]),
        output=np.vstack([np.vander(points, results, increasing=True), np.eye(results)[-1]]).T,
        uses=tuple(range(size)),
    )
