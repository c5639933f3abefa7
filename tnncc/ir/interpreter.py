"""Runs a graph, at any level of lowering, with the ops' numpy references."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import evaluate
from tnncc.ir.types import DTYPES, Array

Sample = dict[str, Array]  # a graph's inputs or outputs, by name


def trace(graph: Graph, inputs: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
    """Each node with its value, in order. A value is dropped after its last use."""
    values: dict[Value, Array] = {}
    uses = Counter(operand for node in graph for operand in node.operands)
    for node in graph:
        if node.is_computed:
            value = evaluate(node.op, node.operand_types, [values[x] for x in node.operands], node.type)
        else:
            value = node.data if node.is_constant else _argument(node, inputs)
        values[node] = value
        yield node, value
        for operand in node.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]


def interpret(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The graph's outputs by name, computed with numpy."""
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in trace(graph, inputs) if node in wanted}
    return {name: values[node] for name, node in graph.outputs.items()}


def random_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Seeded noise for each input: -1..1 for floats, and all of a byte's range."""
    rng = np.random.default_rng(seed)
    ranges = {"u8": (0, 256), "i8": (-128, 128), "i32": (0, 2), "i64": (0, 2), "bool": (0, 2)}
    inputs = {}
    for node in graph.inputs:
        dtype = node.type.dtype
        noise = rng.integers(*ranges[dtype], node.shape) if dtype in ranges else rng.uniform(-1, 1, node.shape)
        inputs[node.name] = np.asarray(noise, DTYPES[dtype])
    return inputs


def _argument(node: Value, inputs: Mapping[str, Array]) -> Array:
    if node.name not in inputs:
        raise ShapeError(f"input '{node.name}' is missing")
    value = np.asarray(inputs[node.name], DTYPES[node.type.dtype])
    if value.shape != node.shape:
        raise ShapeError(f"input '{node.name}' is {node.type}, but the array has shape {list(value.shape)}")
    return value
