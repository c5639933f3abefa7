"""A TNN model while it is being written, and the table that says how each op joins it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import Op
from tnncc.ir.sizes import typical
from tnncc.ir.types import DTYPES, Array, DType, Quant, Shape

# What holds each of our types in TNN, which has no unsigned bytes and computes nothing in 16 or 64 bits.
STORED: dict[DType, DType] = {
    "f32": "f32",
    "f16": "f32",
    "u8": "f32",
    "i32": "i32",
    "i64": "i32",
    "i8": "i8",
    "bool": "i8",
}


@dataclass(eq=False)
class Blob:
    """TNN converts between int8 and float by itself, so a value and its rounded form share one blob."""

    stem: str
    shape: Shape
    is_int8: bool = False  # made by a quantized layer
    qparams: Quant | None = None
    data: Array | None = None  # for the table of constants


@dataclass(eq=False)
class Line:
    type: str
    stem: str
    inputs: list[Blob]
    outputs: list[Blob]
    params: Sequence[float] = ()
    buffers: dict[str, Array] = field(default_factory=dict)

    @property
    def output(self) -> Blob:
        """Of several, the last."""
        return self.outputs[-1]

    @property
    def is_quantized(self) -> bool:
        return self.type.startswith("Quantized")


def layer_of(node: Value) -> str:
    return node.layers[0] if node.layers else node.name


def stored(x: Value) -> Array:
    """A constant's data as TNN holds it. It has no scalars."""
    data = np.clip(x.data, -(2**31), 2**31 - 1) if x.type.dtype == "i64" else x.data
    return np.atleast_1d(data).astype(DTYPES[STORED[x.type.dtype]], copy=False)


def key_of(table: dict[Any, Any], value: object) -> Any:
    """Reads one of the reader's tables backward."""
    return next(key for key, known in table.items() if known == value)


def counted(values: Sequence[int]) -> list[int]:
    return [len(values), *values]


def copy_of(blob: Blob) -> Line:
    """TNN has no identity layer."""
    shape, copy = (0, *blob.shape[1:]), Blob(f"{blob.stem}.copy", blob.shape)
    return Line("Reshape", f"{blob.stem}.copy", [blob], [copy], reshape_params(shape))


def reshape_params(shape: Shape) -> list[int]:
    return [0, len(shape), *counted(shape), 0]


class Draft:
    """Lines may be added on the chance that they are needed: those that lead to no output are dropped."""

    def __init__(self, graph: Graph, symbolic: Mapping[str, Value]) -> None:
        self._symbolic = symbolic  # by name, the values of symbolic size as they were before the typical one was put in
        qparams_of = [node.type.quant for node in graph.computed() if node.type.is_quantized]
        self.has_channel_scales = any(qparams and not qparams.per_tensor for qparams in qparams_of)
        self.lines: list[Line] = []
        self.blobs: dict[Value, Blob] = {}
        self._transposed: dict[Value, Blob] = {}

    def __getitem__(self, x: Value) -> Blob:
        if x not in self.blobs:
            self.blobs[x] = Blob(x.name, x.shape or (1,), data=stored(x) if x.is_constant else None)
        return self.blobs[x]

    def symbolic_shape(self, x: Value) -> Shape:
        counterpart = self._symbolic.get(x.name)
        return counterpart.shape if counterpart and typical(counterpart.shape) == x.shape else x.shape

    def transposed(self, x: Value) -> Blob:
        """A constant matrix with its axes swapped, stored once however many layers read it."""
        if x not in self._transposed:
            self._transposed[x] = Blob(x.name, x.shape[::-1], data=stored(x).T)
        return self._transposed[x]

    def add(self, line: Line) -> Blob:
        self.lines.append(line)
        return line.output

    def layer(
        self, node: Value, type: str, *params: float, inputs: Sequence[Value | Blob] | None = None, **buffers: Array
    ) -> Blob:
        """A layer that computes `node`, by default from its first operand."""
        blobs = [x if isinstance(x, Blob) else self[x] for x in inputs or node.operands[:1]]
        line = Line(type, layer_of(node), blobs, [Blob(node.name, node.shape or (1,))], params, buffers)
        if line.is_quantized:
            line.output.is_int8, line.output.qparams = True, node.type.quant
        return self.add(line)


Writing = Callable[[Draft, Any], Blob]
WRITERS: dict[type[Op], Writing] = {}


def writes(*kinds: type[Op]) -> Callable[[Writing], Writing]:
    def register(write: Writing) -> Writing:
        WRITERS.update(dict.fromkeys(kinds, write))
        return write

    return register


def require_types(node: Value, *dtypes: DType) -> None:
    for x in node.operands:
        if x.type.dtype not in dtypes:
            raise UnsupportedError(f"on {x.type.dtype}")
