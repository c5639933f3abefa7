"""Adds typed nodes to a graph. Readers, rewrites and op expansions all build through this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.op import Constant, Empty, Input, Op, evaluate
from tnncc.ir.sizes import sizes_in
from tnncc.ir.types import DTYPES, Array, Quant, TensorType


def can_fold(op: Op, operands: Sequence[Value]) -> bool:
    def is_known(x: Value) -> bool:
        return x.is_constant or (x.known_type is not None and 0 in x.shape and not x.type.is_symbolic)

    return op.is_pure and all(map(is_known, operands)) and not sizes_in(op)


class Builder:
    """`b(op, x, 0.5)` adds a node. Numbers and arrays become constants, and ops on constants are folded."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.stem = "v"  # new nodes are named after this,
        self.layers: tuple[str, ...] = ()  # are credited to these source layers,
        self.near: Value | None = None  # and are ordered next to this node
        self.owner: Value | None = None  # or, if there is none, go last in the body of this one

    def __call__(self, op: Op, *operands: Any) -> Value:
        nodes = [operand if isinstance(operand, Node) else self.constant(operand) for operand in operands]
        types = [node.type for node in nodes]
        result = op.result_type(types)
        if op.is_pure and result.size == 0:
            return self.empty(result)
        if can_fold(op, nodes):
            arrays = [
                node.data if node.is_constant else np.empty(node.shape, DTYPES[node.type.dtype]) for node in nodes
            ]
            return self._stored(evaluate(op, types, arrays, result), result.quant)
        return self.add(op, nodes, result.bare)

    def add(self, op: Op, operands: Sequence[Value], result: TensorType) -> Value:
        name = f"{self.stem}.{op.mnemonic}"
        return self.graph.add(op, operands, result, name, self.layers, self.near, owner=self.owner)

    def input(self, name: str, type: TensorType) -> Value:
        return self.graph.add(Input(), (), type, name)

    def output(self, name: str, value: Value) -> None:
        self.graph.outputs[name] = value

    def empty(self, type: TensorType) -> Value:
        """A value with no elements depends on nothing, so no kernel is ever asked for one."""
        type = type.bare
        if not type.is_symbolic:
            return self._stored(np.empty(type.shape, DTYPES[type.dtype]), type.quant)
        return self.add(
            Empty(type.shape), [self._stored(np.zeros((), DTYPES[type.dtype]), None)], type.replace(quant=None)
        )

    def constant(self, data: Any, quant: Quant | None = None) -> Value:
        """Python numbers and float64 arrays become float32."""
        array = np.asarray(data, np.float32 if type(data) in (int, float) else None)
        if array.dtype == np.float64:
            with np.errstate(over="ignore"):
                array = array.astype(np.float32)
        return self._stored(array, quant)

    def _stored(self, array: Array, quant: Quant | None) -> Value:
        result = TensorType.of(array, quant)
        return self.graph.add(
            Constant(), (), result, f"{self.stem}.constant", near=self.near, data=array, owner=self.owner
        )
