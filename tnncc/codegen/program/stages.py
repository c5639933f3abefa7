"""The stages of the forward pass: functions that run some steps in order, and share their items among threads.

A stage returns whether its thread must leave the pass. Each thread has the sizes that the data decides in its own
array, `found`, since in a loop one thread may be trips behind another.
"""

import contextlib
import re
from collections.abc import Sequence

from tnncc.codegen.emit.functions import INDEX, Definition, Function, Library
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.codegen.program.size_table import SizeTable
from tnncc.codegen.program.steps import Decision, Step, Work
from tnncc.ir.bodies import checks_after
from tnncc.ir.control import Assert, If, Loop
from tnncc.ir.fitting import failed_check, too_long
from tnncc.ir.graph import Value
from tnncc.ir.index import Size
from tnncc.ir.sizes import with_sizes

_STEPS_PER_STAGE = 64  # a C compiler's time grows faster than the length of a function


def forward_function(library: Library, table: SizeTable, steps: Sequence[Step], release: str) -> Definition:
    """`release` is a statement that ends the pass, or is empty."""
    code = Function(library, "forward")
    code.parameter("Thread*", "thread")
    found = code.array(INDEX, "found", max(len(table.found), 1))
    if table.found:
        code.line(f"memset({found}, 0, sizeof({found}))")
    code.let("bint", "leaves", False)
    for stage in _stages(library, table, steps, None):
        code.line(f"leaves = leaves or {code.call(stage, 'thread', found)}")
    if release:
        code.line(release)
    return code.finished("forward")


def _stages(library: Library, table: SizeTable, steps: Sequence[Step], owner: Value | None) -> list[Function]:
    stages = []
    for first in range(0, max(len(steps), 1), _STEPS_PER_STAGE):
        stage = _Stage(library, table)
        if not first:
            stage.check(owner)
        for step in steps[first : first + _STEPS_PER_STAGE]:
            stage.run(step)
        stage.code.line("return False")
        stages.append(stage.code)
    return stages


def _plain(name: str) -> str:
    """A name is data: only these characters of it reach the source, in a comment or after a prefix of ours."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-40:]


class _Stage:
    def __init__(self, library: Library, table: SizeTable) -> None:
        self.code = code = Function(library, "stage", "bint")
        self.table = table
        self._checks = checks_after(table.graph)
        self._status = f"table + {table.status}"
        self._buffers: dict[tuple[str, Pointer], Pointer] = {}
        self._names: set[str] = set()
        code.parameter("Thread*", "thread")
        code.parameter(f"{INDEX}*", "found")
        for ctype, name in (("char*", "weights"), ("char*", "arena"), ("char**", "table")):
            code.let(ctype, name, f"thread.{name}")
        for size, word in table.sizes.items():
            code.let(
                INDEX,
                str(table.names[size]),
                f"found[{table.found[size]}]" if size in table.found else table.read(word),
            )
        if len(table.sizes) > len(table.found):  # every thread must have the same, to agree on the number of items
            self._leave_if("is_late(thread)")

    def run(self, step: Step) -> None:
        self.code.line(f"# Layer {', '.join(map(_plain, step.node.layer_names[:6]))}")
        if isinstance(step, Work):
            for kernel in step.kernels:
                self._share(kernel, step.node)
            self.code.line(f"finish_step(thread, {step.number})")
        elif isinstance(step.node.op, Loop):
            with self.code.block("while True"):
                with self.code.block(f"if not {self._truth(step)}"):
                    self.code.line("break")
                self._enter(step)
        elif isinstance(step.node.op, If):
            with self.code.block(f"if {self._truth(step)}"):
                self._enter(step)
            if step.otherwise:
                with self.code.block("else"):
                    self._enter(step.otherwise)
        elif isinstance(step.node.op, Assert):
            self._fail_unless(self._truth(step), [], step.node.op.cause)
        else:
            self._measure(step, step.node.op.found)

    def check(self, after: Value | None) -> None:
        for condition, layer in self._checks.get(after, {}).items():
            cause = failed_check(self.table.graph, condition, layer)
            self._fail_unless(with_sizes(condition, self.table.names), self.table.inputs_with(condition), cause)

    def _share(self, kernel: Kernel, node: Value) -> None:
        code = self.code
        sizes = [self.table.in_source(size.index) for size in kernel.size_arguments]
        named: list[object] = [self._buffer(x.name or f"{node.name}_{role}", x.pointer) for role, x in kernel.arguments]
        items, turns = (self.table.in_source(kernel.as_caller_knows(each)) for each in (kernel.items, kernel.turns))
        has_result = " and ".join(f"{self.table.in_source(extent)} > 0" for extent in kernel.may_be_zero)
        with (
            code.block(f"if {has_result}") if has_result else contextlib.nullcontext(),
            code.loop("turn", turns) as turn,
        ):
            if kernel.takes_turn:
                code.line("barrier(thread)")
                named.append(str(turn))
            with code.block(f"while claim(thread, {items})"):
                code.line(code.call(kernel, *sizes, *named, *(f"thread.{field}" for field in kernel.from_thread)))

    def _leave_if(self, test: str) -> None:
        with self.code.block(f"if {test}"):
            self.code.line("return True")

    def _fail_unless(self, test: object, inputs: list[int], cause: str) -> None:
        with self.code.block(f"if not {test}"):
            self.code.line(f"return fail(thread, {self._status}, {self.table.refusal(inputs, cause)})")

    def _agreed(self, name: str, value: str) -> str:
        """The leader's `value`, in a variable."""
        self.code.let(INDEX, name, f"agree(thread, ({value}) if thread.leads else 0)")
        self._leave_if(f"{name} < 0")
        return name

    def _truth(self, step: Decision) -> str:
        return self._agreed("truth", f"{step.operand[0]} != 0")

    def _enter(self, block: Decision) -> None:
        for stage in _stages(self.code.library, self.table, block.body, block.node):
            self._leave_if(self.code.call(stage, "thread", "found"))

    def _measure(self, step: Decision, size: Size) -> None:
        assert size.bound is not None
        table, bound = self.table, self.table.in_source(size.bound)
        value = f"max(0, min({step.operand[0]}, {bound}))"
        if size.grows:
            capacity, refusal = f"table + {table.capacities[size.capacity]}", table.refusal([], too_long(step.node))
            value = f"within_capacity({step.operand[0]}, {bound}, {capacity}, {self._status}, {refusal})"
        name = self._agreed(str(table.names[size]), value)
        self.code.line(f"found[{table.found[size]}] = {name}")
        with self.code.block("if thread.leads"):
            self.code.line(f"write_word(table + {table.sizes[size]}, {name})")
        self.check(step.node)

    def _buffer(self, name: str, address: Pointer) -> Pointer:
        """A variable that is named after the value at `address`."""
        if (name, address) not in self._buffers:
            plain = f"t_{_plain(name)}"
            plain = f"{plain}__{len(self._names)}" if plain in self._names else plain
            self._names.add(plain)
            self._buffers[name, address] = self.code.pointer(plain, address)
        return self._buffers[name, address]
