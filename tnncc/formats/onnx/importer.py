"""Reads an ONNX model: its inputs, its outputs, and the part of its graph that the user asks for."""

import contextlib
import itertools
import warnings
from collections import ChainMap, Counter
from collections.abc import Container, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tnncc import limits
from tnncc.errors import Error, FormatError, ShapeError, SymbolicSizeError, TnnccWarning, UnsupportedError, located
from tnncc.files import read_bytes
from tnncc.formats.common import fallback
from tnncc.formats.common.request import Declared, Request
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.common.unsupported import LayerLinks, Refusal, last_good_tensors, refuse_layers
from tnncc.formats.onnx.later_blockers import forms_behind
from tnncc.formats.onnx.tensors import boundary_dtype, inner_dtype, own_dtype
from tnncc.formats.onnx.translator import LOST, Scope, Translator
from tnncc.formats.onnx.walk import check_size, computed_from, live_nodes, opset_of, qualified, reads, text
from tnncc.ir.graph import Graph
from tnncc.ir.types import TensorType

_OLDEST_OPSET, _NEWEST_OPSET = 7, 29


def read_onnx(source: Path | bytes | onnx.ModelProto, request: Request) -> Graph:
    """A model that is in memory can have no external data."""
    path = source if isinstance(source, Path) else None
    with located(path) if path else contextlib.nullcontext():
        model = _parsed(read_bytes(source) if isinstance(source, Path) else source)
        graph = fallback.read(lambda each, b: _Importer(b, model, each, path).run(), request)
    graph.metadata = {text(entry.key): text(entry.value) for entry in model.metadata_props}
    return graph


def _parsed(source: object) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"expected a path, an onnx.ModelProto or its bytes, not {type(source).__name__}")
    try:
        return onnx.load_model_from_string(bytes(source))
    except (DecodeError, UnicodeDecodeError):
        raise FormatError("this is not an ONNX model, or it is cut short") from None


def _warn(message: str) -> None:
    warnings.warn(message, TnnccWarning, stacklevel=2)


def _checked_opset(model: onnx.ModelProto) -> int:
    opset = opset_of(model.opset_import, _NEWEST_OPSET)
    if opset < _OLDEST_OPSET:
        raise UnsupportedError(f"opset {opset} is too old: convert it to {_OLDEST_OPSET} or later")
    newest = max([opset, *(opset_of(function.opset_import, opset) for function in model.functions)])
    if newest > _NEWEST_OPSET:
        _warn(
            f"the model has opset {newest}, and tnncc knows up to {_NEWEST_OPSET}: an op that has changed since is read"
            f" in its old meaning, so export at opset {_NEWEST_OPSET} or compare the results with `tnncc check`"
        )
    return opset


def _declared(value: onnx.ValueInfoProto) -> Declared:
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param) or "?"
        for dim in dims
    ]


def _distinct(names: Sequence[str], taken: Container[str]) -> list[str]:
    """ONNX may list an output twice, but ours have one name each: the second `a` becomes `a.1`."""
    chosen: dict[str, None] = {}
    suffixes = itertools.count(1)
    for name in names:
        candidate = name
        while candidate in chosen or (candidate != name and candidate in taken):
            candidate = f"{name}.{next(suffixes)}"
        chosen[candidate] = None
    return list(chosen)


class _Importer:
    def __init__(self, b: ShapeBuilder, model: onnx.ModelProto, request: Request, path: Path | None) -> None:
        if not model.graph.output or not model.opset_import:
            raise FormatError("this is not an ONNX model, or it is cut short: it has no outputs or no opset")
        limits.check("the number of layers", len(model.graph.node), limits.LAYERS)
        self.model = model
        self.source = model.graph
        self.request = request
        functions = {(qualified(f.domain, f.name), f.overload): f for f in model.functions}
        self.translator = Translator(b, functions, path)
        self.b = b
        self.scope = Scope(_checked_opset(model), ChainMap({text(x.name): x for x in self.source.initializer}))

        inputs = [value for value in self.source.input if text(value.name) not in self.scope.values]
        for name, count in Counter(text(value.name) for value in inputs).items():
            if count > 1:
                raise FormatError(f"{count} inputs are called '{name}'")
        self.inputs = {text(value.name): value for value in inputs}
        written = [text(name) for node in self.source.node for name in node.output if name]
        self.tensors = {*self.inputs, *self.scope.values, *written}
        self.outputs = request.outputs([text(value.name) for value in self.source.output], self.tensors)
        self.nodes = live_nodes(self.source.node, self.outputs)
        check_size(self.nodes, functions)

    def run(self) -> None:
        try:
            self._add_inputs()
            self._add_nodes()
            self._add_outputs()
        except Error as error:
            if not isinstance(error, SymbolicSizeError):  # the model is read again after that one
                self._refuse(f"{error}\nand there are unsupported ops")
            raise
        if self.translator.refusals:
            self._refuse("unsupported ops")
        for warning in self.translator.own_types.warnings():
            _warn(warning)
        self.b.graph.erase_dead()

    def _add_inputs(self) -> None:
        needed = {*self.outputs, *(name for node in self.nodes for name in reads(node))}
        codes = {name: value.type.tensor_type.elem_type for name, value in self.inputs.items()}
        dtypes = {}
        for name, value in self.inputs.items():
            with located(f"input '{name}'"):
                if self.request.keeps(name, needed) and not value.type.HasField("tensor_type"):
                    raise UnsupportedError("it is not a tensor")
                if self.request.keeps(name, needed) and name in self.request.fixed:
                    dtypes[name] = own_dtype(codes[name])
        declared = {name: _declared(value) for name, value in self.inputs.items()}
        shapes, fixed = self.request.inputs(declared, dtypes, needed)

        inputs = []
        for name, shape in shapes.items():
            try:
                dtype = boundary_dtype(codes[name])
            except UnsupportedError as error:
                self._refuse_end("input", name, error)
                continue
            with located(f"input '{name}'"):
                inputs.append(self.b.input(name, TensorType(shape, dtype)))
        for name, value in fixed.items():
            self.b.stem = name
            self.scope.values[name] = self.translator.own_types.constant(value)
        for x in inputs:
            self.b.stem = x.name
            self.scope.values[x.name] = inner = self.translator.cast(x, inner_dtype(codes[x.name]))
            self.translator.own_types.declare_input(inner, codes[x.name], x.name)

    def _add_nodes(self) -> None:
        try:
            self.translator.translate(self.nodes, self.outputs, self.scope)
        except ShapeError as error:
            for x in self.b.graph.inputs:
                dims = _declared(self.inputs[x.name]) or ()
                if any(isinstance(dim, int) and dim != size for dim, size in zip(dims, x.shape)):
                    error.args = (
                        f"{error}; input '{x.name}' was exported with the fixed shape {dims}, which is likely built"
                        f" into the model: export it with dynamic sizes, or at {list(x.shape)}",
                    )
                    break
            raise

    def _add_outputs(self) -> None:
        codes = {text(value.name): value.type.tensor_type.elem_type for value in self.source.output}
        for name, label in zip(self.outputs, _distinct(self.outputs, self.tensors)):
            if self.scope.values.get(name) is LOST:
                continue
            self.b.stem = label
            with located(f"output '{name}'"):
                result = self.translator.plain(self.translator.value(name, self.scope))
            try:
                dtype = boundary_dtype(codes[name]) if codes.get(name) else result.type.dtype
                if dtype == "f64":
                    self.translator.own_types.check_double_output(result)
            except UnsupportedError as error:
                self._refuse_end("output", name, error)
                continue
            self.b.output(label, self.translator.cast(result, dtype))

    def _refuse_end(self, side: str, name: str, error: UnsupportedError) -> None:
        advice = f"export the model with that {side} in float32, or in int32 or int64"
        self.translator.refusals.append(Refusal(f"{side} ({error})", name, advice))
        self.scope.values[name] = LOST

    def _refuse(self, heading: str) -> None:
        """Raises if anything is unsupported, be it among the nodes that were translated or those not reached."""
        refusals, steps = list(self.translator.refusals), []
        if refusals:
            refusals += forms_behind(self.model, self.nodes, self.translator, self.scope)
        for node in self.nodes:
            unknown, writes = self.translator.unknown_ops(node), list(map(text, node.output))
            refusals += unknown
            is_lost = any(self.scope.values.get(name) is LOST for name in writes)
            steps.append(LayerLinks(list(reads(node)), writes, bool(unknown) or is_lost))
        computed = computed_from(self.inputs.keys() - self.request.fixed.keys(), self.nodes)
        refuse_layers(dict.fromkeys(refusals), heading, last_good_tensors(steps, self.outputs, computed))
