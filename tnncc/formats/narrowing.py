"""Applies a request to a model that is a graph already. The ONNX and TNN readers apply it as they read."""

from tnncc.errors import Error
from tnncc.formats.request import Request
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import Constant
from tnncc.ir.types import DTYPES


def narrowed(graph: Graph, request: Request) -> Graph:
    """`graph`, or a copy of it that stops where the request does, with constants for its fixed inputs."""
    declared = {x.name: x.shape for x in graph.inputs}
    if any(tuple(shape) != declared.get(name) for name, shape in request.shapes.items()):
        raise Error("the input shapes of a .tnnir are fixed; edit its first line to change them")
    if not (request.stop_at or request.fixed):
        return graph
    tensors = {node.name: node for node in graph} | graph.outputs
    outputs = {name: tensors[name] for name in request.outputs(list(graph.outputs), tensors)}
    needed = graph.upstream(outputs.values())
    dtypes = {x.name: DTYPES[x.type.dtype] for x in graph.inputs}
    remaining, values = request.inputs(declared, dtypes, {node.name for node in needed})

    b = Builder(Graph(preprocessing=graph.preprocessing))
    twins: dict[Value, Value] = {}
    for x in graph.inputs:
        if x.name in remaining:
            twins[x] = b.input(x.name, x.type)
        elif x in needed:
            twins[x] = b.graph.add(Constant(), (), x.type, x.name, data=values[x.name])
    for node in graph:
        if node in needed and node not in twins:
            operands = [twins[operand] for operand in node.operands]
            twins[node] = b.graph.add(node.op, operands, node.known_type, node.name, node.layers, data=node.known_data)
    for name, node in outputs.items():
        is_inner_int8 = name not in graph.outputs and node.known_type and node.type.is_quantized
        b.stem, b.layers = name, node.layers
        b.graph.outputs[name] = b(ops.Dequantize(), twins[node]) if is_inner_int8 else twins[node]
    return b.graph
