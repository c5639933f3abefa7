"""Translates ONNX nodes one by one. Shape arithmetic folds away as it goes."""

import enum
import functools
from collections import ChainMap
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from tnncc import limits
from tnncc.errors import FormatError, SymbolicSizeError, UnsupportedError, located
from tnncc.formats.common.advice import UnsupportedFormError
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.common.unsupported import Refusal
from tnncc.formats.onnx import (  # noqa: F401  (they fill the table)
    control_ops,
    fused_ops,
    index_ops,
    math_ops,
    nn_ops,
    quantized_ops,
    random_ops,
    resize_ops,
    sequence_ops,
    shape_ops,
    signal_ops,
    unpool_ops,
)
from tnncc.formats.onnx.attributes import check_attribute
from tnncc.formats.onnx.node import OPS, OnnxNode, Subgraph
from tnncc.formats.onnx.own_types import OwnTypes
from tnncc.formats.onnx.refusals import LostValueError, refused_form, unknown_op
from tnncc.formats.onnx.tensors import read_tensor
from tnncc.formats.onnx.walk import Functions, kind_of, live_nodes, name_of, opset_of, reads, text
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.types import DType


class _Lost(enum.Enum):
    LOST = enum.auto()


LOST = _Lost.LOST  # in place of a value that a refused node would have made, or that depends on one


class _Attribute(NamedTuple):
    proto: onnx.AttributeProto
    scope: "Scope"  # where it was written, which is what the names in a branch refer to


@dataclass
class Scope:
    """What the nodes of a graph, a branch or a function's body can refer to."""

    opset: int
    values: ChainMap[str, Value | onnx.TensorProto | _Lost | None]  # an initializer is read when it is first used
    attributes: dict[str, _Attribute] = field(default_factory=dict)  # of the call
    prefix: str = ""  # for the names of layers


def _bound(attributes: Iterable[onnx.AttributeProto], scope: Scope) -> dict[str, _Attribute]:
    """By name, with the caller's attributes in place of references to them."""
    bound = {}
    for attribute in attributes:
        if attribute.ref_attr_name:
            if passed := scope.attributes.get(text(attribute.ref_attr_name)):
                bound[text(attribute.name)] = passed
        elif attribute.type != attribute.UNDEFINED:
            bound[text(attribute.name)] = _Attribute(attribute, scope)
    return bound


class Translator:
    """It goes on past a node that is unsupported, and gathers all the causes in `refusals`."""

    def __init__(self, b: ShapeBuilder, functions: Functions, path: Path | None) -> None:
        self.functions, self.path = functions, path
        self.b = b
        self.own_types = OwnTypes(self.b)
        self.refusals: list[Refusal] = []
        self._unrolled = 0  # layers of the branches and bodies so far

    def translate(self, nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], scope: Scope) -> None:
        """Adds the values that `nodes` write to `scope`."""
        needed = {*outputs, *(name for node in nodes for name in reads(node))}
        for node in nodes:
            if self._is_known(node) and self._try(node, needed, scope):
                continue
            self.refusals += self.unknown_ops(node)
            scope.values.update(dict.fromkeys(map(text, filter(None, node.output)), LOST))

    def unknown_ops(self, node: onnx.NodeProto) -> list[Refusal]:
        """Those in `node`, its loop's body and the functions that it calls. A branch may never be taken."""
        if kind_of(node) in ("Loop", "Scan"):
            bodies = [attribute.g for attribute in node.attribute]
            nodes = (inner for body in bodies for inner in live_nodes(body.node, (y.name for y in body.output)))
            return [refusal for inner in nodes for refusal in self.unknown_ops(inner)]
        if function := self.functions.get((kind_of(node), node.overload)):
            body = live_nodes(function.node, function.output)
            return [refusal for inner in body for refusal in self.unknown_ops(inner)]
        return [] if self._is_known(node) else [unknown_op(node)]

    def value(self, name: str, scope: Scope) -> Value:
        value = scope.values.get(name)
        if isinstance(value, onnx.TensorProto):
            value = scope.values[name] = self.own_types.constant(read_tensor(value, self.path))
        if value is None:
            raise FormatError(f"no input, initializer or output of a node is called '{name}'")
        if value is LOST:
            raise LostValueError
        return value

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.type.dtype == dtype else self.b(ops.Cast(dtype), x)

    def plain(self, x: Value) -> Value:
        return self.b(ops.Retag(), x) if x.type.is_quantized else x

    def _is_known(self, node: onnx.NodeProto) -> bool:
        return kind_of(node) in OPS or (kind_of(node), node.overload) in self.functions

    def _try(self, node: onnx.NodeProto, needed: Container[str], scope: Scope) -> bool:
        b, name = self.b, scope.prefix + name_of(node)
        b.stem, b.layers = name, (name,)
        with located(f"node '{name_of(node)}' ({kind_of(node)})"), b.layer(name):
            try:
                # A name that is bound to None is an input that the caller of a function left out.
                names = [x if x and scope.values.get(x, x) is not None else None for x in map(text, node.input)]
                inputs = [self.value(x, scope) if x else None for x in names]
                results = self._results(node, inputs, scope)
                for index, output in list(enumerate(node.output))[len(results) :]:
                    if output and text(output) in needed:
                        raise UnsupportedError(f"output {index} is not supported")
            except LostValueError:
                return False
            except UnsupportedError as error:
                self.refusals.append(refused_form(node, name, error))
                return False
            except SymbolicSizeError as error:
                if b.graph.input_sizes:
                    raise
                # Only sizes that depend on the data are symbolic, and no flag could fix those.
                self.refusals.append(refused_form(node, name, UnsupportedError(error)))
                return False
        for output, value in zip(map(text, node.output), results):
            if output in scope.values.maps[0]:
                raise FormatError(f"node '{name}' writes '{output}', which has a value already")
            if output:
                if value.is_computed and value.layers == b.layers and value not in inputs:
                    b.graph.rename(value, scope.prefix + output)
                scope.values[output] = value
        return True

    def _results(self, node: onnx.NodeProto, inputs: list[Value | None], scope: Scope) -> Sequence[Value]:
        attributes = _bound(node.attribute, scope)
        values = {name: self._decoded(*attribute) for name, attribute in attributes.items()}
        n = OnnxNode(
            self.b, node, kind_of(node), scope.opset, inputs, values, self.own_types.exact, self.own_types.codes
        )
        if function := self.functions.get((n.kind, node.overload)):
            defaults = _bound(function.attribute_proto, Scope(n.opset, ChainMap()))
            n.ignore(*function.attribute, *defaults)  # its body decides which of them matter
            return self._call(function, n, defaults | attributes)
        entry = OPS[n.kind]
        for name, attribute in attributes.items():
            check_attribute(n.kind, name, attribute.proto)
        n.inputs = [x if x is None or (entry.keeps_scales and _per_tensor(x)) else self.plain(x) for x in inputs]
        if entry.translate is None:
            return self._by_definition(n, attributes)
        result = entry.translate(n)
        n.check_all_read()
        results = result if isinstance(result, Sequence) else [result]
        self.own_types.propagate(n, results)
        return self.own_types.corrected(n, results, _protos(attributes))

    def _decoded(self, attribute: onnx.AttributeProto, scope: Scope) -> Any:
        if attribute.type == attribute.TENSOR:
            return read_tensor(attribute.t, self.path)
        if attribute.type == attribute.GRAPH:
            return Subgraph(attribute.g, functools.partial(self._branch, attribute.g, scope), self.refusals)
        value = onnx.helper.get_attribute_value(attribute)
        return text(value) if isinstance(value, bytes) else value

    def _body(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope) -> list[Value]:
        self.translate(live_nodes(nodes, outputs), outputs, scope)
        return [self.value(name, scope) for name in outputs]

    def _branch(self, branch: onnx.GraphProto, scope: Scope, *arguments: Value) -> list[Value]:
        """The results of a branch, or of one trip through a loop's body."""
        self._unrolled += 1 + len(branch.node)
        limits.check("the number of layers, with loops unrolled,", self._unrolled, limits.LAYERS)
        own: dict[str, Any] = {text(x.name): x for x in branch.initializer}
        names = [text(x.name) for x in branch.input]
        if len(arguments) > len(names) or not own.keys() >= set(names[len(arguments) :]):
            raise FormatError(f"its graph takes {len(names)} inputs, but gets {len(arguments)}")
        inner = replace(scope, values=scope.values.new_child(own | dict(zip(names, arguments))))
        caller = self.b.stem, self.b.layers
        try:
            return list(map(self.plain, self._body(branch.node, [text(y.name) for y in branch.output], inner)))
        finally:
            self.b.stem, self.b.layers = caller

    def _call(self, function: onnx.FunctionProto, n: OnnxNode, attributes: dict[str, _Attribute]) -> list[Value]:
        arguments = {text(name): n.optional(index) for index, name in enumerate(function.input)}
        n.check_all_read()
        opset = opset_of(function.opset_import, n.opset)
        scope = Scope(opset, ChainMap[str, Any](arguments), attributes, prefix=f"{self.b.stem}/")
        wanted = [text(name) for name, used in zip(function.output, n.source.output) if used]
        results = iter(self._body(function.node, wanted, scope))
        return [next(results) if used else n[0] for _, used in zip(function.output, n.source.output)]

    def _by_definition(self, n: OnnxNode, attributes: dict[str, _Attribute]) -> list[Value]:
        """Through the body with which ONNX's own schema defines the op."""
        try:
            schema = onnx.defs.get_schema(n.kind, n.opset)
        except onnx.defs.SchemaError:
            problem = f"onnx {onnx.__version__} does not define it at opset {n.opset}"
            raise UnsupportedFormError(problem, "export at an opset that has this op, or upgrade onnx") from None
        n.ignore(*schema.attributes)
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            call = onnx.NodeProto(op_type=n.kind, input=n.input_names, output=n.source.output)
            call.attribute.extend(_protos(attributes))
            types = [self.own_types.type_proto(x).SerializeToString() for x in n.inputs]
            body = schema.get_context_dependent_function(call.SerializeToString(), types)  # type: ignore[attr-defined]
            function = onnx.FunctionProto.FromString(body)
        else:
            function = schema.function_body
        defaults = [attribute.default_value for attribute in schema.attributes.values()]
        return self._call(function, n, _bound(defaults, Scope(n.opset, ChainMap())) | attributes)


def _protos(attributes: Mapping[str, _Attribute]) -> Iterable[onnx.AttributeProto]:
    """As they would be written on the node itself. They are copied only when asked for."""
    for name, attribute in attributes.items():
        proto = onnx.AttributeProto()
        proto.CopyFrom(attribute.proto)
        proto.name = name
        yield proto


def _per_tensor(x: Value) -> bool:
    return x.type.quant is None or x.type.quant.per_tensor
