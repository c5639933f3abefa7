"""Quantizes a convolution's weights and bias, given the grid of its input."""

import numpy as np

from tnncc.ir import ops
from tnncc.ir.ops.conv import as_image
from tnncc.ir.schedule import EXACT_IN_FLOAT32, LARGEST_PAIR, partners
from tnncc.ir.types import DTYPES, WIDE_LIMIT, Array, DType, Quant
from tnncc.quantization.calibration.statistics import Moments
from tnncc.quantization.calibration.tnn_methods import round_away, weight_steps
from tnncc.quantization.scheme import Scheme

COMPENSATED = 0.3  # the share of the weights' rounding error that is left after compensation

_LARGEST_BIAS = 2.0**29  # in steps
_PAIR_REACH = LARGEST_PAIR - 1
_DAMPING = 0.01
_COLUMNS_AT_ONCE = 64


def quantize_weights(
    conv: ops.Conv, weights: Array, bias: Array, source: Quant, moments: Moments | None, scheme: Scheme
) -> tuple[Array, Quant, Array]:
    """Weights as wide as the input, their grid with the input's scale in it, and the bias in steps of that grid."""
    filters, groups = len(weights), conv.groups
    scales = source.spread(groups * weights.shape[1])[0].reshape(groups, 1, -1)
    scales = np.repeat(scales, weights[0, 0].size, 2)
    # TNN multiplies a depthwise step by the input's scale afterwards, which differs if filters share one step.
    late = scales[:, 0, 0] if conv.is_depthwise(weights.shape) else None
    folded = weights.reshape(groups, filters // groups, -1) * (scales if late is None else np.float32(1))
    rows = folded.reshape(filters, -1)

    dtype: DType = "i16" if source.is_wide else "i8"
    step, zero = weight_steps(rows.reshape(1, -1) if scheme.merge == "tensor" else rows, scheme.weights)
    # Without VNNI, x86 is a third faster on bytes whose neighbours add up to little. Few pairs need to yield.
    beside = None if source.is_wide else partners(as_image(weights.shape), groups, conv.dilation)
    if beside is None:
        step = _wide_steps(rows, late is not None)
    elif moments is not None:
        step = np.maximum(
            step, np.abs(rows + rows[:, beside] * (beside != np.arange(len(beside)))).max(1) / _PAIR_REACH
        )
    unit = np.ones(1, np.float32) if late is None else late
    # A filter of tiny weights gets a coarser step, so that its bias still fits in int32.
    least = np.maximum(np.abs(bias) / _LARGEST_BIAS, 1e-30) / unit
    step = np.maximum(step, least if len(step) > 1 else least.max()).astype(np.float32)
    steps = rows / step[:, None]
    grid = Quant.of(step * unit, zero, dtype, 0)
    exact_bias = bias / np.array(grid.scale, np.float64)

    if moments is None:
        integers = np.clip(round_away(steps) + zero[:, None], -127, 127)
    else:
        grouped = steps.reshape(folded.shape)
        integers = _round_with_compensation(grouped, moments, scales[:, 0], beside)
        exact_bias += ((grouped - integers) * (moments.mean()[:, None] / scales)).sum(2).ravel()
    return integers.reshape(weights.shape).astype(DTYPES[dtype]), grid, round_away(exact_bias)


def error_variances(conv: ops.Conv, weights: Array, source: Quant) -> Array:
    """[filters, channels]: about how far `quantize_weights` will move each weight, squared."""
    scales = source.spread(conv.groups * weights.shape[1])[0].reshape(conv.groups, 1, -1, 1)
    scales = scales / np.maximum(scales.max(2, keepdims=True), 1e-30)
    folded = weights.reshape(conv.groups, -1, weights.shape[1], weights[0, 0].size) * scales
    rows = folded.reshape(len(weights), -1)
    steps = _wide_steps(rows, conv.is_depthwise(weights.shape)) if source.is_wide else np.abs(rows).max(1) / 127
    errors = steps.reshape(conv.groups, -1, 1) / np.maximum(scales[..., 0], 1e-9)
    return np.square(errors, dtype=np.float64).reshape(weights.shape[:2]) * (COMPENSATED / 12)


def _wide_steps(rows: Array, is_depthwise: bool) -> Array:
    """The finest with which no sum can leave int32 or, for a depthwise kernel, the integers of float32."""
    room = (EXACT_IN_FLOAT32 if is_depthwise else 2**31 - _LARGEST_BIAS) // WIDE_LIMIT
    sizes = np.abs(rows)  # rounding may add a step to each
    return np.maximum(sizes.sum(1) / max(room - rows.shape[1], room / 2), sizes.max(1) / WIDE_LIMIT)


def _round_with_compensation(steps: Array, moments: Moments, scales: Array, beside: Array | None) -> Array:
    """Round [groups, filters, length] one column at a time, so that the columns left make up for each error.

    With the inputs' covariance factored as L D L^T, L unit lower triangular, the result's error is smallest when
    each column is first moved by the errors of the later ones, weighted by its column of L.
    Bytes have others `beside` them, with which they must not add up to much.
    """
    limit = WIDE_LIMIT if beside is None else 127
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
                if beside is not None:
                    partner = integers[:, beside[block.start + k]]  # 0 until it is rounded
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
