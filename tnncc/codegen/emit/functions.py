"""Builds Cython functions. It owns indentation, declarations, calls, and the loops that every kernel is made of."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tnncc.codegen.emit.spellings import VectorType
from tnncc.codegen.emit.tensors import Pointer, Span
from tnncc.ir.index import Condition, Index, Size, ceil_div, is_symbolic, minimum, most, possibly, surely, variable
from tnncc.ir.sizes import remainders, typical
from tnncc.ir.types import DType

INDEX = "Py_ssize_t"
_LONG_NUMBER = re.compile(r"#.*|(?<![\w.])(\d{10,})(?![\w.])")  # a comment is matched too, to pass over it


def _as_c_integer(match: re.Match[str]) -> str:
    """Cython takes a number from 2^31 on for a Python object, unless it has a suffix."""
    return f"{match[0]}LL" if match[1] and int(match[1]) >= 1 << 31 else match[0]


class Loop(NamedTuple):
    """Covers `extent` in tiles of `step`, and then smaller ones for what is left."""

    name: str
    extent: Index
    step: int = 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.extent, self.step)


@dataclass(frozen=True, eq=False)
class Definition:
    """A finished function."""

    name: str
    returns: str
    parameters: str
    body: str
    inline: bool
    callees: tuple["Definition", ...]

    def text(self) -> str:
        """For use within its own translation unit."""
        cdef = "cdef inline" if self.inline else "cdef"
        return f"{cdef} {self.returns} {self.name}({self.parameters}) noexcept nogil:\n{self.body}"

    def exported_text(self) -> str:
        return f"cdef public {self._exported_signature()}:\n{self.body}"

    def imported_text(self) -> str:
        return f"cdef extern {self._exported_signature()}"

    def _exported_signature(self) -> str:
        """The macro in its C name adds the module's own prefix."""
        return f'{self.returns} {self.name} "EXPORTED({self.name})"({self.parameters}) noexcept nogil'


class Library:
    """The functions of one module. Equal ones are defined once, so layers of equal shape share a kernel."""

    def __init__(self, vectors: Mapping[DType, VectorType]) -> None:
        self.vectors = vectors
        self.definitions: dict[tuple[str, ...], Definition] = {}
        self.headers: set[str] = set()  # in `include/kernels`, besides those that every module has
        self.memo: dict[object, Definition] = {}  # for generators that would build one function again and again

    def define(self, function: "Function") -> Definition:
        definition = function.finished(f"{function.stem}_{len(self.definitions)}")
        key = (function.stem, definition.returns, definition.parameters, definition.body)
        if key not in self.definitions:
            self.definitions[key] = definition
        return self.definitions[key]


class Function:
    """A Cython function that is being written, line by line."""

    def __init__(self, library: Library, stem: str, returns: str = "void", inline: bool = False) -> None:
        self.library = library
        self.stem = stem  # of its name
        self.returns = returns
        self.inline = inline
        self.summary = ""
        self.sizes: list[Size] = []  # the symbolic ones that it takes, as its first parameters
        self.items = 0  # of work that threads share out, if it has a `shared` loop
        self._parameters: list[str] = []
        self._last_parameters: list[str] = []
        self._variables: dict[str, str] = {}
        self._declared_in_place: set[str] = set()
        self._callees: dict[Definition, None] = {}
        self._lines: list[str] = []
        self._depth = 1

    def parameter(self, ctype: str, name: str) -> str:
        self._parameters.append(f"{ctype} {name}")
        return name

    def takes_sizes(self, sizes: Sequence[Size]) -> None:
        self.sizes = list(sizes)
        self._parameters[:0] = [f"{INDEX} {size}" for size in sizes]

    def pointer_parameter(self, name: str, like: Pointer) -> Pointer:
        return Pointer(self.parameter(like.ctype, name), like.dtype, like.writable)

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def declare(self, ctype: str, name: str) -> str:
        """Cython allows no `cdef` inside a loop, so such declarations are gathered at the top."""
        assert self._variables.setdefault(name, ctype) == ctype, f"{name} has two types"
        return name

    def let(self, ctype: str, name: str, value: object) -> str:
        """Assign to a variable, which is declared on this line if Cython allows that."""
        if self._depth == 1 and name not in self._variables:
            self._declared_in_place.add(name)
            self.line(f"cdef {ctype} {name} = {value}")
        else:
            self.line(f"{name} = {value}")
        return self.declare(ctype, name)

    def fresh(self, ctype: str, value: str) -> str:
        """A variable whose name does not matter."""
        return self.let(ctype, f"t{len(self._variables)}", value)

    def index(self, name: str, value: Index | str) -> Index:
        """A variable for `value`, unless that is a constant."""
        return value if isinstance(value, int) else variable(self.let(INDEX, name, value))

    def count(self, name: str, extent: Index, start: Index, step: int) -> Index:
        """How much of `extent` the block of `step` at `start` has, as a size that loops can be tiled for."""
        if not is_symbolic(extent) and (extent <= step or extent % step == 0):
            return min(extent, step)
        self.let(INDEX, name, minimum(extent - start, step))
        return Size(name, 1, max(min(most(extent), step), 1), max(min(typical(extent), step), 1)).index

    def pointer(self, name: str, value: Pointer) -> Pointer:
        """A variable for an address, which `advance` can then move."""
        return Pointer(self.let(value.ctype, name, value), value.dtype, value.writable)

    def advance(self, pointer: Pointer, elements: Index) -> None:
        self.line(f"{pointer.base} += {elements}")

    def array(self, ctype: str, name: str, length: int) -> str:
        return self.declare(f"{ctype}[{length}]", name)

    def call(self, callee: "Function | Definition", *arguments: object) -> str:
        """The text of a call. The callee joins the library, unless an equal function is there already."""
        definition = self.library.define(callee) if isinstance(callee, Function) else callee
        self._callees[definition] = None
        return f"{definition.name}({', '.join(map(str, arguments))})"

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def either(self, condition: Condition | bool) -> Iterator[bool]:
        """A branch for when it holds, and one for when it does not. One that the bounds rule out is left out."""
        if surely(condition) or not possibly(condition):
            yield surely(condition)
            return
        with self.block(f"if {condition}"):
            yield True
        with self.block("else"):
            yield False

    @contextmanager
    def loop(self, name: str, stop: Index, start: Index = 0, step: int = 1) -> Iterator[Index]:
        """A `for` loop, or just its body if it would run once."""
        if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) == 1:
            yield start
            return
        bounds = f"{start}, {stop}, {step}" if step != 1 else f"{start}, {stop}" if start != 0 else f"{stop}"
        with self.block(f"for {self.declare(INDEX, name)} in range({bounds})"):
            yield variable(name)

    def tiles(self, loops: Sequence[Loop]) -> Iterator[list[Span]]:
        """Nested loops. The caller's body is emitted once for each shape of tile that occurs."""
        if not loops:
            yield []
            return
        (name, extent, step), *inner = loops
        whole = extent - extent % step
        if whole:
            with self.loop(name, whole, step=step) as start:
                for spans in self.tiles(inner):
                    yield [Span(start, step), *spans]
        for span in self._remainder(loops[0]):
            for spans in self.tiles(inner):
                yield [span, *spans]

    def _remainder(self, loop: Loop) -> Iterator[Span]:
        """The tiles after the whole ones."""
        name, extent, step = loop
        whole, sizes = extent - extent % step, remainders(extent, step)
        if not is_symbolic(extent % step):
            yield from (Span(whole, size) for size in sizes)
            return
        start = variable(self.let(INDEX, f"{name}_rest", whole))
        for size in sizes:
            with self.block(f"if {start + size} <= {extent}"):
                yield Span(start, size)
                self.line(f"{start} += {size}")

    def takes_share(self, items: int) -> tuple[Index, Index]:
        """Of `items` pieces of work, a thread does those from `begin` to `end`: the function's last parameters."""
        self.items = items
        self._last_parameters += [f"{INDEX} begin", f"{INDEX} end"]
        return variable("begin"), variable("end")

    def shared(self, loops: Sequence[Loop], inner: Sequence[Loop] = (), backward: str = "") -> Iterator[list[Span]]:
        """As `tiles`, but each tile of `loops` is one item of work.

        `backward` may be a run-time test of whether a thread goes through its items from the last to the first.
        """
        begin, end = self.takes_share(math.prod(loop.tiles for loop in loops))
        with self.loop("item", end, begin) as item:
            if backward:
                item = self.index("own_item", f"{begin + end - 1 - item} if {backward} else {item}")
            for outer in self.tile_at(loops, item):
                for spans in self.tiles(inner):
                    yield [*outer, *spans]

    def tile_at(self, loops: Sequence[Loop], item: Index) -> Iterator[list[Span]]:
        """Of the tiles that `tiles` goes through, the one with this number."""
        for index, loop in enumerate(loops):
            outermost = all(outer.tiles == 1 for outer in loops[:index])
            below = math.prod(inner.tiles for inner in loops[index + 1 :])
            if loop.tiles != 1:
                self.index(loop.name, (item // below if outermost else item // below % loop.tiles) * loop.step)
        return self._cases(loops)

    def _cases(self, loops: Sequence[Loop]) -> Iterator[list[Span]]:
        """A branch for each combination of whole and partial tiles that an item may be."""
        if not loops:
            yield []
            return
        loop, *rest = loops
        for span in self._case(loop):
            for spans in self._cases(rest):
                yield [span, *spans]

    def _case(self, loop: Loop) -> Iterator[Span]:
        """The tile, or the tiles of the remainder, that an item has in one of its loops."""
        name, extent, step = loop
        whole, full = extent - extent % step, Span(variable(name) if loop.tiles != 1 else 0, step)
        if whole == extent:
            yield full
        elif not whole:
            yield from self._remainder(loop)
        else:
            with self.block(f"if {full.start} < {whole}"):
                yield full
            with self.block("else"):
                yield from self._remainder(loop)

    def body(self) -> str:
        by_type: dict[str, list[str]] = {}
        for name, ctype in self._variables.items():
            if name not in self._declared_in_place:
                by_type.setdefault(ctype, []).append(name)
        head = [f"    # {self.summary}"] if self.summary else []
        for ctype, names in by_type.items():
            each = 1 if ctype[-1] in "*]" else 12  # as in C, a star or a length goes with one name only
            head += [f"    cdef {ctype} {', '.join(names[i : i + each])}" for i in range(0, len(names), each)]
        return _LONG_NUMBER.sub(_as_c_integer, "\n".join([*head, *self._lines]))

    def finished(self, name: str) -> Definition:
        parameters = ", ".join([*self._parameters, *self._last_parameters])
        return Definition(name, self.returns, parameters, self.body(), self.inline, tuple(self._callees))
