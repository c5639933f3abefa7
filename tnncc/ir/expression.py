"""Element-wise expressions: the bodies of fused ops, such as `relu(add($0, $1))`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tnncc.ir.op import Op, evaluate
from tnncc.ir.record import Record
from tnncc.ir.sizes import require
from tnncc.ir.types import Array, TensorType

T = TypeVar("T")


class Expression(Record):
    def fold(self, argument: Callable[[int], T], number: Callable[[float], T], apply: Callable[..., T]) -> T:
        """Interpret the tree from its leaves up. Equal subtrees are interpreted once."""
        return self.fold_together([self], argument, number, apply)[0]

    @staticmethod
    def fold_together(
        trees: Sequence["Expression"],
        argument: Callable[[int], T],
        number: Callable[[float], T],
        apply: Callable[..., T],
    ) -> list[T]:
        done: dict[Expression, T] = {}

        def visit(tree: Any) -> T:
            if tree not in done:
                if isinstance(tree, Apply):
                    done[tree] = apply(tree.op, *map(visit, tree.operands))
                else:
                    done[tree] = argument(tree.index) if isinstance(tree, Argument) else number(tree.value)
            return done[tree]

        return list(map(visit, trees))

    @property
    def size(self) -> int:
        """How many ops are written in it."""
        return self.fold(lambda _: 0, lambda _: 0, lambda _, *sizes: 1 + sum(sizes))

    @property
    def ops(self) -> list[Op]:
        found: list[Op] = []
        self.fold(lambda _: None, lambda _: None, lambda op, *_: found.append(op))
        return found

    def substitute(self, arguments: Mapping[int, "Expression"]) -> "Expression":
        return self.fold(arguments.__getitem__, Number, lambda op, *operands: Apply(op, operands))

    def infer(self, types: Sequence[TensorType]) -> TensorType:
        def argument(index: int) -> TensorType:
            require(0 <= index < len(types), f"there is no operand ${index}")
            return types[index]

        def apply(op: Op, *operands: TensorType) -> TensorType:
            require(hasattr(op, "formula"), f"{op.mnemonic} is not element-wise")
            return op.result_type(operands)

        return self.fold(argument, lambda _: TensorType(()), apply)

    def evaluate(self, arrays: Sequence[Array]) -> Array:
        def apply(op: Op, *operands: Array) -> Array:
            types = [TensorType.of(operand) for operand in operands]
            return evaluate(op, types, operands, op.result_type(types))

        return self.fold(arrays.__getitem__, lambda value: np.array(value, np.float32), apply)


class Argument(Expression):
    index: int


class Number(Expression):
    value: float


class Apply(Expression):
    op: Op
    operands: tuple[Expression, ...]
