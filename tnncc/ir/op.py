"""What every op defines, and the few interfaces through which general passes question ops."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir.index import Index, Size
from tnncc.ir.needs import Need, Needs
from tnncc.ir.record import Record
from tnncc.ir.sizes import only_size, require
from tnncc.ir.types import DTYPES, Array, Layout, Shape, TensorType


class Op(Record):
    """Attributes (the fields), shape rule and meaning in one class. Every op has one result.

    Subclasses take one parameter for each operand in these methods:

    - `infer(*types)` gives the result's type, or raises `ShapeError`.
    - `reference(*arrays)` computes the result with numpy.
    - `expand(builder, *nodes)`, for an op with no kernel of its own, builds it from simpler ops.
    """

    is_pure: ClassVar[bool] = True  # its result depends on its operands alone, so it may be folded or moved
    has_effect: ClassVar[bool] = False  # it may be needed though nothing reads its result, so only `dce` removes it

    if TYPE_CHECKING:
        infer: ClassVar[Callable[..., TensorType]]
        reference: ClassVar[Callable[..., Array]]
        expand: ClassVar[Callable[..., Any]]

    def result_type(self, operands: Sequence[TensorType]) -> TensorType:
        least, most = _arity(self.infer.__func__)  # type: ignore[attr-defined]
        if not least <= len(operands) <= most:
            raise ShapeError(f"{self.mnemonic} cannot take {len(operands)} operands")
        return self.infer(*operands)

    def evaluate(self, types: Sequence[TensorType], arrays: Sequence[Array]) -> Array:
        """Overridden by the ops whose meaning depends on their operands' scales."""
        return self.reference(*arrays)

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        """Arithmetic operations for one run, with a multiply-add counted as two."""
        return result.size

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        """What its kernel asks of memory. By default it takes any strides."""
        return Needs([Need()] * len(operands))

    @property
    def algorithms(self) -> list[tuple[str, Record | None]]:
        """For the profiler: each op that it computes, with its schedule if it has one."""
        return [(self.mnemonic, getattr(self, "schedule", None))]


class Input(Op, name="input"):
    """A graph's argument."""


class Constant(Op, name="constant"):
    """A value known at compile time. The node holds the data."""


class Empty(Op, name="empty"):
    """A tensor with no elements, whose other sizes are symbolic. The operand only gives it its type."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        require(0 in self.shape, f"{list(self.shape)} is not empty")
        return TensorType(self.shape, x.dtype)


class Movement(Op):
    """Rearranges elements without changing them."""

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return 0


class View(Movement):
    """Can be free: its result is its operand's memory, read with other strides."""

    def view(self, shape: Shape, layout: Layout) -> Layout | None:
        """The result's layout, or None if this operand must be copied first."""
        raise NotImplementedError

    def source(self, shape: Shape, layout: Layout) -> Layout | None:
        """The reverse: a layout of the operand that gives the result this one, if the op knows of one."""
        return None

    def keeps_halo(self, shape: Shape) -> bool:
        """Whether the operand's halo is the result's too."""
        return False


class Assembly(Movement):
    """Can be free: each operand may be computed straight into its part of the result."""

    def parts(self, operands: Sequence[TensorType], result: Layout) -> list[Layout]:
        raise NotImplementedError

    @property
    def shares_halo(self) -> bool:
        """Whether the result should get a halo for the sake of its parts' readers."""
        return False

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        return Needs([Need(like_result=True)] * len(operands))


class Measure(Op, name="measure"):
    """Sets `size` to its operand, a whole number, which is clamped to that size's bounds. Nothing may read its result.

    For a size that grows, a number beyond the bound is an error. No edge leads to the nodes that use the size: they
    come later in the graph.
    """

    is_pure = False
    has_effect = True
    size: Index

    @property
    def found(self) -> Size:
        size = only_size(self.size)
        require(size and size.bound is not None, f"{self.size} is no size that depends on the data")
        return size  # type: ignore[return-value]

    def infer(self, x: TensorType) -> TensorType:
        require(x.size == 1 and x.dtype == "i64", f"{x} cannot set {self.found}")
        return x.bare


def evaluate(op: Op, types: Sequence[TensorType], arrays: Sequence[Array], result: TensorType) -> Array:
    if not result.size:
        return np.empty(result.shape, DTYPES[result.dtype])
    with np.errstate(all="ignore"):
        value = np.asarray(op.evaluate(types, arrays)).astype(DTYPES[result.dtype], copy=False)
    assert value.shape == result.shape, f"{op.mnemonic} computed {value.shape}, but inferred {result}"
    return value


def require_float(*types: TensorType) -> None:
    for operand in types:
        require(operand.dtype == "f32", f"expected a float32 operand, not {operand}")


def require_axes(axes: Sequence[int], x: TensorType) -> None:
    distinct = len(set(axes)) == len(axes)
    require(distinct and all(0 <= axis < x.rank for axis in axes), f"axes {list(axes)} do not fit {x}")


@functools.cache
def _arity(infer: Callable[..., TensorType]) -> tuple[int, float]:
    parameters = list(inspect.signature(infer).parameters.values())[1:]
    named = [parameter for parameter in parameters if parameter.kind != parameter.VAR_POSITIONAL]
    least = sum(parameter.default is parameter.empty for parameter in named)
    return least, len(named) if len(named) == len(parameters) else float("inf")
