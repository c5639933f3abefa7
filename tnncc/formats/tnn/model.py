"""The binary half of a TNN model. Records have no lengths, so each type's body must be known to find the next."""

import math
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tnncc import limits
from tnncc.errors import FormatError, UnsupportedError, located
from tnncc.formats.tnn.proto import MAGIC_V1, MAGIC_V2, plain_kind
from tnncc.ir.types import Array

SCALE_SUFFIX = "_scale_data_"

_MOST_RECORDS = 10_000  # TNN's own limit
_DTYPES: dict[int, Any] = {0: "<f4", 1: "<f2", 2: "i1", 3: "<i4", 5: "<i8", 6: "<u4"}
_BFLOAT16 = 4

# A record's body, where "name" repeats the layer's name, "?x" is a flag and then x if it is set, "!x" is the same
# with a flag of one byte, "flag" says whether the later "+x" is there, and "scales" follows only int8 data.
_FLAG_BYTES = {"?": 4, "!": 1}
_CONVOLUTION = ("name", "flag", "weights", "+bias", "scales")
_BODIES: dict[str, tuple[int, tuple[str, ...]]] = {
    "Convolution": (1, _CONVOLUTION),
    "Deconvolution": (22, _CONVOLUTION),
    "Convolution1D": (203, _CONVOLUTION),
    "Convolution3D": (201, _CONVOLUTION),
    "InnerProduct": (19, ("name", "weights", "bias", "scales")),
    "BlobScale": (600, ("scales", "bias")),
    "BatchNormCxx": (2, ("weights", "bias")),
    "InstBatchNormCxx": (43, ("weights", "bias")),
    "Scale": (16, ("name", "flag", "weights", "+bias")),
    "PReLU": (35, ("name", "weights")),
    "MatMul": (105, ("weights", "scales")),
    "Gather": (104, ("?weights", "?indices", "scales")),
    "Scatter": (336, ("!indices", "!updates")),
    "ScatterND": (305, ("!indices", "!updates")),
    "DetectionPostProcess": (197, ("name", "weights")),
    "HDRGuide": (302, ("colours", "bias", "shifts", "slopes", "weights", "offset")),  # known, so that it can be passed
    **{
        kind: (code, ("weights",))
        for kind, code in [
            *[("Add", 38), ("Sub", 108), ("Mul", 42), ("Div", 175), ("Maximum", 137), ("Minimum", 140)],
            *[("SquaredDifference", 198), ("And", 332), ("Greater", 333), ("Less", 334)],
            *[("BiasAdd", 54), ("Const", 100), ("ConstantOfShape", 308)],
        ]
    },
}


@dataclass
class LayerResource:
    """Buffers by role: weights, bias, indices, updates, scale and zero. One that was stored without a shape is flat."""

    type: str
    buffers: dict[str, Array] = field(default_factory=dict)
    shapeless: set[str] = field(default_factory=set)


@dataclass
class Weights:
    records: dict[str, LayerResource] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = memoryview(data), 0

    def take(self, size: int) -> memoryview:
        if size < 0:
            raise FormatError(f"the file is damaged: byte {self.position - 4} gives a length of {size}")
        if size > len(self.data) - self.position:
            raise FormatError(f"the file is cut short: {size:,} bytes should follow byte {self.position:,}")
        self.position += size
        return self.data[self.position - size : self.position]

    def integer(self) -> int:
        return int.from_bytes(self.take(4), "little", signed=True)

    def string(self) -> str:
        return bytes(self.take(self.integer())).decode("utf-8", "surrogateescape")

    def buffer(self) -> tuple[Array, bool]:
        """An array, and whether the file gives its shape."""
        magic, code, size = self.integer() & 0xFFFFFFFF, self.integer(), self.integer()
        if size == 0:
            return np.zeros(0, np.float32), False
        rank = self.integer() if magic == MAGIC_V2 else 0
        limits.check("a buffer's rank", rank, limits.RANK)
        shape = [self.integer() for _ in range(rank)]
        dtype = np.dtype("<u2" if code == _BFLOAT16 else _DTYPES.get(code, "V1"))
        if dtype.kind == "V" or size % dtype.itemsize:
            raise FormatError(f"the file is damaged: a buffer has {size} bytes of data type {code}")
        array = np.frombuffer(self.take(size), dtype).copy()
        array = (array.astype(np.uint32) << 16).view(np.float32) if code == _BFLOAT16 else array
        fits = rank > 0 and min(shape) > 0 and math.prod(shape) == array.size
        return (array.reshape(shape), True) if fits else (array, False)


def parse_model(data: bytes) -> Weights:
    if data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b'"'):
        raise FormatError("this is a .tnnproto, not the .tnnmodel with the weights")
    cursor, weights = _Cursor(data), Weights()
    count = cursor.integer()
    count = (cursor.integer() if count & 0xFFFFFFFF in (MAGIC_V1, MAGIC_V2) else count) & 0x1FFFFFFF
    if count > 3 * limits.LAYERS:
        raise FormatError("this is not a .tnnmodel: it does not start with TNN's magic number")
    for index in range(count):
        with located(f"record {index + 1} of {count}"):
            code, first = cursor.integer(), cursor.string()
            by_code = [kind for kind, (known, _) in _BODIES.items() if known == code]
            # In the oldest files the first string is the layer's name, and only the code gives the type.
            type, name = (
                (first, cursor.string()) if plain_kind(first) in _BODIES or not by_code else (by_code[0], first)
            )
        with located(f"layer '{name[:200]}'"):
            weights.records[name] = _parse_record(cursor, type)
    if len(data) - cursor.position >= 4:
        with located("the table of constants"):
            cursor.integer()
            for _ in range(cursor.integer()):
                name, (array, shaped) = cursor.string(), cursor.buffer()
                weights.constants[name] = array if shaped or array.size != 1 else array.reshape(())
    return weights


def _parse_record(cursor: _Cursor, type: str) -> LayerResource:
    if plain_kind(type) not in _BODIES:
        raise UnsupportedError(f"its weights are of type {type[:40]!r}, which is damaged or not supported")
    record, flag = LayerResource(type), True

    def read(role: str) -> None:
        record.buffers[role], shaped = cursor.buffer()
        record.shapeless |= set() if shaped else {role}

    for part in _BODIES[plain_kind(type)][1]:
        if part == "name":
            cursor.string()
        elif part == "flag":
            flag = bool(cursor.integer())
        elif part[0] in _FLAG_BYTES:
            if any(cursor.take(_FLAG_BYTES[part[0]])):
                read(part[1:])
        elif part != "scales":
            if flag or part[0] != "+":
                read(part.lstrip("+"))
        elif type == "BlobScale" or record.buffers.get("weights", np.zeros(0)).dtype == np.int8:
            read("scale")
            if record.buffers["scale"].dtype == np.int8:  # newer files put the zero points first
                record.buffers["zero"] = record.buffers["scale"]
                read("scale")
    return record


def print_model(weights: Weights) -> bytearray:
    if len(weights.records) >= _MOST_RECORDS:
        raise UnsupportedError(f"TNN reads fewer than {_MOST_RECORDS:,} records, and this has {len(weights.records):,}")
    out = bytearray(struct.pack("<Ii", MAGIC_V2, len(weights.records)))

    def string(text: str) -> None:
        data = text.encode("utf-8", "surrogateescape")
        out.extend(struct.pack("<i", len(data)) + data)

    def buffer(array: Array) -> None:
        code = next(code for code, dtype in _DTYPES.items() if array.dtype == dtype)
        out.extend(struct.pack(f"<Iiii{array.ndim}i", MAGIC_V2, code, array.nbytes, array.ndim, *array.shape))
        out.extend(array.tobytes())

    for name, record in weights.records.items():
        code, body = _BODIES[plain_kind(record.type)]
        out.extend(struct.pack("<i", code))
        string(record.type)
        string(name)
        for part in body:
            if part == "name":
                string(name)
            elif part == "flag":
                out.extend(struct.pack("<i", "bias" in record.buffers))
            elif part[0] in _FLAG_BYTES:
                out.extend((part[1:] in record.buffers).to_bytes(_FLAG_BYTES[part[0]], "little"))
            for role in ("zero", "scale") if part == "scales" else (part.lstrip("?!+"),):
                if role in record.buffers:
                    buffer(record.buffers[role])
    if weights.constants:
        out.extend(struct.pack("<Ii", MAGIC_V2, len(weights.constants)))
        for name, array in weights.constants.items():
            string(name)
            buffer(array)
    return out
