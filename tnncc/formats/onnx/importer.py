"""Translates an ONNX graph node by node. Shape arithmetic folds away as it goes, because every shape is known."""

import functools
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tnncc import limits
from tnncc.errors import FormatError, UnsupportedError, located
from tnncc.files import read_bytes
from tnncc.formats.onnx import (  # noqa: F401  (they fill the table)
    index_ops,
    math_ops,
    nn_ops,
    quantized_ops,
    sequence_ops,
    shape_ops,
)
from tnncc.formats.onnx.node import OPS, OnnxNode
from tnncc.formats.onnx.tensors import boundary_dtype, inner_dtype, read_tensor, type_proto
from tnncc.formats.onnx.walk import (
    DEFAULT_DOMAINS,
    Functions,
    check_nodes,
    kind_of,
    live_nodes,
    name_of,
    qualified,
    text,
)
from tnncc.formats.request import Declared, Request, resolve_shapes
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Value
from tnncc.ir.types import DType, TensorType

_OLDEST_OPSET = 7


def read_onnx(path: Path, request: Request) -> Graph:
    with located(path):
        try:
            model = onnx.load_model_from_string(read_bytes(path))
        except (DecodeError, UnicodeDecodeError):
            raise FormatError("this is not an ONNX model, or it is cut short") from None
        return import_onnx(model, request.shapes, path.parent)


def import_onnx(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], folder: Path | None = None) -> Graph:
    if not model.graph.output or not model.opset_import:
        raise FormatError("this is not an ONNX model, or it is cut short: it has no outputs or no opset")
    opset = _opset(model.opset_import, onnx.defs.onnx_opset_version())
    if opset < _OLDEST_OPSET:
        raise UnsupportedError(f"opset {opset} is too old: convert it to {_OLDEST_OPSET} or later")
    limits.check("the number of layers", len(model.graph.node), limits.LAYERS)
    functions = {(qualified(f.domain, f.name), f.overload): f for f in model.functions}
    return _Importer(functions, folder).run(model.graph, opset, shapes)


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return next((entry.version for entry in imports if entry.domain in DEFAULT_DOMAINS), default)


def _declared(value: onnx.ValueInfoProto) -> Declared:
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"input '{text(value.name)}' is not a tensor")
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    if any(dim.HasField("dim_value") and dim.dim_value == 0 for dim in dims):
        return [dim.dim_value for dim in dims]  # an empty tensor, which is refused unless a shape is given
    return [dim.dim_value if dim.dim_value > 0 else text(dim.dim_param) or "?" for dim in dims]


@dataclass
class _Scope:
    """What the nodes of a graph, a branch or a function's body can refer to."""

    opset: int
    values: ChainMap[str, Value | onnx.TensorProto | None]  # an initializer is read when it is first used
    attributes: dict[str, Any] = field(default_factory=dict)  # of the call
    prefix: str = ""  # for the names of layers


class _Importer:
    def __init__(self, functions: Functions, folder: Path | None) -> None:
        self.functions, self.folder = functions, folder
        self.b = Builder(Graph())

    def run(self, source: onnx.GraphProto, opset: int, given: Mapping[str, Sequence[int]]) -> Graph:
        graph, nodes = self.b.graph, self._ordered(source.node, [value.name for value in source.output])
        scope = _Scope(opset, ChainMap({tensor.name: tensor for tensor in source.initializer}))
        inputs = [value for value in source.input if value.name not in scope.values]
        for name, count in Counter(value.name for value in inputs).items():
            if count > 1:
                raise FormatError(f"{count} inputs are called '{text(name)}'")
        shapes = resolve_shapes({text(value.name): _declared(value) for value in inputs}, given)
        for value in inputs:
            name, code = text(value.name), value.type.tensor_type.elem_type
            with located(f"input '{name}'"):
                self.b.input(name, TensorType(shapes[name], boundary_dtype(code)))
        for value, x in zip(inputs, graph.inputs):
            self.b.stem = x.name
            scope.values[value.name] = self._as(x, inner_dtype(value.type.tensor_type.elem_type))
        for node in nodes:
            self._import(node, scope)
        for value in source.output:
            self.b.stem = name = text(value.name)
            with located(f"output '{name}'"):
                result, code = self._plain(self._value(value.name, scope)), value.type.tensor_type.elem_type
                result = self._as(result, boundary_dtype(code)) if code else result
            self.b.output(name, result)
        for imported in graph:
            graph.erase_if_dead(imported)
        return graph

    def _ordered(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
        live = live_nodes(nodes, outputs)
        check_nodes(live, self.functions, OPS)
        return live

    def _as(self, x: Value, dtype: DType) -> Value:
        return x if x.type.dtype == dtype else self.b(ops.Cast(dtype), x)

    def _plain(self, x: Value) -> Value:
        return self.b(ops.Retag(), x) if x.type.is_quantized else x

    def _value(self, name: str, scope: _Scope) -> Value:
        value = scope.values.get(name)
        if isinstance(value, onnx.TensorProto):
            value = scope.values[name] = self.b.constant(read_tensor(value, self.folder))
        if value is None:
            raise FormatError(f"no input, initializer or supported output of a node is called '{text(name)}'")
        return value

    def _attributes(self, attributes: Iterable[onnx.AttributeProto], scope: _Scope) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for attribute in attributes:
            if attribute.ref_attr_name:
                if attribute.ref_attr_name in scope.attributes:
                    values[attribute.name] = scope.attributes[attribute.ref_attr_name]
            elif attribute.type == attribute.TENSOR:
                values[attribute.name] = read_tensor(attribute.t, self.folder)
            elif attribute.type == attribute.GRAPH:
                values[attribute.name] = functools.partial(self._branch, attribute.g, scope)
            elif attribute.type != attribute.UNDEFINED:
                value = onnx.helper.get_attribute_value(attribute)
                values[attribute.name] = text(value) if isinstance(value, bytes) else value
        return values

    def _body(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Value]:
        for node in self._ordered(nodes, outputs):
            self._import(node, scope)
        return [self._value(name, scope) for name in outputs]

    def _branch(self, branch: onnx.GraphProto, scope: _Scope) -> list[Value]:
        inner = replace(scope, values=scope.values.new_child({tensor.name: tensor for tensor in branch.initializer}))
        return self._body(branch.node, [output.name for output in branch.output], inner)

    def _call(self, function: onnx.FunctionProto, n: OnnxNode, defaults: Iterable[onnx.AttributeProto]) -> list[Value]:
        arguments = ChainMap[str, Any](dict.fromkeys(function.input) | dict(zip(function.input, n.inputs)))
        scope = _Scope(_opset(function.opset_import, n.opset), arguments, prefix=f"{self.b.stem}/")
        scope.attributes = self._attributes(defaults, scope) | n.attributes
        wanted = [name for name, used in zip(function.output, n.source.output) if used]
        results = iter(self._body(function.node, wanted, scope))
        return [next(results) if used else n[0] for used in n.source.output]

    def _by_definition(self, n: OnnxNode) -> list[Value]:
        """Through the body with which ONNX's own schema defines the op."""
        schema = onnx.defs.get_schema(n.kind, n.opset)
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            types = [type_proto(x.type if x else None).SerializeToString() for x in n.inputs]
            body = schema.get_context_dependent_function(n.source.SerializeToString(), types)  # type: ignore[attr-defined]
            function = onnx.FunctionProto.FromString(body)
        else:
            function = schema.function_body
        return self._call(function, n, [attribute.default_value for attribute in schema.attributes.values()])

    def _translate(self, n: OnnxNode) -> Value | Sequence[Value]:
        if function := self.functions.get((n.kind, n.source.overload)):
            return self._call(function, n, function.attribute_proto)
        entry = OPS[n.kind]
        n.inputs = [x if x is None or (entry.keeps_scales and _per_tensor(x)) else self._plain(x) for x in n.inputs]
        return (entry.translate or self._by_definition)(n)

    def _import(self, node: onnx.NodeProto, scope: _Scope) -> None:
        b, kind, name = self.b, kind_of(node), scope.prefix + name_of(node)
        b.stem, b.layers = name, (name,)
        with located(f"node '{name_of(node)}' ({kind})"):
            left_out = [not x or scope.values.get(x, x) is None for x in node.input]
            inputs = [None if absent else self._value(x, scope) for x, absent in zip(node.input, left_out)]
            try:
                n = OnnxNode(b, node, kind, scope.opset, inputs, self._attributes(node.attribute, scope))
                result = self._translate(n)
            except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
                # Attributes arrive untyped, so a malformed one shows as whatever Python makes of it.
                raise FormatError(f"its attributes or inputs are malformed: {error!r}") from error
        for output, value in zip(node.output, result if isinstance(result, Sequence) else [result]):
            if output in scope.values.maps[0]:
                raise FormatError(f"node '{name}' writes '{text(output)}', which has a value already")
            if output:
                if value.is_computed and value.layers == b.layers and value not in inputs:
                    b.graph.rename(value, scope.prefix + text(output))
                scope.values[output] = value


def _per_tensor(x: Value) -> bool:
    return x.type.quant is None or x.type.quant.per_tensor
