"""Runs a graph, at any level of lowering, with the ops' numpy references."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir.bodies import checks_after, storages
from tnncc.ir.control import Append, Assert, Block, Else, Load, Loop, Next, Store
from tnncc.ir.fitting import bind_sizes, failed_check, too_long
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Size
from tnncc.ir.op import Measure, evaluate
from tnncc.ir.sizes import typical, with_sizes
from tnncc.ir.types import DTYPES, QUANTIZED, Array, bounds_of

Sample = dict[str, Array]  # a graph's inputs or outputs, by name


def trace(
    graph: Graph, inputs: Mapping[str, Array], given: Mapping[Value, Array] = {}
) -> Iterator[tuple[Value, Array]]:
    """Each node with its value, in the order that they run. `given` ones are not computed.

    A node in a loop comes once for each trip, and one in a branch that is not taken does not come at all.
    """
    run = _Run(graph, {x: _argument(x, inputs) for x in graph.inputs}, given)
    nodes = [node for node in graph if node.owner is None]
    reads = {node: list(node.operands) for node in nodes}
    for node in graph:
        if node.owner:
            reads[node.owners[-1]] += node.operands
    uses = Counter(x for operands in reads.values() for x in operands)
    run.check(None)
    for node in nodes:
        yield from run.step(node)
        for x in reads[node]:  # a value is dropped after its last use
            uses[x] -= 1
            if not uses[x]:
                run.values.pop(x, None)


class _Run:
    def __init__(self, graph: Graph, arguments: dict[Value, Array], given: Mapping[Value, Array]) -> None:
        self.graph = graph
        self.known = {**arguments, **given}
        self.sizes = bind_sizes(graph, [array.shape for array in arguments.values()])
        self.bodies = graph.bodies()
        self.checks = checks_after(graph)
        self.values: dict[Value, Array] = {}
        self.storage_of = {node: group[0] for group in storages(graph) for node in group}
        self.stored: dict[Value, Array] = {}  # by storage

    def step(self, node: Value) -> Iterator[tuple[Value, Array]]:
        self.values[node] = self.known[node] if node in self.known else self._compute(node)
        yield node, self.values[node]
        if isinstance(node.op, Loop):
            while self.stored[self.storage_of[node.operands[0]]].item():
                yield from self._body(node)
        elif isinstance(node.op, Block) and self.values[node]:
            yield from self._body(node)
        elif isinstance(node.op, Measure):
            self.check(node)

    def check(self, after: Value | None) -> None:
        for condition, layer in self.checks.get(after, {}).items():
            if not with_sizes(condition, self.sizes).simplified:
                raise ShapeError(failed_check(self.graph, condition, layer))

    def _body(self, block: Value) -> Iterator[tuple[Value, Array]]:
        self.check(block)
        for node in self.bodies[block]:
            yield from self.step(node)
        for node in self.bodies[block]:
            if isinstance(node.op, Next):
                self.stored[self.storage_of[node]] = self.values[node]

    def _compute(self, node: Value) -> Array:
        if node.is_constant:
            return node.data
        if isinstance(node.op, Load):
            return self._load(node)
        operands = [self.values[x] for x in node.operands]
        match node.op:
            case Measure():
                return self._measure(node, operands[0])
            case Store():
                return self._store(node, operands[-1])
            case Assert() if not operands[0].item():
                raise ShapeError(node.op.cause)
            case Assert() | Block():
                return np.array(operands[0].item() != isinstance(node.op, Else))
        op, types, result = with_sizes((node.op, node.operand_types, node.type), self.sizes)
        return evaluate(op, types, operands, result)

    def _measure(self, node: Value, number: Array) -> Array:
        size = node.op.found
        if size.grows and number.item() > size.most:
            raise ShapeError(too_long(node))
        count = number.clip(0, max(with_sizes(size.bound, self.sizes), 0))
        self.sizes[size] = count.item()
        return count

    def _store(self, node: Value, x: Array) -> Array:
        storage = self.storage_of[node]
        if not isinstance(node.op, Append):
            if not isinstance(node.op, Next):
                self.stored[storage] = x
            return x
        row = with_sizes(node.op.row, self.sizes)
        rows = self.stored[storage] if row else np.empty((1, *x.shape), x.dtype)
        if row >= len(rows):  # doubling keeps a long loop's time linear
            rows = np.concatenate([rows, np.empty_like(rows)])
        rows[row] = x
        self.stored[storage] = rows
        return rows[: row + 1]

    def _load(self, node: Value) -> Array:
        type = with_sizes(node.type, self.sizes)
        stored = self.stored.get(self.storage_of[node])
        if stored is None or not type.size:
            return np.zeros(type.shape, DTYPES[type.dtype])
        if stored.size < type.size:
            raise ShapeError(f"{node.label} is {type}, but what was stored has the shape {list(stored.shape)}")
        return stored.reshape(-1)[: type.size].reshape(type.shape)


def interpret(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The graph's outputs by name, computed with numpy."""
    return outputs_of(graph, trace(graph, inputs))


def outputs_of(graph: Graph, traced: Iterator[tuple[Value, Array]]) -> dict[str, Array]:
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in traced if node in wanted}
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
