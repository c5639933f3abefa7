"""For a model that cannot take its symbolic sizes: a batch of one, or else fixed shapes that are known to work."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tnncc import limits
from tnncc.errors import LimitError, ShapeError, SymbolicSizeError, TnnccWarning, UnsupportedError
from tnncc.formats.common.request import Request
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.common.unsupported import flag
from tnncc.ir.extents import Extent
from tnncc.ir.fitting import settled, wanted_sizes
from tnncc.ir.graph import Graph
from tnncc.ir.index import Index, Size, least, most
from tnncc.ir.sizes import depends_on_data, sizes_in, typical, with_sizes
from tnncc.ir.solver import nearest_solution

T = TypeVar("T")
Reader = Callable[[Request, ShapeBuilder], None]  # builds the model's graph

_MOST_READS = 12  # in search of shapes to suggest


def _outcome(attempt: Callable[[], T]) -> T | SymbolicSizeError:
    try:
        return attempt()
    except SymbolicSizeError as error:
        return error


def open_sizes(extents: Iterable[Index]) -> list[Size]:
    """The symbolic sizes for which nobody gave a range."""
    return [size for size in sizes_in(*extents) if size.least <= 1 and size.most == limits.DYNAMIC_SIZE]


def most_general(
    attempt: Callable[[bool, int], T], may_be_zero: Callable[[], bool], has_open_batch: Callable[[], bool]
) -> T | SymbolicSizeError:
    """`attempt` is told whether to leave the batch dynamic, and the least value of a dynamic size.

    Many models declare a dynamic batch and work only on one item. Some can be followed only if no size is 0.
    """

    def outcome(dynamic_batch: bool) -> T | SymbolicSizeError:
        result = _outcome(lambda: attempt(dynamic_batch, 0))
        if isinstance(result, SymbolicSizeError) and may_be_zero():
            return _outcome(lambda: attempt(dynamic_batch, 1))
        return result

    first = outcome(True)
    if not isinstance(first, SymbolicSizeError) or not has_open_batch():
        return first
    second = outcome(False)
    if not isinstance(second, SymbolicSizeError):
        warnings.warn(f"the batch is fixed at 1, as it cannot be dynamic: {first}", TnnccWarning, stacklevel=3)
    return second


def read(reader: Reader, request: Request) -> Graph:
    """The model's graph. If a layer refuses its symbolic sizes, the error suggests shapes at which it was read."""
    reading = _Reading(reader)

    def attempt(dynamic_batch: bool, least_size: int) -> Graph:
        return reading.run(replace(request, dynamic_batch=dynamic_batch, least_size=least_size))

    def has_open_batch() -> bool:
        return any(sizes_in(x.shape[:1]) for x in reading.graph.inputs if x.name not in request.shapes)

    result = most_general(attempt, lambda: bool(reading.graph.input_sizes), has_open_batch)
    if isinstance(result, SymbolicSizeError):
        raise reading.with_advice(result)
    return result


class _Reading:
    """Runs a reader again and again. It keeps the last request, and as much of the graph as that gave."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.request = Request()
        self.graph = Graph()

    def run(self, request: Request) -> Graph:
        builder = ShapeBuilder()
        self.request, self.graph = request, builder.graph
        self.reader(request, builder)
        return settled(builder.graph)

    def with_advice(self, error: SymbolicSizeError) -> ShapeError | UnsupportedError:
        """`error` came from the last run."""
        dynamic = [x.name for x in self.graph.inputs if x.type.is_symbolic]
        try:
            graph = next(self._graphs_at_fixed_sizes(error), None) if dynamic else None
        except UnsupportedError as other:
            return UnsupportedError(f"{error}\nand at fixed sizes too there are {other}")
        if graph is None:
            return error
        shapes = {x.name: ",".join(map(str, x.shape)) for x in graph.inputs if x.name in dynamic}
        flags = " ".join(flag("--input-shape", f"{name}:{shape}") for name, shape in shapes.items())
        return SymbolicSizeError(f"{error}. Give fixed sizes, with flags such as {flags}")

    def _graphs_at_fixed_sizes(self, error: SymbolicSizeError) -> Iterator[Graph]:
        """At sizes that the conditions give, and then at those that the file itself has."""
        original = self.request
        with contextlib.suppress(ShapeError, LimitError):
            yield from self._solved(error)
        fixed = {name: shape for name, shape in original.shapes.items() if all(isinstance(x, int) for x in shape)}
        if len(fixed) < len(original.shapes):
            with contextlib.suppress(ShapeError, LimitError):
                graph = self.run(replace(original, shapes=fixed))
                yield self.run(self._with_shapes({x.name: typical(x.shape) for x in graph.inputs}))

    def _solved(self, error: SymbolicSizeError | None) -> Iterator[Graph]:
        """Fixes the sizes that each error is about, and so learns the conditions of the layers behind it."""
        for _ in range(_MOST_READS):
            graph = self.graph
            needed = [error.condition] if error and error.condition is not None else []
            if not graph.input_sizes or depends_on_data(*needed):
                return
            if (values := nearest_solution([*graph.conditions, *needed], wanted_sizes(graph))) is None:
                return
            chosen = {size: values[size] for size in sizes_in(*needed) or values}
            shapes = {x.name: with_sizes(x.shape, chosen) for x in graph.inputs}
            ranges = {name: [(least(extent), most(extent)) for extent in shape] for name, shape in shapes.items()}
            result = _outcome(functools.partial(self.run, self._with_shapes(ranges)))
            error = result if isinstance(result, SymbolicSizeError) else None
            if isinstance(result, Graph) and not result.input_sizes:
                yield result

    def _with_shapes(self, shapes: Mapping[str, Sequence[Extent]]) -> Request:
        return replace(self.request, shapes={**self.request.shapes, **shapes})
