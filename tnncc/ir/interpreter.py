"""Runs a graph, at any level of lowering, with the ops' numpy references."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir.fitting import bind_sizes
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Index, Size
from tnncc.ir.op import Measure, evaluate
from tnncc.ir.sizes import typical, with_sizes
from tnncc.ir.types import DTYPES, QUANTIZED, Array, bounds_of

Sample = dict[str, Array]  # a graph's inputs or outputs, by name


def trace(
    graph: Graph, inputs: Mapping[str, Array], given: Mapping[Value, Array] = {}
) -> Iterator[tuple[Value, Array]]:
    """Each node with its value, in order. A value is dropped after its last use. `given` ones are not computed."""
    values: dict[Value, Array] = {}
    uses = Counter(operand for node in graph for operand in node.operands)
    arguments = {x: _argument(x, inputs) for x in graph.inputs}
    sizes = bind_sizes(graph, [array.shape for array in arguments.values()])
    for node in graph:
        if node in given:
            value = given[node]
        elif node.is_computed:
            value = _compute(node, [values[x] for x in node.operands], sizes)
        else:
            value = node.data if node.is_constant else arguments[node]
        values[node] = value
        yield node, value
        for operand in node.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]


def _compute(node: Value, operands: Sequence[Array], sizes: dict[Size, Index]) -> Array:
    """A `measure` adds to `sizes`."""
    if isinstance(node.op, Measure):
        count = operands[0].clip(0, with_sizes(node.op.found.bound, sizes))
        sizes[node.op.found] = count.item()
        return count
    op, types, result = with_sizes((node.op, node.operand_types, node.type), sizes)
    return evaluate(op, types, operands, result)


def interpret(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The graph's outputs by name, computed with numpy."""
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in trace(graph, inputs) if node in wanted}
    return {name: values[node] for name, node in graph.outputs.items()}


def random_inputs(graph: Graph, seed: int = 0, sizes: Mapping[Size, int] = {}) -> dict[str, Array]:
    """Seeded noise for each input: -1..1 for floats, and any quantized value. Other `sizes` are the typical ones."""
    rng = np.random.default_rng(seed)
    inputs = {}
    for node in graph.inputs:
        dtype, shape = node.type.dtype, typical(with_sizes(node.shape, sizes))
        low, high = bounds_of(dtype) if dtype in QUANTIZED else (0, 1)
        is_whole = dtype in (*QUANTIZED, "i32", "i64", "bool")
        noise = rng.integers(low, high, shape, endpoint=True) if is_whole else rng.uniform(-1, 1, shape)
        inputs[node.name] = np.asarray(noise, DTYPES[dtype])
    return inputs


def _argument(node: Value, inputs: Mapping[str, Array]) -> Array:
    if node.name not in inputs:
        raise ShapeError(f"input '{node.name}' is missing")
    return np.asarray(inputs[node.name], DTYPES[node.type.dtype])
