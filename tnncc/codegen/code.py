"""Builds Cython functions. It owns indentation, declarations, and the loops that every kernel is made of."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

INDEX = "Py_ssize_t"

Term = int | str | tuple[str, int]


def total(*terms: Term) -> str:
    """The sum of numbers, names and (name, factor) pairs, written without its zeros and ones."""
    text = ""
    constant = sum(term for term in terms if isinstance(term, int))
    for term in terms:
        if isinstance(term, int):
            continue
        name, factor = (term, 1) if isinstance(term, str) else term
        if name.isdigit():
            constant += int(name) * factor
        elif factor:
            text += f" {'+-'[factor < 0]} {name}" + (f" * {abs(factor)}" if abs(factor) != 1 else "")
    if constant:
        text += f" {'+-'[constant < 0]} {abs(constant)}"
    return "0" if not text else text[3:] if text[1] == "+" else f"-{text[3:]}"


class Loop(NamedTuple):
    """Covers `extent` in tiles of `step`, and then a smaller one if some is left."""

    name: str
    extent: int
    step: int = 1

    @property
    def tiles(self) -> int:
        return -(-self.extent // self.step)


@dataclass(frozen=True)
class Span:
    """One tile of a loop: where it starts, as a variable or a number, and how long it is."""

    start: str
    count: int


class Function:
    def __init__(self, returns: str = "void", inline: bool = False, summary: str = "") -> None:
        self.returns, self.inline, self.summary = returns, inline, summary
        self.parameters: list[str] = []
        self.items = 0  # of work that threads share out, if it has a `shared` loop
        self._variables: dict[str, str] = {}
        self._lines: list[str] = []
        self._depth = 1

    def parameter(self, ctype: str, name: str) -> str:
        self.parameters.append(f"{ctype} {name}")
        return name

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def declare(self, ctype: str, name: str) -> str:
        """Cython allows no `cdef` inside a loop, so declarations are gathered at the top."""
        assert self._variables.setdefault(name, ctype) == ctype, f"{name} has two types"
        return name

    def let(self, ctype: str, name: str, value: object) -> str:
        self.line(f"{self.declare(ctype, name)} = {value}")
        return name

    def array(self, ctype: str, name: str, length: int) -> str:
        return self.declare(f"{ctype}[{length}]", name)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def loop(self, name: str, stop: int | str, start: int | str = 0, step: int = 1) -> Iterator[str]:
        """A `for` loop, or just its body if it would run once."""
        if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) == 1:
            yield str(start)
            return
        bounds = f"{start}, {stop}, {step}" if step != 1 else f"{start}, {stop}" if start != 0 else f"{stop}"
        with self.block(f"for {self.declare(INDEX, name)} in range({bounds})"):
            yield name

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
        if whole < extent:
            for spans in self.tiles(inner):
                yield [Span(str(whole), extent - whole), *spans]

    def takes_share(self, items: int) -> None:
        self.items = items
        self.parameters += [f"{INDEX} begin", f"{INDEX} end"]

    def shared(self, loops: Sequence[Loop], inner: Sequence[Loop] = ()) -> Iterator[list[Span]]:
        """As `tiles`, but each tile of `loops` is one item of work, and a thread runs items `begin` to `end`."""
        self.takes_share(math.prod(loop.tiles for loop in loops))
        with self.loop("item", "end", "begin"):
            below = self.items
            for loop in loops:
                outermost, below = below == self.items, below // loop.tiles
                if loop.tiles > 1:
                    index = "item" + f" // {below}" * (below > 1) + f" % {loop.tiles}" * (not outermost)
                    self.let(INDEX, loop.name, index + f" * {loop.step}" * (loop.step > 1))
            for outer in self._cases(loops):
                for spans in self.tiles(inner):
                    yield [*outer, *spans]

    def _cases(self, loops: Sequence[Loop]) -> Iterator[list[Span]]:
        if not loops:
            yield []
            return
        (name, extent, step), *rest = loops
        whole = extent - extent % step
        if extent <= step or whole == extent:
            for spans in self._cases(rest):
                yield [Span("0", extent) if extent <= step else Span(name, step), *spans]
            return
        for header, span in ((f"if {name} < {whole}", Span(name, step)), ("else", Span(str(whole), extent - whole))):
            with self.block(header):
                for spans in self._cases(rest):
                    yield [span, *spans]

    def text(self, name: str) -> str:
        by_type: dict[str, list[str]] = {}
        for variable, ctype in self._variables.items():
            by_type.setdefault(ctype, []).append(variable)
        declarations = []
        for ctype, names in by_type.items():
            each = 1 if ctype[-1] in "*]" else 12
            declarations += [f"    cdef {ctype} {', '.join(names[i : i + each])}" for i in range(0, len(names), each)]
        header = f"cdef {'inline ' * self.inline}{self.returns} {name}({', '.join(self.parameters)}) noexcept nogil:"
        summary = [f"    # {self.summary}"] if self.summary else []
        return "\n".join([header, *summary, *declarations, *self._lines])


class Functions:
    """A module's functions. Equal ones are defined once, so layers of equal shape share a kernel."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self.definitions: list[str] = []

    def define(self, stem: str, function: Function) -> str:
        key = function.text(stem)
        if key not in self._names:
            self._names[key] = f"{stem}_{len(self._names)}"
            self.definitions.append(function.text(self._names[key]))
        return self._names[key]
