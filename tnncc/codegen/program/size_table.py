"""What a module does on entry: it checks the inputs' shapes, and works out where each buffer lies.

The answers go in the table of words that `kernels.h` describes. Each stage of the forward pass reads its share. With
fixed shapes the answers are constants, and need no words.
"""

import itertools
import math
from collections.abc import Iterator

from tnncc.codegen.emit.functions import Definition, Function, Library
from tnncc.generated import Refusal
from tnncc.ir.fitting import disagreement, limiting_layers
from tnncc.ir.graph import Graph
from tnncc.ir.index import Index, Size, ceiling, most, products, renamed, variable
from tnncc.ir.memory import arena_bytes, external_buffers, output_bytes, slots
from tnncc.ir.sizes import is_limit, only_size, sizes_in, with_sizes

_SAFE_PRODUCT = 1 << 48  # sums of these cannot overflow


class SizeTable:
    """Says which word holds each size, and each buffer's offset in the arena."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.slots = slots(graph) if graph.sizes else []  # the groups of buffers that are placed on entry
        self.fixed_bytes = 0 if graph.sizes else arena_bytes(graph)  # for those that `plan-memory` placed for good
        self.slot_sizes = {size: i for i, size in enumerate(dict.fromkeys(slot.size for slot in self.slots))}
        words = itertools.count(len(external_buffers(graph)))
        self.status = next(words)
        self.capacities = {size.capacity: next(words) for size in graph.sizes if size.grows}
        self.sizes = {size: next(words) for size in graph.sizes}
        self.found = {node.op.found: place for place, node in enumerate(graph.measures)}  # in each thread's own array
        self.refusals: list[Refusal] = []
        self.buffers = {buffer: word for slot, word in zip(self.slots, words) for buffer in slot.buffers}
        self.length = next(words)
        # A size's own name comes from the model, so it must not reach the source.
        every_size = [*self.sizes, *self.capacities]
        self.names: dict[Size, Index] = {size: renamed(size, f"size{i}").index for i, size in enumerate(every_size)}

    def refusal(self, inputs: list[int], cause: str) -> int:
        """The number by which the code reports a fault."""
        self.refusals.append(Refusal(inputs, cause))
        return len(self.refusals)

    def inputs_with(self, *values: object) -> list[int]:
        """For each of the inputs' sizes in `values`, the first input that has it."""
        owners = {
            size: index for index, x in reversed(list(enumerate(self.graph.inputs))) for size in sizes_in(x.shape)
        }
        return sorted({owners[size] for size in sizes_in(*values) if size in owners})

    def in_source(self, index: Index) -> Index:
        """`index`, with each size under the name of its variable."""
        return with_sizes(index, self.names)

    def offset(self, buffer: str) -> Index:
        return variable(self.read(self.buffers[buffer])) if buffer in self.buffers else self.graph.addresses[buffer]

    @staticmethod
    def read(word: int) -> str:
        return f"read_word(table + {word})"


def fit_function(library: Library, table: SizeTable, scratch: Index) -> Definition:
    """`Fit`, as `kernels.h` describes it."""
    graph, code = table.graph, Function(library, "fit", "int")
    code.parameter("const int64_t*", "shapes")
    code.parameter("Py_ssize_t*", "table")
    code.parameter("int64_t*", "sizes")
    for size, word in table.capacities.items():
        code.let("int64_t", str(table.names[size]), f"larger_size(table[{word}], {size.least})")
    for test, inputs, cause in _checks(code, table, ceiling(scratch)):
        with code.block(f"if {test}"):
            code.line(f"return {table.refusal(inputs, cause)}")
    for size, word in (table.capacities | {size: table.sizes[size] for size in graph.input_sizes}).items():
        code.line(f"table[{word}] = {table.names[size]}")
    arena = _place_buffers(code, table)
    amounts = [ceiling(scratch), *(x.type.nbytes for x in graph.inputs), *output_bytes(graph)]
    for index, size_in_bytes in enumerate([arena, *map(table.in_source, amounts)]):
        code.line(f"sizes[{index}] = {size_in_bytes}")
    code.line("return 0")
    return code.finished("fit")


def _place_buffers(code: Function, table: SizeTable) -> Index:
    """Returns the size of the arena. A large graph has thousands of slots, so their order is data, and not code."""
    if not table.slots:
        return table.fixed_bytes
    amounts = code.array("int64_t", "amounts", len(table.slot_sizes))
    for size, index in table.slot_sizes.items():
        code.line(f"{amounts}[{index}] = {table.in_source(size)}")
    ends, starts = code.array("int64_t", "ends", len(table.slots)), f"table + {min(table.buffers.values())}"
    return variable(
        code.let("int64_t", "arena", f"place_slots(SLOTS, {len(table.slots)}, {amounts}, {ends}, {starts})")
    )


def slots_constant(table: SizeTable) -> str:
    """Defines `SLOTS`, in the form that `place_slots` reads."""
    rows = [[table.slot_sizes[slot.size], len(slot.above), *slot.above] for slot in table.slots]
    lines = [f"        {', '.join(map(str, row))}," for row in rows]
    definition = ["    static const int32_t SLOTS[] = {", *lines, "    };"]
    return "\n".join(["cdef extern from * nogil:", '    """', *definition, '    """', "    const int32_t* SLOTS"])


def _checks(code: Function, table: SizeTable, scratch: Index) -> Iterator[tuple[str, list[int], str]]:
    """Reads the sizes. Yields each test for a fault, with the inputs to blame and its cause."""
    graph, places = table.graph, itertools.count(len(table.graph.inputs))  # the extents follow the ranks
    for index, x in enumerate(graph.inputs):
        yield f"shapes[{index}] != {x.type.rank}", [index], ""
    owners: dict[Size, tuple[int, int]] = {}
    for index, x in enumerate(graph.inputs):
        for (axis, extent), place in zip(enumerate(x.shape), places):
            if not (size := only_size(extent)):
                yield f"shapes[{place}] != {extent}", [index], f"axis {axis} must be {extent}" if graph.sizes else ""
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

    amounts = [scratch, *table.slot_sizes, *map(ceiling, dict.fromkeys(y.type.size for y in graph))]
    terms = (factors for amount in amounts for _, *factors in products(amount))
    for factors in dict.fromkeys(tuple(each) for each in terms if most(math.prod(each)) > _SAFE_PRODUCT):
        product = " * ".join(f"<double>({table.in_source(factor)})" for factor in factors)
        yield f"{product} > {_SAFE_PRODUCT}.0", table.inputs_with(*factors), "no memory could hold what it needs then"
    for condition in itertools.filterfalse(is_limit, graph.conditions):
        yield f"not {with_sizes(condition, table.names)}", table.inputs_with(condition), disagreement(graph, condition)


def find_shapes_function(library: Library, table: SizeTable) -> Definition:
    """`FindShapes`, as `kernels.h` describes it."""
    code, extents = Function(library, "find_shapes"), [x for y in table.graph.outputs.values() for x in y.shape]
    code.parameter("const Py_ssize_t*", "table")
    code.parameter("int64_t*", "shapes")
    for size in sizes_in(*extents):
        code.let("int64_t", str(table.names[size]), f"table[{table.sizes[size]}]")
    for index, extent in enumerate(extents):
        code.line(f"shapes[{index}] = {table.in_source(extent)}")
    code.line("return")
    return code.finished("find_shapes")
