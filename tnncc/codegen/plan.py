"""What a module with free sizes does on entry: it checks the shapes, and works out where each buffer lies.

The answers go in a table of words, after the addresses of the tensors. Each stage of the forward pass reads its share.
"""

import itertools
import math
from collections.abc import Iterator

from tnncc.codegen.code import Definition, Function, Library
from tnncc.generated import Plan
from tnncc.ir.fitting import disagreement, limiting_layers
from tnncc.ir.graph import Graph
from tnncc.ir.index import Index, Size, ceiling, most, products, renamed, variable
from tnncc.ir.memory import external_buffers, slots
from tnncc.ir.sizes import is_limit, only_size, sizes_in, with_sizes

_SAFE_PRODUCT = 1 << 48  # sums of these cannot overflow


class Table:
    """Where each word is. Sizes get names of ours, and `spelled` puts those into an index."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.slots = graph, slots(graph)
        words = itertools.count(len(external_buffers(graph)))
        self.scratch_start, self.scratch_bytes = next(words), next(words)
        self.sizes = {size: next(words) for size in graph.sizes}
        self.buffers = {buffer: word for slot, word in zip(self.slots, words) for buffer in slot.buffers}
        self.length = self.scratch_bytes + 1 + len(self.sizes) + len(self.slots)
        self.names: dict[Size, Index] = {size: renamed(size, f"size{i}").index for i, size in enumerate(self.sizes)}

    def spelled(self, index: Index) -> Index:
        return with_sizes(index, self.names)

    @staticmethod
    def read(word: int) -> str:
        return f"read_word(tensors + {word})"


def entry_functions(library: Library, table: Table, scratch: Index) -> tuple[list[Definition], Plan]:
    """`fit` and `find_shapes`, as `sizes.pxi` describes them."""
    graph, code = table.graph, Function(library, "fit", "int")
    for ctype, name in (("const int64_t*", "shapes"), ("Py_ssize_t*", "table"), ("int64_t*", "room")):
        code.parameter(ctype, name)
    refusals: list[tuple[list[int], str]] = []
    for test, inputs, cause in _checks(code, table, ceiling(scratch)):
        refusals.append((inputs, cause))
        with code.block(f"if {test}"):
            code.line(f"return {len(refusals)}")
    for size in graph.input_sizes:
        code.line(f"table[{table.sizes[size]}] = {table.names[size]}")

    ends = code.array("int64_t", "ends", len(table.slots) + 1)
    arena = code.let("int64_t", "arena", 0)
    for index, slot in enumerate(table.slots):
        start = code.let("int64_t", "start", 0)
        for other in slot.above:
            code.line(f"{start} = larger_size({start}, {ends}[{other}])")
        code.line(f"table[{table.buffers[slot.buffers[0]]}] = {start}")
        code.line(f"{ends}[{index}] = {variable(start) + table.spelled(slot.size)}")
        code.line(f"{arena} = larger_size({arena}, {ends}[{index}])")
    code.line(f"room[0] = table[{table.scratch_start}] = {arena}")
    code.line(f"room[1] = table[{table.scratch_bytes}] = {table.spelled(ceiling(scratch))}")
    for index, y in enumerate(graph.outputs.values(), 2):
        code.line(f"room[{index}] = {table.spelled(ceiling(y.type.nbytes))}")
    code.line("return 0")
    return [code.finished("fit"), _find_shapes(library, table)], Plan(table.length, refusals)


def _checks(code: Function, table: Table, scratch: Index) -> Iterator[tuple[str, list[int], str]]:
    """Reads the sizes. Yields each test for a fault, with the inputs to blame and its cause."""
    graph, places = table.graph, itertools.count()
    owners: dict[Size, tuple[int, int]] = {}
    for index, x in enumerate(graph.inputs):
        for (axis, extent), place in zip(enumerate(x.shape), places):
            if not (size := only_size(extent)):
                yield f"shapes[{place}] != {extent}", [index], f"axis {axis} must be {extent}"
            elif size in owners:
                first, its_axis = owners[size]
                cause = f"axis {axis} of '{x.name}' must equal axis {its_axis} of '{graph.inputs[first].name}'"
                yield f"shapes[{place}] != {table.names[size]}", [first, index], cause
            else:
                owners[size], name = (index, axis), code.let("int64_t", str(table.names[size]), f"shapes[{place}]")
                outside = f"axis {axis} must be in {size.least}..{size.most}"
                tests = (f"{name} < {size.least}", f"{name} > {size.most}")
                for test, layer in zip(tests, limiting_layers(graph, size)):
                    reason = f", as layer '{layer}' needs" if layer else "; --input-shape gives other ranges"
                    yield test, [index], outside + reason

    def blamed(*sizes: Size) -> list[int]:
        return sorted({owners[size][0] for size in sizes})

    amounts = [scratch, *(slot.size for slot in table.slots), *(ceiling(y.type.size) for y in graph.computed())]
    terms = (factors for amount in amounts for _, *factors in products(amount))
    for factors in dict.fromkeys(tuple(each) for each in terms if most(math.prod(each)) > _SAFE_PRODUCT):
        product = " * ".join(f"<double>({table.spelled(factor)})" for factor in factors)
        yield f"{product} > {_SAFE_PRODUCT}.0", blamed(*sizes_in(*factors)), "no memory could hold what it needs then"
    for condition in itertools.filterfalse(is_limit, graph.conditions):
        yield f"not {with_sizes(condition, table.names)}", blamed(*sizes_in(condition)), disagreement(graph, condition)


def _find_shapes(library: Library, table: Table) -> Definition:
    code, extents = Function(library, "find_shapes"), [x for y in table.graph.outputs.values() for x in y.shape]
    code.parameter("const Py_ssize_t*", "table")
    code.parameter("int64_t*", "shapes")
    for size in sizes_in(*extents):
        code.let("int64_t", str(table.names[size]), f"table[{table.sizes[size]}]")
    for index, extent in enumerate(extents):
        code.line(f"shapes[{index}] = {table.spelled(extent)}")
    code.line("return")
    return code.finished("find_shapes")
