"""Walks an ONNX graph. Shape arithmetic folds away as it goes, because every shape is known."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import networkx as nx
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from tnncc import limits
from tnncc.errors import FormatError, UnsupportedError, located
from tnncc.files import read_bytes
from tnncc.formats.onnx import math_ops, nn_ops, quantized_ops, shape_ops  # noqa: F401  (they fill the table)
from tnncc.formats.onnx.node import OPS, OnnxNode
from tnncc.formats.onnx.tensors import boundary_dtype, inner_dtype, read_tensor
from tnncc.formats.shapes import Declared, resolve_shapes
from tnncc.formats.unsupported import refuse_layers
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Value
from tnncc.ir.types import TensorType

_OLDEST_OPSET = 7
_DEFAULT_DOMAINS = ("", "ai.onnx")


def read_onnx(path: Path, shapes: Mapping[str, Sequence[int]]) -> Graph:
    with located(path):
        try:
            model = onnx.load_model_from_string(read_bytes(path))
        except (DecodeError, UnicodeDecodeError):
            raise FormatError("this is not an ONNX model, or it is cut short") from None
        return import_onnx(model, shapes, path.parent)


def import_onnx(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], folder: Path | None = None) -> Graph:
    opsets = [entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS]
    if not model.graph.output or not model.opset_import:
        raise FormatError("this is not an ONNX model, or it is cut short: it has no outputs or no opset")
    if opsets and opsets[0] < _OLDEST_OPSET:
        raise UnsupportedError(f"opset {opsets[0]} is too old: convert it to {_OLDEST_OPSET} or later")
    limits.check("the number of layers", len(model.graph.node), limits.LAYERS)
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except Exception as error:  # the inliner is C++, and raises whatever it meets
            raise FormatError(f"cannot inline the model's functions: {error}") from None
    return _Importer(opsets[0] if opsets else onnx.defs.onnx_opset_version(), folder).run(model.graph, shapes)


def _kind(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"


def _name(node: onnx.NodeProto) -> str:
    return _text(node.name or next(iter(node.output), ""))


def _text(name: str | bytes) -> str:
    """protobuf hands over a name that is not UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its branches read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _live_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, in an order in which they can run."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needs: nx.DiGraph[int] = nx.DiGraph()
    needs.add_nodes_from(range(len(graph.node)))
    for index, node in enumerate(graph.node):
        needs.add_edges_from((index, producers[name]) for name in _reads(node) if name in producers)
    last = [producers[output.name] for output in graph.output if output.name in producers]
    live = needs.subgraph(index for layer in nx.bfs_layers(needs, last) for index in layer).reverse()
    try:
        return [graph.node[index] for index in nx.lexicographical_topological_sort(live)]
    except nx.NetworkXUnfeasible:
        names = ", ".join(f"'{_name(graph.node[edge[0]])}'" for edge in nx.find_cycle(live))
        raise FormatError(f"the graph has a cycle through {names}") from None


def _declared(value: onnx.ValueInfoProto) -> Declared:
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    if any(dim.HasField("dim_value") and dim.dim_value == 0 for dim in dims):
        return [dim.dim_value for dim in dims]  # an empty tensor, which is refused unless a shape is given
    return [dim.dim_value if dim.dim_value > 0 else _text(dim.dim_param) or "?" for dim in dims]


class _Importer:
    def __init__(self, opset: int, folder: Path | None) -> None:
        self.opset, self.folder = opset, folder
        self.b = Builder(Graph())
        self.values: dict[str, Value] = {}
        self.stored: dict[str, onnx.TensorProto] = {}

    def run(self, source: onnx.GraphProto, given: Mapping[str, Sequence[int]]) -> Graph:
        graph, nodes = self.b.graph, _live_nodes(source)
        self._refuse_unknown(nodes)
        self.stored = {tensor.name: tensor for tensor in source.initializer}
        inputs = [value for value in source.input if value.name not in self.stored]
        shapes = resolve_shapes({_text(value.name): _declared(value) for value in inputs}, given)
        for value in inputs:
            name, code = _text(value.name), value.type.tensor_type.elem_type
            with located(f"input '{name}'"):
                self.values[value.name] = self.b.input(name, TensorType(shapes[name], boundary_dtype(code)))
        for value in inputs:
            self.b.stem = _text(value.name)
            self.values[value.name] = self._as(self.values[value.name], inner_dtype(value.type.tensor_type.elem_type))
        for node in nodes:
            self._import(node)
        for value in source.output:
            self.b.stem = name = _text(value.name)
            with located(f"output '{name}'"):
                result, code = self._plain(self._value(value.name)), value.type.tensor_type.elem_type
                if result.type.size == 0:
                    raise UnsupportedError(f"it is the empty tensor {result.type}")
                graph.outputs[name] = self._as(result, boundary_dtype(code)) if code else result
        for imported in graph:
            graph.erase_if_dead(imported)
        return graph

    def _refuse_unknown(self, nodes: Sequence[onnx.NodeProto]) -> None:
        refuse_layers((_kind(node), _name(node)) for node in nodes if _kind(node) not in OPS)

    def _as(self, x: Value, dtype: Any) -> Value:
        return x if x.type.dtype == dtype else self.b(ops.Cast(dtype), x)

    def _plain(self, x: Value) -> Value:
        return self.b(ops.Retag(), x) if x.type.is_quantized else x

    def _value(self, name: str) -> Value:
        if name not in self.values and name in self.stored:
            self.values[name] = self.b.constant(read_tensor(self.stored[name], self.folder))
        if name not in self.values:
            raise FormatError(f"no supported output of any node, no input and no initializer is called '{name}'")
        return self.values[name]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        if attribute.type == attribute.TENSOR:
            return read_tensor(attribute.t, self.folder)
        if attribute.type == attribute.GRAPH:
            return lambda: self._import_branch(attribute.g)
        value = onnx.helper.get_attribute_value(attribute)
        return _text(value) if isinstance(value, bytes) else value

    def _import_branch(self, branch: onnx.GraphProto) -> list[Value]:
        nodes = _live_nodes(branch)
        self._refuse_unknown(nodes)
        self.stored |= {tensor.name: tensor for tensor in branch.initializer}
        for node in nodes:
            self._import(node)
        return [self._value(output.name) for output in branch.output]

    def _import(self, node: onnx.NodeProto) -> None:
        b, kind, entry = self.b, _kind(node), OPS[_kind(node)]
        b.stem, b.layers = _name(node), (_name(node),)
        with located(f"node '{_name(node)}' ({kind})"):
            inputs = [self._value(name) if name else None for name in node.input]
            inputs = [x if x is None or (entry.keeps_scales and _per_tensor(x)) else self._plain(x) for x in inputs]
            try:
                attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
                result = entry.translate(OnnxNode(b, kind, self.opset, inputs, attributes, len(node.output)))
            except (TypeError, ValueError, IndexError, KeyError, AttributeError, ArithmeticError) as error:
                # Attributes arrive untyped, so a malformed one shows as whatever Python makes of it.
                raise FormatError(
                    f"its attributes or inputs are malformed ({type(error).__name__}: {error})"
                ) from error
        for name, value in zip(node.output, result if isinstance(result, Sequence) else [result]):
            if value.is_computed and value.layers == b.layers and value not in inputs:
                b.graph.rename(value, _text(name))
            self.values[name] = value


def _per_tensor(x: Value) -> bool:
    return x.type.quant is None or x.type.quant.per_tensor
