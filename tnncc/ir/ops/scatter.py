"""Placing rows by indices that may only be known at run time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tnncc.ir.needs import ROW_MAJOR, Needs
from tnncc.ir.op import Op
from tnncc.ir.ops.shape import clamp_indices
from tnncc.ir.sizes import require
from tnncc.ir.types import Array, TensorType

_FUNCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class Scatter(Op, name="scatter"):
    """scatter(x, places, updates): each row of `updates` in turn replaces a row of `x`, or is combined with it.

    `places` is a column. As in `gather`, negative ones count from the end, and those out of range are clamped.
    """

    kind: Literal["replace", "add", "mul", "max", "min"] = "replace"

    def infer(self, x: TensorType, places: TensorType, updates: TensorType) -> TensorType:
        fits = x.rank == 2 and updates.bare == TensorType((places.size, x.shape[1]), x.dtype)
        require(
            fits and places.shape == (places.size, 1) and places.dtype in ("i32", "i64"),
            f"cannot put {updates} at {places} of {x}",
        )
        is_plain = not x.is_quantized and (self.kind == "replace" or x.dtype not in ("bool", "f16", "bf16"))
        require(is_plain, f"scatter cannot {self.kind} {x}")
        return TensorType(x.shape, x.dtype)

    def reference(self, x: Array, places: Array, updates: Array) -> Array:
        result, places = x.copy(), clamp_indices(places[:, 0], len(x))
        if self.kind == "replace":
            result[places] = updates
        else:
            _FUNCTIONS[self.kind].at(result, places, updates)
        return result

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([ROW_MAJOR] * 3, ROW_MAJOR)
