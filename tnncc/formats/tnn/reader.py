"""Reads a `.tnnproto` and its `.tnnmodel` into the IR."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tnncc import limits
from tnncc.errors import FormatError, located
from tnncc.files import read_bytes, read_text
from tnncc.formats.request import Request, resolve_shapes
from tnncc.formats.tnn import detection_layers, math_layers, nn_layers, shape_layers  # noqa: F401  (fill the table)
from tnncc.formats.tnn.int8_layers import fuse_as_tnn_does, read_quantized
from tnncc.formats.tnn.layer import LAYERS, TnnLayer
from tnncc.formats.tnn.model import SCALE_SUFFIX, Weights, parse_model
from tnncc.formats.tnn.proto import Layer, Params, Proto, parse_proto
from tnncc.formats.tnn.random_weights import without_shape_arithmetic
from tnncc.formats.unsupported import refuse_layers
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Value
from tnncc.ir.types import Quant, TensorType

_QUANTIZED = (
    "Convolution",
    "InnerProduct",
    "Add",
    "Concat",
    "ReLU",
    "Pooling",
    "Reshape",
    "Permute",
    "Sigmoid",
    "Upsample",
)


def sibling(path: Path, suffix: str) -> Path:
    """The other half of a model, whatever the case of its extension."""
    spellings = [path.with_suffix(spelling) for spelling in (suffix, suffix.upper())]
    if not any(spelling.exists() for spelling in spellings) and path.parent.is_dir():
        spellings += [x for x in path.parent.iterdir() if x.stem == path.stem and x.suffix.lower() == suffix]
    return next((spelling for spelling in spellings if spelling.exists()), spellings[0])


def read_proto(path: Path, request: Request) -> Proto:
    with located(path):
        if path.is_file() and read_bytes(path, limits.TEXT_BYTES)[1:4] == b"\x00\xbc\xfa":
            raise FormatError("this is a .tnnmodel, with the weights: pass the .tnnproto in its place")
        proto = parse_proto(read_text(path))
        refuse_layers(
            (layer.type, layer.name)
            for layer in proto.layers
            if layer.kind not in (_QUANTIZED if layer.is_quantized else LAYERS)
        )
        return proto


def read_tnn(path: Path, weights_path: Path, request: Request) -> Graph:
    proto = read_proto(path, request)
    if not weights_path.exists():
        raise FormatError(f"{path}: its weights, {weights_path}, are missing; to time it without, add --random-weights")
    with located(weights_path):
        weights = parse_model(read_bytes(weights_path))
    with located(path):
        return build_graph(proto, weights, request)


def build_graph(proto: Proto, weights: Weights | None, request: Request) -> Graph:
    """Without `weights`, they are invented and every layer is read as a float one."""
    return _Reader(weights).run(proto, request.shapes)


class _Reader:
    def __init__(self, weights: Weights | None) -> None:
        self.weights = weights or Weights()
        self.invent = None if weights else np.random.default_rng(0)
        self.b = Builder(Graph())
        self.blobs: dict[str, Value] = {}
        self.produced: set[str] = set()

    def run(self, proto: Proto, given: Mapping[str, Sequence[int]]) -> Graph:
        b, graph = self.b, self.b.graph
        declared = {name: [n if n > 0 or n < -1 else "?" for n in shape] for name, (shape, _) in proto.inputs.items()}
        for name, shape in resolve_shapes(declared, given).items():
            with located(f"input '{name}'"):
                self.blobs[name] = b.input(name, TensorType(shape, proto.inputs[name][1]))
        for name, x in self.blobs.items():
            self.blobs[name] = b(ops.Cast("f32"), x) if x.type.dtype == "f16" else x
        self.produced = {blob for layer in proto.layers for blob in layer.outputs}
        for layer in without_shape_arithmetic(proto) if self.invent else fuse_as_tnn_does(proto):
            with located(layer.label):
                self._read(layer)
        for name in proto.outputs:
            if name not in self.blobs and name not in self.weights.constants:
                raise FormatError(f"no layer produces the output '{name}': is the file cut short?")
            b.stem, result = name, self._blob(name)
            b.output(name, b(ops.Dequantize(), result) if result.type.is_quantized else result)
        for node in graph:
            graph.erase_if_dead(node)
        return graph

    def _blob(self, name: str) -> Value:
        if name in self.blobs:
            return self.blobs[name]
        if name in self.produced:
            raise FormatError(f"it reads '{name}' before that is made: the layers are out of order, or form a cycle")
        if name in self.weights.constants:
            data = self.weights.constants[name]
            return self.b.constant(data.astype(np.float32 if data.dtype.kind == "f" else np.int32))
        if self.invent:
            return self.b.constant(1.0)
        raise FormatError(f"it reads the blob '{name}', which is no input, no layer's output and no constant")

    def _grid(self, blob: str) -> Quant:
        record = self.weights.records.get(blob + SCALE_SUFFIX)
        if record is None or "scale" not in record.buffers:
            raise FormatError(f"the .tnnmodel has no scale for the blob '{blob}': is it the float model's?")
        return Quant.of(record.buffers["scale"], record.buffers.get("zero", 0))

    def _read(self, layer: Layer) -> None:
        b = self.b
        b.stem, b.layers = layer.name, (layer.name, *getattr(layer, "absorbed", ()))
        inputs = list(map(self._blob, layer.inputs))
        n = TnnLayer(b, layer, inputs, Params(layer.params), self.weights.records.get(layer.name), self.invent)
        with np.errstate(all="ignore"):
            is_int8 = layer.is_quantized and not self.invent
            result = read_quantized(n, self._grid) if is_int8 else LAYERS[layer.kind].translate(n)
        results = result if isinstance(result, Sequence) else [result]
        if len(results) != len(layer.outputs):
            raise FormatError(f"it has {len(results)} results, but names {len(layer.outputs)} outputs")
        for name, value in zip(layer.outputs, results):
            if value.is_computed and value not in inputs:
                b.graph.rename(value, name)
            self.blobs[name] = value
