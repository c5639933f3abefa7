"""Vector code in the target's spelling: loads and stores of any element type, and element-wise expressions."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tnncc.codegen.code import Function, Functions, total
from tnncc.ir import ops
from tnncc.ir.expression import Apply, Argument, Expression
from tnncc.ir.lanes import Lanes
from tnncc.ir.op import Op
from tnncc.ir.types import DTYPES, DType
from tnncc.targets.isa import ISA

_LONGEST_EXPRESSION = 70  # characters, before a subexpression gets a line of its own


def spell(template: str, *operands: object) -> str:
    return template.replace("{*}", ", ".join(f"{{{i}}}" for i in range(len(operands)))).format(*operands)


def literal(value: float) -> str:
    if math.isfinite(value):
        return str(np.float32(value))
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


class Vectors:
    """`v("add", a, b)` spells a primitive. Values in registers are always float32, whatever memory holds."""

    def __init__(self, isa: ISA, functions: Functions) -> None:
        self.isa, self.functions = isa, functions
        self.lanes, self.floats, self.ints = isa.lanes, isa.float_type, isa.int_type
        self._defined: dict[tuple[Expression, int], str] = {}

    def __call__(self, primitive: str, *operands: object) -> str:
        return spell(self.isa.spellings[primitive], *operands)

    def constant(self, value: float) -> str:
        return self("splat", literal(value))

    def chunks(self, count: int) -> Iterator[tuple[int, int]]:
        """The offset and length of each vector in a run of elements."""
        return ((offset, min(self.lanes, count - offset)) for offset in range(0, count, self.lanes))

    def load(self, dtype: DType, pointer: str, count: int, stride: int = 1) -> str:
        """`count` consecutive elements or, with a stride of 0, one element in every lane."""
        assert stride in (0, 1) or count == 1, "the layout pass left a strided operand"
        if stride == 0 or count == 1:
            return self("splat", f"({pointer})[0]")
        if dtype == "f32":
            return self("load", pointer) if count == self.lanes else self("load_first", pointer, count)
        return self("to_float", self("load_i8" if dtype == "i8" else "load_u8", pointer, count))

    def load_once(self, dtype: DType, pointer: str, count: int) -> str:
        """A load of something that is used several times, which the C compiler must not repeat for each use."""
        whole = dtype == "f32" and count == self.lanes
        return spell(self.isa.float_dot.load_weights, pointer) if whole else self.load(dtype, pointer, count)

    def store(
        self, code: Function, dtype: DType, pointer: str, values: Sequence[str], count: int, offset: int = 0
    ) -> None:
        """Store a run of `count` elements. Bytes are rounded to even, moved by `offset` and clamped."""
        if dtype == "f32":
            for value, (start, n) in zip(values, self.chunks(count)):
                target = total(pointer, start)
                code.line(self("store", target, value) if n == self.lanes else self("store_first", target, value, n))
            return
        words = [self("to_int", value) for value in values]
        if offset:
            words = [self("int_add", word, self("int_splat", offset)) for word in words]
        store, start = "store_i8" if dtype == "i8" else "store_u8", 0
        while words:
            fits = (n for n in (4, 2) if n * self.lanes <= count - start and f"{store}_x{n}" in self.isa.spellings)
            if together := next(fits, 0):
                code.line(self(f"{store}_x{together}", total(pointer, start), *words[:together]))
            else:
                code.line(self(store, total(pointer, start), words[0], min(self.lanes, count - start)))
            words, start = words[together or 1 :], start + (together or 1) * self.lanes

    def apply(self, expression: Expression | None, operands: Sequence[str]) -> str:
        """A call that computes `expression`. A `saturate` at its root is finished by `store`."""
        if expression is None or isinstance(expression, Argument):
            return operands[expression.index if expression else 0]
        key = (expression, len(operands))
        if key not in self._defined:
            names = [(op.op if isinstance(op, ops.Exact) else op).mnemonic for op in expression.ops]
            self._defined[key] = self.functions.define("_".join(names[-3:]) or "fill", self._function(*key))
        return f"{self._defined[key]}({', '.join(operands)})"

    def _function(self, expression: Expression, arguments: int) -> Function:
        code = Function(self.floats, inline=True)
        leaves = [_Traced(code.parameter(self.floats, f"x{i}")) for i in range(arguments)]
        final = _root_saturation(expression)
        tree = expression.operands[0] if final and isinstance(expression, Apply) else expression
        root = tree.fold(leaves.__getitem__, lambda value: _Traced(self.constant(value)), _run_formula)
        root = _run_formula(final, root, finish=False) if final else root
        uses = Counter(operand for node in root.walk() for operand in node.operands)
        texts: dict[_Traced | float, str] = {}
        for node in root.walk():
            operands = [texts[x] if isinstance(x, _Traced) else self.constant(x) for x in node.operands]
            texts[node] = self(node.name, *operands) if operands else node.name
            if operands and node is not root and (uses[node] > 1 or len(texts[node]) > _LONGEST_EXPRESSION):
                texts[node] = code.let(self.floats, f"t{len(texts)}", texts[node])
        code.line(f"return {texts[root]}")
        return code


def store_offset(expression: Expression | None) -> int:
    """What `Vectors.store` must add to finish this expression."""
    saturation = _root_saturation(expression)
    return saturation.offset if saturation else 0


def _root_saturation(expression: Expression | None) -> ops.Saturate | None:
    return expression.op if isinstance(expression, Apply) and isinstance(expression.op, ops.Saturate) else None


class _Traced(Lanes):
    """Records the primitives that a formula calls. A leaf's name is its text."""

    def __init__(self, name: str, operands: Sequence["_Traced | float"] = ()) -> None:
        self.name, self.operands = name, operands

    def primitive(self, name: str, *operands: Lanes | float) -> "_Traced":
        exact = any(isinstance(x, _Exact) for x in operands)
        plain = [x.value if isinstance(x, _Exact) else x for x in operands]
        if name == "fma" and exact:
            name, plain = "add", [_Traced("mul", plain[:2]), plain[2]]  # type: ignore[arg-type]
        result = _Traced(name, plain)  # type: ignore[arg-type]
        return _Exact(result) if exact else result

    def walk(self) -> list["_Traced"]:
        """Every node once, operands first."""
        seen: dict[_Traced, None] = {}
        pending = [self]
        while pending:
            waiting = [x for x in pending[-1].operands if isinstance(x, _Traced) and x not in seen]
            if waiting:
                pending += reversed(waiting)
            else:
                seen[pending.pop()] = None
        return list(seen)


class _Exact(_Traced):
    """A value inside an `exact` op, where a multiply and an add are never fused."""

    def __init__(self, value: _Traced) -> None:
        self.value = value


def _run_formula(op: Op, *operands: _Traced, finish: bool = True) -> _Traced:
    assert isinstance(op, ops.Elementwise)
    result = op.formula(*(map(_Exact, operands) if isinstance(op, ops.Exact) else operands))
    if isinstance(op, ops.Saturate) and finish:
        bounds = np.iinfo(DTYPES[op.to])
        result = (result.round() + op.offset).clamp(bounds.min, bounds.max)
    assert isinstance(result, _Traced)
    return result.value if isinstance(result, _Exact) else result
