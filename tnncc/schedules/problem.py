"""What the cost model knows of a convolution, and of a core's memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tnncc.ir.index import Index, is_symbolic
from tnncc.ir.ops.conv import Conv, as_image
from tnncc.ir.schedule import ConvSchedule
from tnncc.ir.sizes import typical
from tnncc.ir.types import DType, Pair, Shape, TensorType
from tnncc.targets.isa import Core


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


def with_weight_traffic(core: Core, cycles: float, weight_bytes: int) -> float:
    """Weights come from memory on every pass, mostly but not wholly behind the arithmetic."""
    return math.hypot(cycles**2, (weight_bytes / core.memory_bytes_per_cycle) ** 2) ** 0.5
