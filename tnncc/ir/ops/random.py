"""Random numbers from a counter-based generator: each is a hash of its place, so threads need share no state."""

import math
from collections.abc import Sequence

import numpy as np

from tnncc.ir.needs import ROW_MAJOR, Need, Needs
from tnncc.ir.op import Op
from tnncc.ir.sizes import require
from tnncc.ir.types import Array, Shape, TensorType

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def _splitmix(state: Array, steps: Array | int) -> Array:
    """SplitMix64's number after so many steps, as `random.pxi` has it too."""
    x = state + (np.asarray(steps).astype(np.uint64) + np.uint64(1)) * _GOLDEN_RATIO
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


class Uniform(Op, name="uniform"):
    """Numbers between 0 and 1, which are never either. They depend on the model's seed and on the call's number.

    The operand is a key, which differs from node to node and from trip to trip. The reference is for the first call of
    a model whose seed is 0.
    """

    is_pure = False
    shape: Shape
    uses_seed: bool = True  # otherwise the key has a seed of its own

    def infer(self, key: TensorType) -> TensorType:
        require(key.size == 1 and key.dtype == "i64", f"{key} is no key")
        for extent in self.shape:
            require(extent >= 0, f"there is no shape {list(self.shape)}")
        return TensorType(self.shape)

    def reference(self, key: Array) -> Array:
        stream = _splitmix(_splitmix(np.zeros(1, np.uint64), 0), key.ravel())
        bits = _splitmix(stream, np.arange(math.prod(self.shape))) >> np.uint64(41)
        return ((bits + 0.5) / (1 << 23)).reshape(self.shape)

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need()], ROW_MAJOR)
