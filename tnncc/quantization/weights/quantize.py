"""Quantizes a convolution's weights and bias, given the quantization parameters of its input."""

import numpy as np

from tnncc.ir import ops
from tnncc.ir.ops.conv import as_image
from tnncc.ir.schedule import EXACT_IN_FLOAT32, LARGEST_PAIR, partners
from tnncc.ir.types import DTYPES, WIDE_LIMIT, Array, DType, Quant
from tnncc.quantization.calibration.statistics import Moments
from tnncc.quantization.calibration.tnn_methods import round_away, weight_steps
from tnncc.quantization.scheme import Scheme
from tnncc.quantization.weights.gptq import gptq

COMPENSATED = 0.3  # the share of the weights' rounding error that is left after GPTQ

_LARGEST_BIAS = 2.0**29  # in steps
_PAIR_REACH = LARGEST_PAIR - 1


def quantize_weights(
    conv: ops.Conv, weights: Array, bias: Array, source: Quant, moments: Moments | None, scheme: Scheme
) -> tuple[Array, Quant, Array]:
    """Weights as wide as the input, their parameters with the input's scale folded in, and the bias in that scale."""
    filters, groups = len(weights), conv.groups
    scales = source.spread(groups * weights.shape[1])[0].reshape(groups, 1, -1)
    scales = np.repeat(scales, weights[0, 0].size, 2)
    # TNN multiplies a depthwise step by the input's scale afterwards, which differs if filters share one step.
    late = scales[:, 0, 0] if conv.is_depthwise(weights.shape) else None
    folded = weights.reshape(groups, filters // groups, -1) * (scales if late is None else np.float32(1))
    rows = folded.reshape(filters, -1)

    dtype: DType = "i16" if source.is_wide else "i8"
    step, zero = weight_steps(rows.reshape(1, -1) if scheme.merge == "tensor" else rows, scheme.weights)
    # Without VNNI, x86 is a third faster if no two neighbouring weights can saturate vpmaddubsw. Few pairs could.
    neighbours = None if source.is_wide else partners(as_image(weights.shape), groups, conv.dilation)
    if neighbours is None:
        step = _wide_steps(rows, late is not None)
    elif moments is not None:
        step = np.maximum(
            step, np.abs(rows + rows[:, neighbours] * (neighbours != np.arange(len(neighbours)))).max(1) / _PAIR_REACH
        )
    unit = np.ones(1, np.float32) if late is None else late
    # A filter of tiny weights gets a coarser step, so that its bias still fits in int32.
    least = np.maximum(np.abs(bias) / _LARGEST_BIAS, 1e-30) / unit
    step = np.maximum(step, least if len(step) > 1 else least.max()).astype(np.float32)
    steps = rows / step[:, None]
    qparams = Quant.of(step * unit, zero, dtype, 0)
    exact_bias = bias / np.array(qparams.scale, np.float64)

    if moments is None:
        integers = np.clip(round_away(steps) + zero[:, None], -127, 127)
    else:
        grouped = steps.reshape(folded.shape)
        integers = gptq(grouped, moments, scales[:, 0], neighbours)
        # Bias correction: the bias takes up the mean error that is left.
        exact_bias += ((grouped - integers) * (moments.mean()[:, None] / scales)).sum(2).ravel()
    return integers.reshape(weights.shape).astype(DTYPES[dtype]), qparams, round_away(exact_bias)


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
