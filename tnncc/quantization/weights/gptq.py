"""GPTQ (Frantar et al., 2022): weights are rounded one column at a time, and the columns that are left make up for each
error, guided by the covariance of the layer's inputs.
"""

import numpy as np

from tnncc.ir.schedule import LARGEST_PAIR
from tnncc.ir.types import WIDE_LIMIT, Array
from tnncc.quantization.calibration.statistics import Moments

_DAMPING = 0.01
_COLUMNS_AT_ONCE = 64


def gptq(steps: Array, moments: Moments, scales: Array, neighbours: Array | None) -> Array:
    """Round weights [groups, filters, length], which are in units of their scale. `scales` are those of the inputs.

    With the inputs' covariance factored as L D L^T, L unit lower triangular, the result's error is smallest when
    each column is first moved by the errors of the later ones, weighted by its column of L.
    For int8, `neighbours` has the column that each is paired with. A pair must add up to at most `LARGEST_PAIR`.
    """
    limit = WIDE_LIMIT if neighbours is None else 127
    integers = np.zeros_like(steps.swapaxes(1, 2), order="C")
    for index, block in enumerate(moments.blocks):
        covariance = moments.covariance(index)
        covariance /= scales[:, block, None]
        covariance /= scales[:, None, block]
        lower = _unit_cholesky(covariance, moments.count)
        wanted = np.ascontiguousarray(steps[..., block].swapaxes(1, 2))
        errors = np.zeros_like(wanted)
        length = wanted.shape[1]
        for stop in range(length, 0, -_COLUMNS_AT_ONCE):
            start = max(stop - _COLUMNS_AT_ONCE, 0)
            moved = wanted[:, start:stop] + lower[:, stop:, start:stop].swapaxes(1, 2) @ errors[:, stop:]
            for k in reversed(range(start, stop)):
                column = moved[:, k - start] + (lower[:, None, k + 1 : stop, k] @ errors[:, k + 1 : stop])[:, 0]
                rounded = np.rint(column)
                if neighbours is not None:
                    partner = integers[:, neighbours[block.start + k]]  # 0 until it is rounded
                    rounded = np.minimum(np.maximum(rounded, -LARGEST_PAIR - partner), LARGEST_PAIR - partner)
                integers[:, block.start + k] = rounded = np.minimum(np.maximum(rounded, -limit), limit)
                errors[:, k] = wanted[:, k] - rounded
    return integers.swapaxes(1, 2)


def _unit_cholesky(covariance: Array, samples: int) -> Array:
    """With few samples for its size a covariance is mostly chance, so it is drawn toward its diagonal."""
    diagonal = np.einsum("gii->gi", covariance)
    variances = np.maximum(diagonal, 0)
    damping = _DAMPING + 0.25 * diagonal.shape[1] / max(samples, 1)
    diagonal[...] = variances + damping * (variances + variances.mean(1, keepdims=True)) / 2 + 1 / 12
    try:
        lower = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:  # nearly constant inputs, whose covariance is float32's rounding error
        return np.zeros_like(covariance)
    lower /= np.einsum("gii->gi", lower).copy()[:, None, :]
    return lower
