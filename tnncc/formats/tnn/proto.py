"""The text half of a TNN model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tnncc import limits
from tnncc.errors import FormatError, UnsupportedError, located
from tnncc.ir.types import DType, Shape

MAGIC_V1, MAGIC_V2 = 0xFABC0002, 0xFABC0004
DTYPE_CODES: dict[int, DType] = {0: "f32", 1: "f16", 2: "i8", 3: "i32"}

LONGEST_FIELD = 4095  # TNN silently cuts a longer one
_ALIASES = {
    "BatchNormalization": "BatchNormCxx",
    "Pooling_split_CC": "Pooling",
    "Reduce_Sum": "ReduceSum",
    "Relu": "ReLU",
    "Relu6": "ReLU6",
    "Repeat": "Tile",
    "ReshapeTensorflow": "Reshape",
    "SoftmaxCaffe": "Softmax",
}


def plain_kind(type_name: str) -> str:
    """A type's name without its prefixes, suffixes and aliases."""
    name = type_name.removeprefix("DynamicRange").removeprefix("Quantized").removesuffix("_nhwc")
    return "BiasAdd" if type_name == "QuantizedSum" else _ALIASES.get(name, name)


@dataclass
class Layer:
    type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: list[str] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return plain_kind(self.type)

    @property
    def is_quantized(self) -> bool:
        return self.type.startswith("Quantized")

    @property
    def label(self) -> str:
        return f"layer '{self.name}' ({self.type})"


@dataclass
class Proto:
    inputs: dict[str, tuple[Shape, DType]]
    outputs: list[str]
    layers: list[Layer]


def needed_layers(layers: Sequence[Layer], outputs: Sequence[str]) -> list[Layer]:
    wanted, needed = set(outputs), []
    for layer in reversed(layers):
        if not wanted.isdisjoint(layer.outputs):
            wanted.update(layer.inputs)
            needed.append(layer)
    return needed[::-1]


class Params:
    """A layer's parameters, read in order. One with no default is required."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens, self.index = tokens, 0

    @property
    def remaining(self) -> int:
        return max(len(self.tokens) - self.index, 0)

    def skip(self, count: int) -> None:
        """Pass over parameters that rightly have no effect."""
        self.index += count

    def word(self) -> str:
        self.index += 1
        if self.index > len(self.tokens):
            raise FormatError(f"parameter {self.index} is missing")
        return self.tokens[self.index - 1]

    def real(self, default: float | None = None) -> float:
        if default is not None and not self.remaining:
            self.index += 1
            return default
        word = self.word()
        try:
            return float(word)
        except ValueError:
            raise FormatError(f"parameter {self.index} is {word[:40]!r}, not a number") from None

    def integer(self, default: int | None = None) -> int:
        """As in TNN, a fraction is cut off."""
        value = self.real(default)
        if value != value:
            raise FormatError(f"parameter {self.index} is not a number")
        return int(max(-(2**31), min(value, 2**31 - 1)))

    def integers(self, *defaults: int | None) -> list[int]:
        return [self.integer(default) for default in defaults]

    def counted(self) -> list[int]:
        """A count, then that many integers."""
        return [self.integer() for _ in range(self.integer(0))]

    def counted_reals(self) -> list[float]:
        return [self.real() for _ in range(self.integer(0))]

    def rest(self) -> list[int]:
        return [self.integer() for _ in range(self.remaining)]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\x00-\x20]+", text)


def parse_proto(text: str) -> Proto:
    fields = text.replace('"', "").replace("\n", "").split(",")
    header = _words(fields[0])
    if len(header) < 4 or header[3] not in (str(MAGIC_V1), str(MAGIC_V2)):
        raise FormatError("this is not a .tnnproto: its first line lacks TNN's magic number")
    if len(fields) < 6:
        raise FormatError("the file is cut short: it ends within its first five fields")
    limits.check("the number of layers", len(fields) - 6, limits.LAYERS)
    inputs = dict(
        _parse_input(_words(part), header[3] == str(MAGIC_V2)) for part in fields[1].split(":") if _words(part)
    )
    layers = []
    for index, words in enumerate(filter(None, map(_words, fields[5:])), 1):
        with located(f"layer {index} ({' '.join(words[:2])[:80]})"):
            layers.append(_parse_layer(words))
    if _words(fields[-1]) and '"' in text and not text.rstrip("\0\x1a \t\n").endswith('"'):
        raise FormatError(f"the file is cut short, within {layers[-1].label}")
    if not inputs or not _words(fields[3]):
        raise FormatError("it names no inputs or no outputs")
    return Proto(inputs, list(dict.fromkeys(_words(fields[3]))), layers)


def _parse_input(words: list[str], has_rank: bool) -> tuple[str, tuple[Shape, DType]]:
    with located(f"input '{words[0]}'"):
        numbers = Params(words[1:])
        shape = numbers.counted() if has_rank else numbers.rest()
        code = numbers.integer(0)
        if code not in DTYPE_CODES:
            raise UnsupportedError(f"data type {code} is not supported")
        return words[0], (tuple(shape), DTYPE_CODES[code])


def _parse_layer(words: list[str]) -> Layer:
    inputs, outputs = Params(words[2:]).integers(None, None)
    first_param = 4 + inputs + outputs
    if inputs < 0 or outputs < 1 or first_param > len(words):
        raise FormatError(f"it does not list the {inputs} inputs and {outputs} outputs that it announces")
    return Layer(words[0], words[1], words[4 : 4 + inputs], words[4 + inputs : first_param], words[first_param:])


def print_proto(proto: Proto) -> str:
    def fields() -> Iterator[tuple[str, str]]:
        codes = {dtype: code for code, dtype in DTYPE_CODES.items()}
        inputs = [" ".join(map(str, (name, len(s), *s, codes[dtype]))) for name, (s, dtype) in proto.inputs.items()]
        yield "", f"1 {len(blobs)} 1 {MAGIC_V2}"
        yield "the list of inputs", " : ".join(inputs)
        yield "", " " + " ".join(blobs)
        yield "the list of outputs", " ".join(proto.outputs)
        yield "", f" {len(proto.layers)}"
        for x in proto.layers:
            counts = [str(len(x.inputs)), str(len(x.outputs))]
            yield x.label, " ".join([x.type, x.name, *counts, *x.inputs, *x.outputs, *x.params])

    blobs = sorted({*proto.inputs, *(blob for layer in proto.layers for blob in layer.outputs)})
    lines = []
    for what, text in fields():
        if what and len(text.encode("utf-8", "surrogateescape")) >= LONGEST_FIELD:
            raise UnsupportedError(f"{what} is longer than the {LONGEST_FIELD} characters that TNN reads")
        lines.append(f'"{text} ,"\n')
    return "".join(lines)
