"""The stages of the forward pass: functions that call some kernels in order, and share their items among threads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tnncc.codegen.emit.functions import INDEX, Function, Library
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.codegen.program.size_table import SizeTable
from tnncc.ir.graph import Value
from tnncc.ir.index import Size
from tnncc.ir.op import Measure


@dataclass
class Step:
    """Kernels that the threads run with no barrier between them."""

    node: Value
    kernels: list[Kernel]
    count: Pointer | None = None  # for a `measure`, the number that sets its size


def stage(library: Library, table: SizeTable, steps: Sequence[Step], first: int) -> Function:
    """`first` is the number of its first step."""
    writer = _Stage(library, table)
    if table.sizes:
        found_here = {step.node.op.found for step in steps if isinstance(step.node.op, Measure)}
        writer.read_sizes([size for size in table.sizes if size not in found_here])
    for index, step in enumerate(steps, first):
        writer.run(step, index)
    return writer.code


def _plain(name: str) -> str:
    """A name is data: only these characters of it reach the source, in a comment or after a prefix of ours."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-40:]


class _Stage:
    def __init__(self, library: Library, table: SizeTable) -> None:
        self.code = Function(library, "stage")
        self.table = table
        self.code.parameter("Thread*", "thread")
        for ctype, name in (("char*", "weights"), ("char*", "arena"), ("char**", "table")):
            self.code.let(ctype, name, f"thread.{name}")
        self._buffers: dict[tuple[str, Pointer], Pointer] = {}
        self._names: set[str] = set()

    def run(self, step: Step, index: int) -> None:
        code, node = self.code, step.node
        code.line(f"# Layer {', '.join(map(_plain, node.layer_names[:6]))}")
        for kernel in step.kernels:
            sizes = [self.table.in_source(size.index) for size in kernel.size_arguments]
            named: list[object] = [
                self._buffer(x.name or f"{node.name}_{role}", x.pointer) for role, x in kernel.arguments
            ]
            items, turns = (self.table.in_source(kernel.as_caller_knows(each)) for each in (kernel.items, kernel.turns))
            with code.loop("turn", turns) as turn:
                if kernel.takes_turn:
                    code.line("barrier(thread)")
                    named.append(str(turn))
                with code.block(f"while claim(thread, {items})"):
                    code.line(code.call(kernel, *sizes, *named, *(f"thread.{field}" for field in kernel.from_thread)))
        if step.count:
            self._set(node.op.found, step.count)
        code.line(f"finish_step(thread, {index})")
        if step.count:
            self.read_sizes([node.op.found])

    def read_sizes(self, sizes: Sequence[Size]) -> None:
        """Every thread must have the same, or they would not agree on how many items there are."""
        for size in sizes:
            self.code.let(INDEX, str(self.table.names[size]), self.table.read(self.table.sizes[size]))
        with self.code.block("if is_late(thread)"):
            self.code.line("return")

    def _set(self, size: Size, count: Pointer) -> None:
        assert size.bound is not None
        clamped = f"max(0, min({count[0]}, {self.table.in_source(size.bound)}))"
        with self.code.block("while claim(thread, 1)"):
            self.code.line(f"write_word(table + {self.table.sizes[size]}, {clamped})")

    def _buffer(self, name: str, address: Pointer) -> Pointer:
        """A variable that is named after the value at `address`."""
        if (name, address) not in self._buffers:
            plain = f"t_{_plain(name)}"
            plain = f"{plain}__{len(self._names)}" if plain in self._names else plain
            self._names.add(plain)
            self._buffers[name, address] = self.code.pointer(plain, address)
        return self._buffers[name, address]
