"""Element-wise expressions as inline functions of vectors, by tracing each op's formula."""

from collections.abc import Iterable, Sequence

import numpy as np

from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.tracing import Traced, Unfused, expression_of
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir import ops
from tnncc.ir.expression import Apply, Argument, Expression
from tnncc.ir.op import Op
from tnncc.ir.types import DType, bounds_of

_HALF = np.finfo(np.float16)


def apply(v: Vectors, expression: Expression | None, operands: Sequence[str]) -> str:
    """A call that computes `expression`. A `saturate` at its root is finished by `Vectors.store`."""
    if expression is None or isinstance(expression, Argument):
        return operands[expression.index if expression else 0]
    library, key = v.code.library, (expression, len(operands), v.dtype)
    if key not in library.memo:
        names = [(op.op if isinstance(op, ops.Exact) else op).mnemonic for op in expression.ops]
        function = Function(library, "_".join(names[-3:]) or "fill", v.ctype, inline=True)
        _write(Vectors(function, v.dtype), expression, len(operands))
        library.memo[key] = library.define(function)
    return v.code.call(library.memo[key], *operands)


def computing_in(code: Function, expression: Expression | None, dtypes: Iterable[DType]) -> Vectors:
    """Half precision if all of `dtypes` are, and if the expression loses no more there than in being stored."""

    def suits(op: Op, *operands: bool) -> bool:
        return isinstance(op, ops.Elementwise) and op.suits_half and all(operands)

    def fits(value: float) -> bool:
        return value == 0 or float(_HALF.tiny) <= abs(value) <= float(_HALF.max)

    in_half = "f16" in code.library.vectors and set(dtypes) == {"f16"}
    if in_half and expression:
        # Between two of these, a value could overflow though the result would not.
        arithmetic = sum(isinstance(op, ops.Add | ops.Sub | ops.Mul) for op in expression.ops)
        in_half = arithmetic <= 1 and expression.fold(lambda _: True, fits, suits)
    return Vectors(code, "f16" if in_half else "f32")


def _write(v: Vectors, expression: Expression, arguments: int) -> None:
    leaves = [Traced(v.code.parameter(v.ctype, f"x{i}")) for i in range(arguments)]
    final = _root_saturation(expression)
    tree = expression.operands[0] if final and isinstance(expression, Apply) else expression
    root = tree.fold(leaves.__getitem__, lambda value: Traced(v.constant(value)), _run_formula)
    root = _run_formula(final, root, finish=False) if final else root
    v.code.line(f"return {expression_of(v, root)}")


def store_offset(expression: Expression | None) -> int:
    """What `Vectors.store` must add to finish this expression."""
    saturation = _root_saturation(expression)
    return saturation.offset if saturation else 0


def _root_saturation(expression: Expression | None) -> ops.Saturate | None:
    return expression.op if isinstance(expression, Apply) and isinstance(expression.op, ops.Saturate) else None


def _run_formula(op: Op, *operands: Traced, finish: bool = True) -> Traced:
    assert isinstance(op, ops.Elementwise)
    result = op.formula(*(map(Unfused, operands) if isinstance(op, ops.Exact) else operands))
    if isinstance(op, ops.Saturate) and finish:
        result = (result.round() + op.offset).clamp(*bounds_of(op.to))
    assert isinstance(result, Traced)
    return result.value if isinstance(result, Unfused) else result
