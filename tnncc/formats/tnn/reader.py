"""Reads a `.tnnproto` and its `.tnnmodel` into the IR."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tnncc import limits
from tnncc.errors import FormatError, UnsupportedError, located
from tnncc.files import read_bytes, read_text
from tnncc.formats.common import fallback
from tnncc.formats.common.advice import UnsupportedFormError
from tnncc.formats.common.request import Request
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.common.unsupported import LayerLinks, Refusal, last_good_tensors, refuse_layers
from tnncc.formats.tnn import (  # noqa: F401  (they fill the table)
    detection_layers,
    index_layers,
    math_layers,
    nn_layers,
    pool_layers,
    sequence_layers,
    shape_layers,
)
from tnncc.formats.tnn.int8_layers import QUANTIZED, FusedConv, fuse_as_tnn_does, read_quantized
from tnncc.formats.tnn.layer import LAYERS, TnnLayer, widened
from tnncc.formats.tnn.model import SCALE_SUFFIX, Weights, parse_model
from tnncc.formats.tnn.proto import Layer, Params, Proto, needed_layers, parse_proto
from tnncc.formats.tnn.random_weights import without_shape_arithmetic
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.types import DTYPES, Array, Quant, TensorType

_RANGE_SUFFIX = "_dynamic_range_quant_scale"  # names the scale of an int8 constant


def sibling(path: Path, suffix: str) -> Path:
    """The other half of a model, whatever the case of its extension."""
    spellings = [path.with_suffix(spelling) for spelling in (suffix, suffix.upper())]
    if not any(spelling.exists() for spelling in spellings) and path.parent.is_dir():
        spellings += [x for x in path.parent.iterdir() if x.stem == path.stem and x.suffix.lower() == suffix]
    return next((spelling for spelling in spellings if spelling.exists()), spellings[0])


def read_proto(path: Path, request: Request) -> Proto:
    """With the outputs that are asked for. The layers that those do not need are still there."""
    with located(path):
        if path.is_file() and read_bytes(path, limits.TEXT_BYTES)[1:4] == b"\x00\xbc\xfa":
            raise FormatError("this is a .tnnmodel, with the weights: pass the .tnnproto in its place")
        proto = parse_proto(read_text(path))
        blobs = [*proto.inputs, *(blob for layer in proto.layers for blob in layer.outputs)]
        return replace(proto, outputs=request.outputs(proto.outputs, blobs))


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
    return fallback.read(lambda each, b: _Reader(b, proto, weights).run(each), request)


class _Reader:
    def __init__(self, b: ShapeBuilder, proto: Proto, weights: Weights | None) -> None:
        self.proto, self.weights = proto, weights or Weights()
        self.invent = None if weights else np.random.default_rng(0)
        self.b = b
        self.blobs: dict[str, Value] = {}
        self.produced = {blob for layer in proto.layers for blob in layer.outputs}

    def run(self, request: Request) -> None:
        b, proto, outputs = self.b, self.proto, self.proto.outputs
        # Fusing comes first, so that a tensor to stop at has the bytes that it has in the whole model.
        layers = needed_layers(without_shape_arithmetic(proto) if self.invent else fuse_as_tnn_does(proto), outputs)
        self._add_inputs(request, {*outputs, *(blob for layer in layers for blob in layer.inputs)})
        self._add_layers(layers, outputs)
        for name in outputs:
            if name not in self.blobs and name not in self.weights.constants:
                raise FormatError(f"no layer produces the output '{name}': is the file cut short?")
            b.stem, result = name, self._blob(name)
            b.output(name, b(ops.Dequantize(), result) if result.type.is_quantized else result)
        b.graph.erase_dead()

    def _add_inputs(self, request: Request, needed: set[str]) -> None:
        b, inputs = self.b, self.proto.inputs
        declared = {name: [n if n > 0 or n < -1 else "?" for n in shape] for name, (shape, _) in inputs.items()}
        shapes, fixed = request.inputs(declared, {name: DTYPES[dtype] for name, (_, dtype) in inputs.items()}, needed)
        for name, shape in shapes.items():
            with located(f"input '{name}'"):
                self.blobs[name] = b.input(name, TensorType(shape, inputs[name][1]))
        self.blobs |= {name: b.constant(value) for name, value in fixed.items()}
        for name, x in self.blobs.items():
            self.blobs[name] = b(ops.Cast("f32"), x) if x.type.dtype == "f16" else x

    def _add_layers(self, layers: Sequence[Layer], outputs: Sequence[str]) -> None:
        """Goes on past a layer that it refuses, so that one error can list them all."""
        refusals, steps = [], []
        lost: set[str] = set()
        for layer in layers:
            refusal, is_cut_off = None, not lost.isdisjoint(layer.inputs)
            if layer.kind not in (QUANTIZED if layer.is_quantized else LAYERS):
                refusal = Refusal(layer.type, layer.name)
            elif not is_cut_off:
                refusal = self._try_to_read(layer)
            if refusal:
                refusals.append(refusal)
            if refusal or is_cut_off:
                lost.update(layer.outputs)
            steps.append(LayerLinks(layer.inputs, layer.outputs, refusal is not None))
        computed = {name for name in self.produced & self.blobs.keys() if not self.blobs[name].is_constant}
        refuse_layers(refusals, stop_at=last_good_tensors(steps, outputs, computed))

    def _try_to_read(self, layer: Layer) -> Refusal | None:
        with located(layer.label), self.b.layer(layer.name):
            try:
                self._read(layer)
            except UnsupportedError as error:
                advice = error.advice if isinstance(error, UnsupportedFormError) else ""
                return Refusal(f"{layer.type} ({error})", layer.name, advice)
        return None

    def _blob(self, name: str) -> Value:
        if name in self.blobs:
            return self.blobs[name]
        if name in self.produced:
            raise FormatError(f"it reads '{name}' before that is made: the layers are out of order, or form a cycle")
        if name in self.weights.constants:
            self.blobs[name] = self.b.constant(self._constant(name))
            return self.blobs[name]
        if self.invent:
            return self.b.constant(1.0)
        raise FormatError(f"it reads the blob '{name}', which is no input, no layer's output and no constant")

    def _constant(self, name: str) -> Array:
        """Int8 with a scale holds weights. Without one it stays as it is, for TNN's truth values are int8 too."""
        data, scale = self.weights.constants[name], self.weights.constants.get(name + _RANGE_SUFFIX)
        if data.dtype != np.int8:
            return widened(data)
        if scale is None:
            return data
        if scale.size != 1:
            raise FormatError(f"the int8 constant '{name}' needs one scale, but has {scale.size}")
        return data * np.float32(scale.item())

    def _qparams(self, blob: str) -> Quant:
        record = self.weights.records.get(blob + SCALE_SUFFIX)
        if record is None or "scale" not in record.buffers:
            raise FormatError(f"the .tnnmodel has no scale for the blob '{blob}': is it the float model's?")
        return Quant.of(record.buffers["scale"], record.buffers.get("zero", 0))

    def _read(self, layer: Layer) -> None:
        b = self.b
        b.stem, b.layers = layer.name, (layer.name, *(layer.absorbed if isinstance(layer, FusedConv) else ()))
        inputs = list(map(self._blob, layer.inputs))
        n = TnnLayer(b, layer, inputs, Params(layer.params), self.weights.records.get(layer.name), self.invent)
        with np.errstate(all="ignore"):
            is_int8 = layer.is_quantized and not self.invent
            result = read_quantized(n, self._qparams) if is_int8 else LAYERS[layer.kind].translate(n)
        n.check_all_read()
        results = result if isinstance(result, Sequence) else [result]
        if len(results) != len(layer.outputs):
            raise FormatError(f"it has {len(results)} results, but names {len(layer.outputs)} outputs")
        for name, value in zip(layer.outputs, results):
            if value.is_computed and value not in inputs:
                b.graph.rename(value, name)
            self.blobs[name] = value
