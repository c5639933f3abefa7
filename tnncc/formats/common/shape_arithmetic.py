"""Models compute their shapes with tensor ops. Where sizes are symbolic, this follows those ops with expressions."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tnncc.errors import Error, ShapeError, SymbolicSizeError
from tnncc.formats.common.advice import not_constant
from tnncc.formats.common.elements import MOVES, Element, is_small
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.control import Assert
from tnncc.ir.fitting import narrowings
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.index import Condition, Index, Size, ceil_div, equal, is_symbolic, least, maximum, minimum
from tnncc.ir.op import Op
from tnncc.ir.sizes import only_size, require, sizes_in, with_sizes
from tnncc.ir.types import DTYPES, Array

_LONGEST_FORMULA = 6  # ops between a length that the model computes and one that follows from it
_FINEST = 256  # a float32 holds any size in steps of one over this, so that arithmetic on those is exact


class _Ratio(NamedTuple):
    top: Index
    bottom: int = 1

    def over(self, other: "_Ratio") -> tuple[Index, Index, int]:
        """Both numerators, and their common denominator."""
        _check_exact_in_float32(self, other)
        bottom = math.lcm(self.bottom, other.bottom)
        return self.top * (bottom // self.bottom), other.top * (bottom // other.bottom), bottom


def _check_exact_in_float32(*ratios: _Ratio) -> None:
    if any(_FINEST % ratio.bottom for ratio in ratios):
        raise SymbolicSizeError("float32 would round it")


def _by_tops(combine: Callable[[Index, Index], Index]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    def combined(a: _Ratio, b: _Ratio) -> _Ratio:
        left, right, bottom = a.over(b)
        return _Ratio(combine(left, right), bottom)

    return combined


def _product(a: _Ratio, b: _Ratio) -> _Ratio:
    _check_exact_in_float32(a, b)
    return _Ratio(a.top * b.top, a.bottom * b.bottom)


def _quotient(a: _Ratio, b: _Ratio) -> _Ratio:
    above, below, _ = a.over(b)
    if not below > 0:
        raise SymbolicSizeError("it divides by what is not positive")
    return _Ratio(above, operator.index(below))


def _floored(top: Index, bottom: Index) -> _Ratio:
    if is_symbolic(bottom) and least(bottom) == 0:
        require(bottom > 0, "")  # the model would divide by 0
    elif not bottom > 0:
        raise SymbolicSizeError("it divides by what is not positive")
    return _Ratio(top // bottom)


def _truncated(top: Index, bottom: Index) -> _Ratio:
    return _Ratio(_floored(maximum(top, 0), bottom).top - _floored(maximum(-top, 0), bottom).top)


_RULES: dict[type[Op], Callable[..., _Ratio]] = {
    ops.Add: _by_tops(operator.add),
    ops.Sub: _by_tops(operator.sub),
    ops.Maximum: _by_tops(maximum),
    ops.Minimum: _by_tops(minimum),
    ops.Mul: _product,
    ops.Div: _quotient,
    ops.Neg: lambda x: _Ratio(-x.top, x.bottom),
    ops.Abs: lambda x: _Ratio(abs(x.top), x.bottom),
    ops.Floor: lambda x: _Ratio(x.top // x.bottom),
    ops.Ceil: lambda x: _Ratio(ceil_div(x.top, x.bottom)),
    ops.Equal: lambda a, b: _Ratio(bool(equal(*a.over(b)[:2]))),
    ops.Less: lambda a, b: _Ratio(bool(operator.lt(*a.over(b)[:2]))),
    ops.Where: lambda condition, a, b: a if condition.top else b,
}
_REDUCTIONS = {"sum": ops.Add, "prod": ops.Mul, "max": ops.Maximum, "min": ops.Minimum}


def _rule(op: Op, dtype: str) -> Callable[..., _Ratio] | None:
    if isinstance(op, ops.Cast) and dtype == "bool":
        return lambda x: _Ratio(not equal(x.top, 0))
    if isinstance(op, ops.Cast):
        return {"f32": lambda x: x, "i32": lambda x: _truncated(*x), "i64": lambda x: _truncated(*x)}.get(dtype)
    if isinstance(op, ops.Div) and dtype != "f32":
        return lambda a, b: _truncated(a.top, b.top)
    if isinstance(op, ops.Mod):
        divide = _truncated if op.truncated else _floored
        return lambda a, b: _Ratio(a.top - b.top * divide(a.top, b.top).top)
    return _RULES.get(type(op))


def _ratios(numbers: Any, shape: tuple[int, ...]) -> Array:
    ratios = (_Ratio(x) if is_symbolic(x) else _Ratio(*Fraction(x).as_integer_ratio()) for x in numbers)
    return np.fromiter(ratios, object).reshape(shape)


def _could_be_sizes(x: Value) -> bool:
    return x.is_constant and is_small(x) and bool(np.isfinite(x.data).all())


class ShapeBuilder(Builder):
    """Whole numbers that come from shapes alone become one `sizes` node, or a constant if none of them is symbolic."""

    def __init__(self) -> None:
        super().__init__(Graph())
        self._known: dict[Value, Array] = {}  # of `_Ratio`s
        self._depth = 0  # of the layers that are being read, one inside the other
        self._scalars: dict[Element, Value] = {}  # each run-time number that a length was measured from
        self._asserts: dict[Element, Value] = {}  # that such a number is not negative
        self._equal_to: dict[Size, Index] = {}  # for a measured length that turned out to be nothing new
        self.random_streams = itertools.count()
        self.trips: list[Value] = []  # of the loops that are being read, from the outermost

    @contextlib.contextmanager
    def layer(self, name: str) -> Iterator[None]:
        """Reads one layer. The conditions that it sets narrow the sizes for all that follows."""
        known_conditions = len(self.graph.conditions)
        known_checks = set(self.graph.checks[self.owner])
        self._depth += 1
        try:
            with self.graph.noting(name, self.owner):
                yield
        except ShapeError as error:
            if isinstance(error, SymbolicSizeError) or not self.graph.input_sizes:
                raise
            raise SymbolicSizeError(str(error)) from None  # the shapes may still agree at particular sizes
        finally:
            self._depth -= 1
        for condition in [each for each in self.graph.checks[self.owner] if each not in known_checks]:
            if condition.is_equality and condition in self.graph.checks[self.owner]:
                self._join_lengths(condition)
        if not self._depth and len(self.graph.conditions) > known_conditions:  # an outer layer may hold the old sizes
            for sizes in narrowings(self.graph):
                self._substitute(sizes)

    def _join_lengths(self, equation: Condition) -> None:
        """A length that must equal what was known before it is replaced by that, so that both cancel in a quotient."""
        measures = {node.op.found: node for node in self.graph.measures}
        for side, other in itertools.permutations((equation.left, equation.right)):
            if (size := only_size(side)) is None or (measure := measures.get(size)) is None:
                continue
            is_last = all(measures[each].position < measure.position for each in sizes_in(other) if each in measures)
            if is_last and measure.owner is self.owner and size not in self._equal_to:
                op, layer = measure.op, self.graph.checks[self.owner][equation]
                self._substitute({size: other})
                self._equal_to[size], measure.op = other, op
                self.graph.require(equation, layer, self.owner)
                return

    def _substitute(self, sizes: Mapping[Size, Index]) -> None:
        self.graph.substitute(sizes)
        self._equal_to = {size: with_sizes(value, sizes) for size, value in self._equal_to.items()}
        for node, known in self._known.items():
            ratios = (_Ratio(with_sizes(ratio.top, sizes), ratio.bottom) for ratio in known.flat)
            self._known[node] = np.fromiter(ratios, object).reshape(known.shape)

    def __call__(self, op: Op, *operands: Any) -> Value:
        nodes = [operand if isinstance(operand, Node) else self.constant(operand) for operand in operands]
        result = super().__call__(op, *nodes)
        if result.is_constant or not is_small(result) or not op.is_pure:
            return result
        if isinstance(op, ops.Sizes):
            self._known[result] = _ratios(op.values, result.shape)
        elif all(x in self._known or _could_be_sizes(x) for x in nodes):
            with contextlib.suppress(SymbolicSizeError):  # then it stays a tensor op
                return self._folded(result)
        return result

    def numbers(self, x: Value, what: str) -> list[Any]:
        """The elements of a tensor that decides a shape, and is no constant."""
        if x in self._known and all(ratio.bottom == 1 for ratio in self._known[x].flat):
            return [ratio.top for ratio in self._known[x].flat]
        raise self.not_fixed(x, what)

    def lengths(self, x: Value, what: str) -> list[Index]:
        """As `numbers`, but one that only the data decides becomes a new size, which must not be negative."""
        if not is_small(x) or x.type.dtype not in ("i32", "i64"):
            return self.numbers(x, what)
        found = []
        for element in (Element(x, place) for place in range(x.type.size)):
            known = self.number(element)
            found.append(self._checked_length(element.source) if known is None else known)
        return found

    def length(self, element: Element) -> Index:
        """A run-time number as a size, or 0 if it is negative."""
        element = element.source
        if not self._is_visible(self._scalars.get(element)):
            self._scalars[element] = ops.pick(self, ops.reshape(self, element.value, [-1]), element.place)
        return with_sizes(ops.measured(self, self._scalars[element]), self._equal_to)

    def number(self, element: Element) -> Any:
        """What it is, if that follows from constants, sizes and the lengths so far. Otherwise None."""
        ratio = self._ratio(element, _LONGEST_FORMULA)
        if ratio is None or ratio.bottom == 1:
            return ratio and ratio.top
        return None if is_symbolic(ratio.top) else ratio.top / ratio.bottom

    def _ratio(self, element: Element, reach: int) -> _Ratio | None:
        x, place = element = element.source
        if x in self._known:
            return self._known[x].flat[place]
        if x.is_constant:
            number = x.data.flat[place].item()
            return _Ratio(*Fraction(number).as_integer_ratio()) if math.isfinite(number) else None
        if self._is_visible(self._scalars.get(element)):
            return _Ratio(self._checked_length(element))
        if reach and is_small(x) and (rule := _rule(x.op, x.type.dtype)):
            ratios = [self._ratio(operand, reach - 1) for operand in element.operands]
            with contextlib.suppress(SymbolicSizeError):
                return None if None in ratios else rule(*ratios)
        return None

    def _checked_length(self, element: Element) -> Index:
        length = self.length(element)
        if not self._is_visible(self._asserts.get(element)):
            scalar, cause = self._scalars[element], f"layer '{self.stem}' gets a length that is negative"
            is_negative = self(ops.Less(), scalar, np.zeros((), DTYPES[scalar.type.dtype]))
            self._asserts[element] = self(Assert(cause), self(ops.Not(), is_negative))
        return length

    def _is_visible(self, node: Value | None) -> bool:
        return node is not None and node in self.graph and node.is_visible_in(self.owner)

    def knows(self, x: Value) -> bool:
        return x.is_constant or x in self._known

    def not_fixed(self, x: Value, what: str) -> Error:
        if self.graph.upstream([x]).isdisjoint(self.graph.inputs):
            return SymbolicSizeError(f"{what} depends on dynamic sizes in a way that tnncc cannot follow")
        return not_constant(what, x)

    def _folded(self, node: Value) -> Value:
        if (known := self._evaluate(node)) is None:
            return node
        if not sizes_in(*known.flat):
            values = [ratio.top if ratio.bottom == 1 else ratio.top / ratio.bottom for ratio in known.flat]
            dtype = DTYPES[node.type.dtype]
            if dtype.kind in "iu" and not all(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max for value in values):
                return node  # which wraps round
            return self.constant(np.array(values, dtype).reshape(node.shape))
        if node.type.dtype == "i64":
            return ops.size_tensor(self, np.fromiter((ratio.top for ratio in known.flat), object).reshape(node.shape))
        self._known[node] = known
        return node

    def _evaluate(self, node: Value) -> Array | None:
        op = node.op
        arrays = [
            self._known[x] if x in self._known else _ratios(x.data.ravel().tolist(), x.shape) for x in node.operands
        ]
        if sizes_in(op):
            return None
        if isinstance(op, MOVES):
            return op.reference(*arrays)
        if isinstance(op, ops.Gather) and node.operands[1].is_constant:
            places = op.reference(np.arange(arrays[0].size).reshape(arrays[0].shape), node.operands[1].data)
            return arrays[0].ravel()[np.ravel(places)].reshape(node.shape)
        if isinstance(op, ops.Reduce) and node.type.size == 1 and arrays[0].size:
            results = [functools.reduce(_RULES[_REDUCTIONS[op.kind]], arrays[0].flat)]
        elif rule := _rule(op, node.type.dtype):
            results = list(map(rule, *(array.flat for array in np.broadcast_arrays(*arrays))))
        else:
            return None
        return np.fromiter(results, object).reshape(node.shape)
