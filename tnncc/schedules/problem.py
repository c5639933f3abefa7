"""What the cost model knows of a convolution, and of a core's memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tnncc.ir.index import Index, is_symbolic, most
from tnncc.ir.ops.conv import Conv, as_image
from tnncc.ir.schedule import MOST_SIZE, ConvSchedule
from tnncc.ir.sizes import typical
from tnncc.ir.types import DType, Pair, Shape, TensorType
from tnncc.targets.isa import Core

_LEAST_BAND = 256  # pixels. Each band reads all the weights, which with fewer would not arrive in time


@dataclass(frozen=True)
class Problem:
    """A convolution, as far as its speed goes, at the typical sizes."""

    weights: Shape  # out, in / groups, height, width
    result: Shape  # NCHW
    input_bytes: int
    stride: Pair
    dilation: Pair
    groups: int
    weight_zeros: bool
    dtype: DType = "f32"  # of the input
    is_symbolic: bool = False  # whether the result's size may be far from this one
    most_pixels: float = 0  # that the result can have, in all its images
    has_constant_bias: bool = True  # a dynamically quantized model may compute it

    @classmethod
    def of(cls, conv: Conv, operands: Sequence[TensorType], result: TensorType) -> "Problem":
        shapes = as_image(operands[1].shape), typical(as_image(result.shape))
        return cls(
            *shapes,
            typical(operands[0].nbytes),
            conv.stride,
            conv.dilation,
            conv.groups,
            any(conv.weight_zero),
            operands[0].dtype,
            is_symbolic(*as_image(result.shape)[2:]),
            most(math.prod((result.shape[0], *result.shape[2:]))),
        )

    @property
    def line(self) -> int:
        """The pixels that lie evenly spaced in any layout."""
        return self.result[3] if self.result[2:] != (1, 1) else self.result[0]


class Estimate(NamedTuple):
    cycles: float
    schedule: ConvSchedule


def leaves_cache(core: Core, size: Index) -> bool:
    """Whether an image of `size` bytes is pushed out of the private cache before the next layer has read it."""
    return typical(size) > core.cache_bytes * 0.4


def band(core: Core, problem: Problem, itemsize: int) -> int | None:
    """So many pixels' inputs and results fit in the cache together. None if there are never many more."""
    filters, channels = problem.weights[0], problem.weights[1] * problem.groups
    pixel_bytes = (channels * math.prod(problem.stride) + filters) * itemsize
    pixels = min(max(core.cache_bytes // pixel_bytes, _LEAST_BAND), MOST_SIZE)
    return None if problem.most_pixels <= 1.5 * pixels else pixels


def with_weight_traffic(core: Core, cycles: float, weight_bytes: int) -> float:
    """Weights come from memory on every pass, mostly but not wholly behind the arithmetic."""
    return math.hypot(cycles**2, (weight_bytes / core.memory_bytes_per_cycle) ** 2) ** 0.5
