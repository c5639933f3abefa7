"""Adds typed nodes to a graph. Readers, rewrites and op expansions all build through this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.op import Constant, Input, Op, evaluate
from tnncc.ir.sizes import sizes_in
from tnncc.ir.types import Quant, TensorType


class Builder:
    """`b(op, x, 0.5)` adds a node. Numbers and arrays become constants, and ops on constants are folded."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.stem = "v"  # new nodes are named after this,
        self.layers: tuple[str, ...] = ()  # are credited to these source layers,
        self.near: Value | None = None  # and are ordered next to this node

    def __call__(self, op: Op, *operands: Any) -> Value:
        nodes = [operand if isinstance(operand, Node) else self.constant(operand) for operand in operands]
        types = [node.type for node in nodes]
        result = op.result_type(types)
        if all(node.is_constant for node in nodes) and not sizes_in(op):
            return self.constant(evaluate(op, types, [node.data for node in nodes], result), result.quant)
        if result.size == 0 and not result.is_symbolic:  # a symbolic one is of use to a concat, which drops it
            raise UnsupportedError(f"the result would be the empty tensor {result}")
        return self.add(op, nodes, result.bare)

    def add(self, op: Op, operands: Sequence[Value], result: TensorType) -> Value:
        return self.graph.add(op, operands, result, f"{self.stem}.{op.mnemonic}", self.layers, self.near)

    def input(self, name: str, type: TensorType) -> Value:
        if type.size == 0:
            raise UnsupportedError(f"input '{name}' is the empty tensor {type}")
        return self.graph.add(Input(), (), type, name)

    def output(self, name: str, value: Value) -> None:
        if value.type.size == 0:
            raise UnsupportedError(f"output '{name}' is the empty tensor {value.type}")
        self.graph.outputs[name] = value

    def constant(self, data: Any, quant: Quant | None = None) -> Value:
        """Python numbers and float64 arrays become float32."""
        array = np.asarray(data, np.float32 if type(data) in (int, float) else None)
        if array.dtype == np.float64:
            with np.errstate(over="ignore"):
                array = array.astype(np.float32)
        result = TensorType.of(array, quant)
        return self.graph.add(Constant(), (), result, f"{self.stem}.constant", near=self.near, data=array)
