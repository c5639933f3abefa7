"""A kernel under construction, and the table that says which generator writes it. docs/kernels.md has the contract."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tnncc.codegen.emit.functions import INDEX, Function, Library
from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.errors import UnsupportedError
from tnncc.ir.index import Condition, Index, Size, least, renamed, variable
from tnncc.ir.op import Op
from tnncc.ir.sizes import sizes_in, with_sizes
from tnncc.ir.types import Array
from tnncc.targets.isa import Core

Generator = TypeVar("Generator", bound=Callable[..., None])
Tables = Callable[[Array], MemRef]  # stores a constant, and says where it is

_GENERATORS: dict[type, Callable[..., None]] = {}


class Kernel(Function):
    """A function whose parameters are tensors. It remembers what its caller must pass for them."""

    def __init__(self, library: Library, core: Core, stem: str, tables: Tables) -> None:
        super().__init__(library, stem)
        self.core = core
        self.arguments: list[tuple[str, MemRef]] = []  # each parameter's name, and its value as the caller knows it
        self.size_arguments: list[Size] = []  # for each of `sizes`, the caller's
        self.from_thread = ["begin", "end"]  # the fields of `Thread` that follow them
        self.may_be_zero: list[
            Index
        ] = []  # extents of its result, as the caller knows them. It is not called if one is
        self.turns: Index = 1
        self.takes_turn = False  # as a parameter, before those from the thread
        self._tables = tables
        self._own: dict[Size, Index] = {}

    def own_sizes(self, *values: object) -> dict[Size, Index]:
        """Take the symbolic sizes of these values as parameters. They are renamed, so that equal kernels match."""
        self.size_arguments = sizes_in(*values)
        self.takes_sizes([self._tightened(size, f"n{index}") for index, size in enumerate(self.size_arguments)])
        self._own = {size: own.index for size, own in zip(self.size_arguments, self.sizes)}
        return self._own

    def _tightened(self, size: Size, name: str) -> Size:
        """Within the kernel, a size may be known not to be 0."""
        if size.least or not size.most:
            return renamed(size, name)
        is_positive = any(with_sizes(extent, {size: 0}) == 0 for extent in self.may_be_zero)
        is_positive = is_positive or Condition(1, size.index).is_proved
        return replace(renamed(size, name), least=int(is_positive))

    def as_caller_knows(self, index: Index) -> Index:
        return with_sizes(index, {own: size.index for size, own in zip(self.size_arguments, self.sizes)})

    def takes(self, name: str, tensor: MemRef, writes: bool = False) -> MemRef:
        """Make `tensor` a parameter. Returns it as the kernel's body knows it."""
        self.arguments.append((name, tensor))
        pointer = self.pointer_parameter(name, replace(tensor.pointer, writable=writes))
        return MemRef(pointer, *with_sizes((tensor.shape, tensor.strides), self._own), tensor.name)

    def table(self, data: Array, name: str = "table") -> MemRef:
        """An attribute of the op, as a constant in memory."""
        name = f"{name}{len(self.arguments)}"
        return self.takes(name, self._tables(data))

    def repeats(self, turns: int) -> Index:
        """Have all items done so many times, each turn after the last is complete. Returns the turn's number.

        A kernel that also needs `scratch` must ask for that first.
        """
        self.turns = turns
        self.takes_turn = True
        self._last_parameters.insert(0, f"{INDEX} turn")
        return variable("turn")

    def scratch(self) -> tuple[Pointer, str]:
        """The bytes that the op asked for, which no other thread uses, and a test of whether they are as it left them.

        A thread gets its items in several calls. Only before the first is nothing known of its scratch.
        """
        resumed = self.from_its_thread("bint", "resumed")
        return Pointer(self.from_its_thread("uint8_t*", "scratch"), "u8", writable=True), resumed

    def from_its_thread(self, ctype: str, field: str) -> str:
        """Take a field of `Thread` as a parameter."""
        self.from_thread.insert(0, field)
        self._last_parameters.insert(0, f"{ctype} {field}")
        return field


def generates(*kinds: type) -> Callable[[Generator], Generator]:
    """Declare `generator(code, op, y, *operands)` for these ops, or for the ops with these schedules."""

    def register(generator: Generator) -> Generator:
        _GENERATORS.update(dict.fromkeys(kinds, generator))
        return generator

    return register


def build_kernel(library: Library, core: Core, tables: Tables, op: Op, y: MemRef, operands: Sequence[MemRef]) -> Kernel:
    schedule = getattr(op, "schedule", None)
    kinds = type(schedule or op).__mro__
    if not (generator := next((_GENERATORS[kind] for kind in kinds if kind in _GENERATORS), None)):
        raise UnsupportedError(f"there is no kernel for {op.mnemonic}")
    code = Kernel(library, core, generator.__name__ if schedule else op.mnemonic, tables)
    code.may_be_zero = [extent for extent in dict.fromkeys(y.shape) if least(extent) < 1]
    op = with_sizes(op, code.own_sizes(*((x.shape, x.strides) for x in (*operands, y)), op))
    taken = list(map(code.takes, _operand_names(generator, len(operands)), operands))
    y = code.takes("y", y, writes=True)
    code.summary = f"{taken[0].type} -> {y.type}"
    generator(code, op, y, *taken)
    return code


def _operand_names(generator: Callable[..., Any], count: int) -> list[str]:
    """The kernel's parameters are named after its generator's."""
    names: list[str] = []
    for parameter in list(inspect.signature(generator).parameters.values())[3:]:
        if parameter.kind == parameter.VAR_POSITIONAL:
            return names + [f"{parameter.name.removesuffix('s')}{i}" for i in range(count - len(names))]
        names.append(parameter.name)
    return names
