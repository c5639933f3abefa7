"""Applies a request to a model that is a graph already. The ONNX and TNN readers apply it as they read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tnncc.errors import Error
from tnncc.formats.common.request import Request
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.control import Assert, Block, Store
from tnncc.ir.extents import Extent, input_shape
from tnncc.ir.fitting import limiting_layers, settled
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Index, Size, least, most
from tnncc.ir.op import Constant
from tnncc.ir.sizes import only_size, sizes_in, typical
from tnncc.ir.types import DTYPES


def narrowed(graph: Graph, request: Request) -> Graph:
    """`graph`, or a copy of it that stops where the request does, with constants for its fixed inputs."""
    if request.shapes:
        graph = _resized(graph, request.shapes)
    declared = {x.name: typical(x.shape) for x in graph.inputs}
    if not (request.stop_at or request.fixed):
        return graph
    if dynamic := [x.name for x in graph.inputs if x.name in request.fixed and x.type.is_symbolic]:
        raise Error(f"cannot fix input '{dynamic[0]}', whose size is dynamic: give its shape too")
    if request.stop_at:
        graph = _without_later_checks(graph, request.stop_at)
    tensors = {node.name: node for node in graph} | graph.outputs
    outputs = {name: tensors[name] for name in request.outputs(list(graph.outputs), tensors)}
    if inner := [name for name, node in outputs.items() if node.owner or isinstance(node.op, Block | Store)]:
        raise Error(f"cannot stop at '{inner[0]}', which is part of a branch or a loop: name one of its results")
    needed = graph.needed(outputs.values())
    dtypes = {x.name: DTYPES[x.type.dtype] for x in graph.inputs}
    remaining, values = replace(request, shapes={}).inputs(declared, dtypes, {node.name for node in needed})

    b = Builder(Graph(preprocessing=graph.preprocessing, metadata=dict(graph.metadata)))
    counterparts: dict[Value, Value] = {}
    for x in graph.inputs:
        if x.name in remaining:
            counterparts[x] = b.input(x.name, x.type)
        elif x in needed:
            counterparts[x] = b.graph.add(Constant(), (), x.type, x.name, data=values[x.name])
    counterparts = b.graph.include(graph, (x for x in graph if x in needed and x not in counterparts), counterparts)
    for name, node in outputs.items():
        is_inner_int8 = name not in graph.outputs and node.known_type and node.type.is_quantized
        b.stem, b.layers = name, node.layers
        b.graph.outputs[name] = b(ops.Dequantize(), counterparts[node]) if is_inner_int8 else counterparts[node]
    b.graph.erase_dead()
    known = set(b.graph.input_sizes)
    b.graph.conditions = {each: layer for each, layer in graph.conditions.items() if known.issuperset(sizes_in(each))}
    return b.graph


def _without_later_checks(graph: Graph, names: Sequence[str]) -> Graph:
    """A check would keep alive all that it depends on."""
    graph = graph.copy()
    ends = [node for name in names if (node := graph.outputs.get(name) or graph.find(name))]
    kept = graph.upstream(ends)
    used = {*graph.input_sizes, *(size for node in kept for size in node.sizes)}
    graph.checks[None] = {each: layer for each, layer in graph.checks[None].items() if used.issuperset(sizes_in(each))}
    layers = {layer for node in kept for layer in node.layers}
    for node in graph:
        if isinstance(node.op, Assert) and node.owner is None and layers.isdisjoint(node.layers):
            graph.erase(node)
    return graph


def _resized(graph: Graph, shapes: Mapping[str, Sequence[Extent]]) -> Graph:
    """Its symbolic sizes may be narrowed, or fixed."""
    inputs, sizes = {x.name: x.shape for x in graph.inputs}, dict[Size, Index]()
    for name, extents in shapes.items():
        wanted, own = input_shape(extents, ()), inputs.get(name, ())
        within = (_may_become(graph, old, new) for old, new in zip(own, wanted))
        if name not in inputs or len(own) != len(wanted) or not all(within):
            raise Error("the input shapes of a .tnnir are fixed, or can only be narrowed; edit its first lines")
        for size, new in zip(map(only_size, own), wanted):
            if size and (narrow := only_size(new)):
                new = replace(narrow, name=size.name, typical=min(max(size.typical, narrow.least), narrow.most)).index
            if size and sizes.setdefault(size, new) != new:
                raise Error(f"{size} is one size wherever an input has it, but it is given two ranges")
    return settled(graph.copy(sizes)) if sizes else graph


def _may_become(graph: Graph, old: Index, new: Index) -> bool:
    """A range may pass an end that a layer set, as that layer's condition then sets it again."""
    sets_least, sets_most = limiting_layers(graph, size) if (size := only_size(old)) else (None, None)
    return bool((sets_least or least(old) <= least(new)) and (sets_most or most(new) <= most(old)))
