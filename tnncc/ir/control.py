"""Branches and loops. docs/ir.md has examples.

The graph stays one list of nodes, so that every pass sees inside them. A `Block` is followed by its body: the nodes
whose `owner` it is. A body reads outer values directly. Its own leave it through storage that several nodes share:

    branch:   yield in the `if`, and yield in the `else`    -> merge
    loop:     variable -> carried -> ... -> next            -> merge
              append                                        -> merge
"""

from collections.abc import Sequence
from typing import TypeVar

from tnncc.ir.index import Index
from tnncc.ir.needs import Need, Needs
from tnncc.ir.op import Op
from tnncc.ir.sizes import require
from tnncc.ir.types import Layout, Shape, TensorType

T = TypeVar("T")


class Control(Op):
    is_pure = False

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 0


class _Test(Control):
    """Acts on one truth value. Its own result means nothing."""

    def infer(self, condition: TensorType) -> TensorType:
        require(condition.size == 1 and condition.dtype == "bool", f"{condition} is not one truth value")
        return TensorType((), "bool")


class Assert(_Test, name="assert"):
    """Ends the pass with an error, unless its operand is true."""

    has_effect = True
    cause: str


class Block(_Test):
    """An op that has a body."""

    has_effect = True


class If(Block, name="if"):
    """Runs its body if its operand is true."""


class Else(Block, name="else"):
    """Runs its body if its operand, the `if` just before it, did not."""


class Loop(Block, name="loop"):
    """Runs its body for as long as its operand, a `variable`, is true."""


class Shared(Control):
    """Its result lies in storage that it shares with other nodes."""

    def sharers(self, operands: Sequence[T]) -> Sequence[T]:
        """The operands that lie in the same storage."""
        return ()

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need(like_result=True)] * len(operands))


class Store(Shared):
    """Copies its last operand into the storage."""

    def infer(self, x: TensorType) -> TensorType:
        return x.bare

    def target(self, result: Layout) -> Layout:
        """Where the operand goes."""
        return result


class Yield(Store, name="yield"):
    """A result of a body."""


class Variable(Store, name="variable"):
    """Comes before a loop, and holds a value that the loop carries. The operand is its first."""


class Next(Store, name="next"):
    """next(variable, x) gives the variable a new value, which takes effect when the trip ends."""

    has_effect = True

    def infer(self, variable: TensorType, x: TensorType) -> TensorType:  # type: ignore[override]
        require((x.rank, x.dtype) == (variable.rank, variable.dtype), f"{x} cannot follow {variable}")
        return super().infer(x)

    def sharers(self, operands: Sequence[T]) -> Sequence[T]:
        return operands[:1]


class Append(Store, name="append"):
    """Stacks a value from each trip of a loop. `row` is the trip's number."""

    row: Index

    def infer(self, x: TensorType) -> TensorType:
        require(self.row >= 0, f"there is no row {self.row!r}")
        return super().infer(x).replace(shape=(self.row + 1, *x.shape))

    def target(self, result: Layout) -> Layout:
        return Layout(result.buffer, result.strides[1:], result.offset + self.row * result.strides[0])


class Load(Shared):
    """What was last stored by any of its operands. If their shapes differ, `shape` has sizes that a `measure` set."""

    shape: Shape

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        for x in (first, *rest):
            require(
                (x.rank, x.dtype, x.bare.quant) == (len(self.shape), first.dtype, first.bare.quant),
                f"{x} does not fit {list(self.shape)}",
            )
        return TensorType(self.shape, first.dtype, first.bare.quant)

    def sharers(self, operands: Sequence[T]) -> Sequence[T]:
        return operands


class Carried(Load, name="carried"):
    """The value that a variable has in this trip."""


class Merge(Load, name="merge"):
    """A result of a branch or a loop: the phi node of SSA form."""
