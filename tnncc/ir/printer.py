"""Prints a graph as text. docs/ir.md has the grammar, and `parser` reads it back."""

import json
import re
from typing import Any

import numpy as np

from tnncc.ir.expression import Apply, Argument, Number
from tnncc.ir.graph import Graph, Value
from tnncc.ir.record import Record
from tnncc.ir.types import TensorType

PLAIN_NAME = r"[A-Za-z0-9_./]+"
INLINE_ELEMENTS = 32


def print_graph(graph: Graph, weights: bytearray | None = None) -> str:
    """Large constants are printed as `@offset`, and their bytes are appended to `weights` if it is given."""
    return _Printer(weights).graph(graph)


def print_attribute(value: Any) -> str:
    match value:
        case Argument():
            return f"${value.index}"
        case Number():
            return print_attribute(value.value)
        case Apply():
            return f"{print_attribute(value.op)}({', '.join(map(print_attribute, value.operands))})"
        case Record():
            return value.mnemonic + _fields(value)
        case tuple():
            return f"[{', '.join(map(print_attribute, value))}]"
        case float():
            return str(np.float32(value))
    return json.dumps(value)


def _fields(record: Record) -> str:
    fields = ", ".join(f"{name} = {print_attribute(value)}" for name, value in record.attributes())
    return fields and f"{{{fields}}}"


def _type(type: TensorType) -> str:
    details = ", ".join(print_attribute(detail) for detail in (type.quant, type.layout) if detail)
    return f"{type}<{details}>" if details else str(type)


def _name(name: str) -> str:
    return "%" + (name if re.fullmatch(PLAIN_NAME, name) else json.dumps(name))


class _Printer:
    def __init__(self, weights: bytearray | None) -> None:
        self.weights = weights
        self.offsets: dict[Value, int] = {}
        self.size = 0

    def graph(self, graph: Graph) -> str:
        inputs = ", ".join(f"{_name(node.name)}: {_type(node.type)}" for node in graph.inputs)
        body = [f"  {self.statement(node)}" for node in graph.computed()]
        outputs = ", ".join(
            _name(name) if node.name == name and not node.is_constant else f"{_name(name)} = {self.operand(node)}"
            for name, node in graph.outputs.items()
        )
        if graph.preprocessing:
            body.insert(0, f"  {print_attribute(graph.preprocessing)}")
        body += [f"  buffer {json.dumps(buffer)} at {address}" for buffer, address in graph.addresses.items()]
        return "\n".join([f"graph({inputs}) -> ({outputs}) {{", *body, "}", ""])

    def statement(self, node: Value) -> str:
        words = [f"{_name(node.name)} = {node.op.mnemonic}({', '.join(map(self.operand, node.operands))})"]
        words.append(_fields(node.op))
        if node.known_type:
            words.append(f": {_type(node.type)}")
        if node.layers not in [(), (node.name,)]:
            words.append(f"from {', '.join(map(json.dumps, node.layers))}")
        return " ".join(filter(None, words))

    def operand(self, node: Value) -> str:
        if not node.is_constant:
            return _name(node.name)
        if node.type.size <= INLINE_ELEMENTS:
            elements = (print_attribute(element) for element in node.data.ravel().tolist())
            return f"{_type(node.type)}{{{', '.join(elements)}}}"
        if node not in self.offsets:
            self.offsets[node] = self.size
            self.size += node.type.nbytes
            if self.weights is not None:
                self.weights += node.data.tobytes()
        return f"{_type(node.type)}@{self.offsets[node]}"
