"""Parses the text form of a graph."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

import tnncc.ir.ops  # noqa: F401  (registers every op's name)
from tnncc import limits
from tnncc.errors import Error, FormatError, located
from tnncc.ir.control import Block
from tnncc.ir.expression import Apply, Argument, Expression, Number
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Condition, Index, Size, maximum, minimum
from tnncc.ir.op import Constant, Input, Op
from tnncc.ir.pixels import Preprocessing
from tnncc.ir.printer import PLAIN_NAME
from tnncc.ir.record import RECORDS, Record
from tnncc.ir.sizes import found_size
from tnncc.ir.types import DTYPES, Array, Layout, Quant, TensorType
from tnncc.ir.verifier import verify

T = TypeVar("T")
Weights = Callable[[int, TensorType], Array]  # the data of `type@offset`

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(
    rf"""(?P<space>\s+|//[^\n]*)
      | (?P<value>%(?:{PLAIN_NAME}|{_STRING}))
      | (?P<string>{_STRING})
      | (?P<number>-?(?:[0-9]{{1,40}}(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|inf\b|nan\b))
      | (?P<word>[a-z_][a-z0-9_]*)
      | (?P<mark>->|<=|==|.)""",
    re.VERBOSE,
)
_LITERALS = {"true": True, "false": False, "null": None}
_EXTREMES = {"min": minimum, "max": maximum}
_KEYWORDS = (*_LITERALS, *_EXTREMES, "inf", "nan")
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "/": operator.floordiv}


def is_reserved(word: str) -> bool:
    """Whether the text form has another use for it than as the name of a size."""
    return word in (*RECORDS, *_KEYWORDS)


def parse_graph(text: str, weights: Weights | None = None) -> Graph:
    """Types of results are optional: `infer-shapes` fills in those left out."""
    parser = _Parser(text, weights)
    try:
        graph = parser.parse()
    except FormatError:  # it has its line already
        raise
    except Error:
        with located(f"line {parser.line}"):
            raise
    verify(graph)
    return graph


def size_value(text: str, sizes: Mapping[str, int]) -> int | None:
    """What a printed size comes to, unless it has one that `sizes` lacks."""
    parser = _Parser(text, None)
    parser.sizes |= sizes
    try:
        return parser.index()
    except FormatError:
        return None


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "space":
            line += match[0].count("\n")
        else:
            yield _Token(match.lastgroup or "", match[0], line)
    while True:
        yield _Token("end", "the end of the text", line)


class _Parser:
    def __init__(self, text: str, weights: Weights | None) -> None:
        self.tokens = _tokens(text)
        self.next = next(self.tokens)
        self.line = 1  # of the last token taken
        self.weights = weights
        self.graph = Graph()
        self.values: dict[str, Value] = {}
        self.stored: dict[tuple[int, TensorType], Value] = {}
        self.sizes: dict[str, Index] = {}
        self.depth = 0
        self.owner: Value | None = None  # of the body that is being read

    def fail(self, message: str) -> FormatError:
        return FormatError(f"line {self.line}: {message}")

    def take(self, kind: str = "", text: str = "") -> str:
        token, self.line = self.next, self.next.line
        if (kind and token.kind != kind) or (text and token.text != text):
            raise self.fail(f"expected {repr(text) if text else 'a ' + kind}, but found {token.text[:40]!r}")
        self.next = next(self.tokens)
        return token.text

    def accept(self, text: str) -> bool:
        return self.next.text == text and bool(self.take())

    def sequence(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.take(text=opening)
        items: list[T] = []
        with self.nested():
            while not self.accept(closing):
                if items:
                    self.take(text=",")
                items.append(item())
        return items

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        limits.check("the depth of nesting", self.depth, limits.NESTING)
        yield
        self.depth -= 1

    def parse(self) -> Graph:
        while self.accept("size"):
            self.size()
        self.take(text="graph")
        self.sequence("(", self.input, ")")
        self.take(text="->")
        outputs = self.sequence("(", self.output, ")")
        self.take(text="{")
        while not self.accept("}"):
            self.statement()
        self.take("end")
        if len(dict(outputs)) < len(outputs):
            raise self.fail("two outputs have the same name")
        self.graph.outputs = {name: self.lookup(to) if isinstance(to, str) else to for name, to in outputs}
        return self.graph

    def size(self) -> None:
        name = self.take("word")
        # An op that is newer than a stored file may have the name of one of its sizes.
        if name in (*_KEYWORDS, *self.sizes):
            raise self.fail(f"{name!r} cannot name a size, as it has a meaning already")
        if self.accept("<="):
            self.sizes[name] = found_size(name, self.index()).index
            return
        if self.accept("grows"):
            self.take(text="to")
            limits.check(f"the most that {name} can be", limit := self.integer(), limits.COMPUTED_SIZE)
            self.sizes[name] = found_size(name, limit, grows=True).index
            return
        least, most, typical = (self.integer() for word in ("from", "to", "typically") if self.take(text=word))
        if not max(least, 1) <= typical <= most <= limits.TENSOR_BYTES:
            raise self.fail(f"{name} cannot be from {least} to {most}, and typically {typical}")
        self.sizes[name] = Size(name, least, most, typical).index

    def condition(self) -> None:
        left = self.index()
        is_equality = self.accept("==") or not self.take(text="<=")
        right = self.index()
        self.take(text="from")
        self.graph.require(Condition(left, right, is_equality), self.string(), self.owner)

    def index(self, first: Index | None = None) -> Index:
        """An expression over sizes, of which the `first` factor may have been taken."""
        total = self.product(first)
        while self.next.text in _SUMS:
            total = _SUMS[self.take()](total, self.product())
        return total

    def product(self, first: Index | None = None) -> Index:
        result = self.factor() if first is None else first
        while self.next.text in _PRODUCTS:
            if (mark := self.take(), right := self.factor()) == ("/", 0):
                raise self.fail("a size is divided by 0")
            result = _PRODUCTS[mark](result, right)
        return result

    def factor(self) -> Index:
        if self.next.text in self.sizes:
            return self.sizes[self.take()]
        if not self.starts_size():
            return self.whole_number()
        combine = _EXTREMES[self.take()] if self.next.text in _EXTREMES else None
        operands = self.sequence("(", self.index, ")")
        if len(operands) != (2 if combine else 1):
            raise self.fail(f"a size cannot have {len(operands)} operands here")
        return combine(*operands) if combine else operands[0]

    def starts_size(self) -> bool:
        return self.next.text in (*self.sizes, *_EXTREMES, "(")

    def extent(self) -> Index:
        return self.index(None if self.starts_size() else self.integer())

    def whole_number(self) -> int:
        if not (text := self.take("number")).lstrip("-").isdigit():
            raise self.fail(f"expected a whole number, but found {text}")
        return int(text)

    def define(self, name: str, op: Op, operands: list[Value], type: TensorType | None, layers: list[str]) -> None:
        if name in self.values:
            raise self.fail(f"%{name} is defined twice")
        self.values[name] = self.graph.add(op, operands, type, name, layers, owner=self.owner)

    def lookup(self, name: str) -> Value:
        if name not in self.values:
            raise self.fail(f"%{name} is not defined before its use")
        return self.values[name]

    def input(self) -> None:
        name = self.name()
        self.take(text=":")
        self.define(name, Input(), [], self.type(), [])

    def output(self) -> tuple[str, str | Value]:
        name = self.name()
        if not self.accept("="):
            return name, name
        return name, self.name() if self.next.kind == "value" else self.constant()

    def statement(self) -> None:
        if self.accept("buffer"):
            buffer = self.string()
            self.take(text="at")
            self.graph.addresses[buffer] = self.integer()
        elif self.accept("require"):
            self.condition()
        elif self.accept("metadata"):
            key = self.string()
            self.take(text="=")
            self.graph.metadata[key] = self.string()
        elif self.accept("preprocessing"):
            self.graph.preprocessing = self.record(Preprocessing)
        else:
            name = self.name()
            self.take(text="=")
            kind = self.record_class(self.take("word"))
            if not issubclass(kind, Op) or kind in (Input, Constant):
                raise self.fail(f"{kind.mnemonic} is not an op")
            operands = self.sequence("(", self.operand, ")")
            op = self.record(kind)
            type = self.type() if self.accept(":") else None
            layers: list[str] = []
            while self.accept("," if layers else "from"):
                layers.append(self.string())
            self.define(name, op, operands, type, layers)
            if isinstance(op, Block):
                self.body(self.values[name])

    def body(self, block: Value) -> None:
        self.take(text="do")
        self.take(text="{")
        self.owner = block
        with self.nested():
            while not self.accept("}"):
                self.statement()
        self.owner = block.owner

    def operand(self) -> Value:
        return self.lookup(self.name()) if self.next.kind == "value" else self.constant()

    def constant(self) -> Value:
        type = self.type()
        if not self.accept("@"):
            return self.graph.add(Constant(), (), type, "#", data=self.elements(type), owner=self.owner)
        key = (self.integer(), type)
        if self.weights is None:
            raise self.fail(f"the data of {type}@{key[0]} is not in the text")
        if key not in self.stored:
            self.stored[key] = self.graph.add(Constant(), (), type, "#", data=self.weights(*key), owner=self.owner)
        return self.stored[key]

    def elements(self, type: TensorType) -> Array:
        elements = self.sequence("{", self.attribute, "}")
        kinds = (int, float) if DTYPES[type.dtype].kind not in "iub" else (int,)
        if len(elements) != type.size or not all(isinstance(element, kinds) for element in elements):
            raise self.fail(f"a constant of {type} needs {type.size} numbers of its type")
        try:
            with np.errstate(over="ignore"):
                return np.array(elements, DTYPES[type.dtype]).reshape(type.shape)
        except OverflowError:
            raise self.fail(f"a number does not fit in {type.dtype}") from None

    def type(self) -> TensorType:
        dtype: Any = self.take("word")
        if dtype not in DTYPES:
            raise self.fail(f"{dtype!r} is no element type")
        shape = self.sequence("[", self.extent, "]")
        details = {}
        if self.next.text == "<":
            details = {each.__class__: each for each in self.sequence("<", self.attribute, ">")}
        if not set(details) <= {Quant, Layout}:
            raise self.fail("a type can only carry a quant and a layout")
        return TensorType(tuple(shape), dtype, details.get(Quant), details.get(Layout))

    def record_class(self, name: str) -> Any:
        if name not in RECORDS:
            raise self.fail(f"there is no op or attribute called {name!r}")
        return RECORDS[name]

    def record(self, kind: Any) -> Any:
        fields = dict(self.sequence("{", self.field, "}") if self.next.text == "{" else [])
        try:
            return kind(**fields)
        except TypeError as error:
            raise self.fail(f"{kind.mnemonic}{str(error).partition('()')[2]}") from None

    def field(self) -> tuple[str, Any]:
        name = self.take("word")
        self.take(text="=")
        return name, self.attribute()

    def attribute(self) -> Any:
        if self.next.kind == "string":
            return self.string()
        if self.next.kind == "number":
            text = self.take()
            return self.index(int(text)) if text.lstrip("-").isdigit() else float(text)
        if self.starts_size():
            return self.index()
        if self.next.text == "[":
            return tuple(self.sequence("[", self.attribute, "]"))
        if self.accept("$"):
            return Argument(self.integer())
        word = self.take("word")
        if word in _LITERALS:
            return _LITERALS[word]
        record: Record = self.record(self.record_class(word))
        if self.next.text == "(" and isinstance(record, Op):
            return Apply(record, tuple(self.sequence("(", self.expression, ")")))
        return record

    def expression(self) -> Expression:
        value = self.attribute()
        return Number(value) if type(value) in (int, float, bool) else value

    def integer(self) -> int:
        text = self.take("number")
        if not text.isdigit():
            raise self.fail(f"expected a whole number that is not negative, but found {text}")
        return int(text)

    def name(self) -> str:
        text = self.take("value")[1:]
        return self.unquote(text) if text.startswith('"') else text

    def string(self) -> str:
        return self.unquote(self.take("string"))

    def unquote(self, text: str) -> str:
        try:
            return json.loads(text)
        except ValueError:
            raise self.fail(f"{text[:40]!r} is not a valid string") from None
