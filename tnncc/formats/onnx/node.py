"""The table of ONNX ops, and what an entry of it gets to see of a node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from tnncc.errors import FormatError, ShapeError, UnsupportedError
from tnncc.formats.common.advice import UnsupportedFormError
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.common.unsupported import Refusal
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.sizes import require
from tnncc.ir.types import DTYPES, Array

_REQUIRED: Any = object()


class Subgraph(NamedTuple):
    """A branch, or a loop's body. Each call translates it anew, and returns its results."""

    source: onnx.GraphProto
    translate: Callable[..., list[Value]]
    refusals: list[Refusal]  # the translator's own list

    def __call__(self, *arguments: Value) -> list[Value]:
        return self.translate(*arguments)


@dataclass
class OnnxNode:
    """It notes which inputs and attributes are read. One that is not may change the result, so the node is refused."""

    b: ShapeBuilder
    source: onnx.NodeProto
    kind: str
    opset: int
    inputs: list[Value | None]
    attributes: dict[str, Any]
    exact: Mapping[Value, Array]  # the constants whose own type the IR lacks
    codes: Mapping[Value, int]  # the ONNX type of each value for which another type stands in
    read: set[int | str] = field(default_factory=set)  # inputs by index, and attributes by name

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise FormatError(f"input {index} is missing")
        return value

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(max(len(self.inputs), 1))]

    @property
    def input_names(self) -> list[str]:
        """For handing the node back to ONNX, where an empty name is an input that is left out."""
        return [f"input{index}" if x else "" for index, x in enumerate(self.inputs)]

    def leading(self, count: int) -> list[Value]:
        """Its first inputs, which must all be there."""
        return [self[index] for index in range(count)]

    def ranked(self, index: int, least: int, most: int | None = None) -> Value:
        """An input that must have at least so many axes, and at most so many."""
        x = self[index]
        if x.type.rank < least or (most is not None and x.type.rank > most):
            wanted = f"{least}" if most == least else f"at least {least}" if most is None else f"{least} to {most}"
            raise ShapeError(f"input {index} must have {wanted} axes, but is {x.type}")
        return x

    def optional(self, index: int) -> Value | None:
        self.read.add(index)
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Array | None:
        """An input that decides shapes or scales, and so must be known now. An empty one counts as left out."""
        value = self.optional(index)
        if value and not value.is_constant:
            raise self.b.not_fixed(value, f"input {index}")
        return self.exact.get(value, value.data) if value and value.type.size else None

    def type_code(self, index: int) -> int:
        """The ONNX type of an input."""
        x = self[index]
        return self.codes.get(x) or onnx.helper.np_dtype_to_tensor_dtype(DTYPES[x.type.dtype])

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        if name not in self.attributes and default is _REQUIRED:
            raise FormatError(f"attribute '{name}' is missing")
        self.read.add(name)
        return self.attributes.get(name, default)

    def choice(self, name: str, default: str, *others: str) -> str:
        value = self.attribute(name, default) or default
        if value not in (default, *others):
            raise UnsupportedError(f"{name} '{value}' is not supported")
        return value

    def ignore(self, *parts: int | str) -> None:
        """For inputs and attributes that rightly have no effect."""
        self.read.update(parts)

    def check_all_read(self) -> None:
        # Names that start with two underscores are reserved for the notes of tools.
        attributes = [name for name in self.attributes if name not in self.read and not name.startswith("__")]
        unread = [f"attribute '{name}'" for name in attributes]
        unread += [f"input {index}" for index, x in enumerate(self.inputs) if x and index not in self.read]
        if unread:
            problem = f"tnncc does not read {' and '.join(unread)}"
            raise UnsupportedFormError(problem, "export at an older opset, or remove it if it has no effect")

    def numbers(self, name: str, index: int, default: Any = _REQUIRED) -> Any:
        """A list that older opsets hold as an attribute, and newer ones as an input."""
        if (array := self.constant(index)) is not None:
            return array.ravel().tolist()
        return [] if self.optional(index) and default is _REQUIRED else self.attribute(name, default)

    def sizes(self, name: str, index: int, default: Any = _REQUIRED) -> Any:
        """As `numbers`, for a list in which some may be symbolic, or computed by the model."""
        value = self.optional(index)
        if value and not value.is_constant:
            return self.b.lengths(value, f"input {index}")
        return self.numbers(name, index, default)

    def size(self, name: str, index: int, default: Any = _REQUIRED) -> Any:
        """As `sizes`, for a single one."""
        values = self.sizes(name, index, default)
        if not isinstance(values, list):
            return values
        require(len(values) == 1, f"input {index} must be one number, not {len(values)}")
        return values[0]

    def number(self, name: str, index: int, default: Any = _REQUIRED) -> Any:
        """As `numbers`, for a single one."""
        self.constant(index)  # refuses one that is symbolic
        return self.size(name, index, default)

    def axis(self, default: int, rank: int | None = None) -> int:
        return ops.positive_axis(self.attribute("axis", default), self[0].type.rank if rank is None else rank)


Translation = Callable[[OnnxNode], Value | Sequence[Value]]


@dataclass(frozen=True)
class Entry:
    translate: Translation | None  # None if the op's function body in ONNX's schema serves
    exceptions: str  # what the op allows and we refuse; docs/ops.md shows it
    keeps_scales: bool  # it can take quantized values as they are, and not as plain bytes


OPS: dict[str, Entry] = {}


def translates(*kinds: str, exceptions: str = "", keeps_scales: bool = False) -> Callable[[Translation], Translation]:
    def register(translate: Translation) -> Translation:
        OPS.update(dict.fromkeys(kinds, Entry(translate, exceptions, keeps_scales)))
        return translate

    return register


def defined_by_function(*kinds: str) -> None:
    OPS.update(dict.fromkeys(kinds, Entry(None, "", False)))
