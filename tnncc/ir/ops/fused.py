"""Ops that carry an element-wise expression, so that its intermediate values stay in registers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

from tnncc.ir.expression import Expression
from tnncc.ir.needs import CHANNELS_LAST, ELEMENT_BY_ELEMENT, Need, Needs
from tnncc.ir.op import Op
from tnncc.ir.sizes import require
from tnncc.ir.types import Array, TensorType


class Map(Op, name="map"):
    """Several element-wise ops in one loop. `$k` in the body is operand k."""

    body: Expression

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        return self.body.infer([first, *rest])

    def reference(self, *operands: Array) -> Array:
        return self.body.evaluate(operands)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return result.size * self.body.size

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([ELEMENT_BY_ELEMENT] * len(operands))


class WithEpilogue(Op):
    """An op whose kernel can apply an expression to each result before it stores it.

    The first `own_operands` are the op's. In the epilogue, `$0` is its raw result and `$1`... are the others.
    """

    own_operands: ClassVar[int] = 1

    if TYPE_CHECKING:
        epilogue: ClassVar[Expression | None]
        infer_raw: ClassVar[Callable[..., TensorType]]
        reference_raw: ClassVar[Callable[..., Array]]

    def infer(self, *operands: TensorType) -> TensorType:
        own, extra = operands[: self.own_operands], operands[self.own_operands :]
        fits = len(own) == self.own_operands and (self.epilogue or not extra)
        require(fits, f"{self.mnemonic} cannot take {len(operands)} operands")
        raw = self.infer_raw(*own)
        result = self.epilogue.infer([raw, *extra]) if self.epilogue else raw
        require(result.shape == raw.shape, f"the epilogue turns {raw} into {result}")
        return result

    def needs_with(self, own: Sequence[Need], operands: Sequence[TensorType], scratch: int = 0) -> Needs:
        """Given those of its own operands. Vectors run along the channels of the result, and so of the others."""
        channel_axes = [x.rank - operands[0].rank + 1 for x in operands[self.own_operands :]]
        others = [Need(axis if axis >= 0 else None, in_place=True) for axis in channel_axes]
        return Needs([*own, *others], CHANNELS_LAST, scratch)

    def reference(self, *operands: Array) -> Array:
        raw = self.reference_raw(*operands[: self.own_operands])
        return self.epilogue.evaluate([raw, *operands[self.own_operands :]]) if self.epilogue else raw
