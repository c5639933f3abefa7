"""Spells quantized ops out as integer convolutions and float32 arithmetic, which then fuse like any other.

Each 8-bit value is stored with the signedness that the target's dot product takes: its bytes and its zero
point move by 128 together, which changes no result.
"""

from typing import Any

import numpy as np

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.ops.quantized import Rounding, in_steps, quant_of
from tnncc.ir.types import BYTES, Array, DType, Quant, TensorType
from tnncc.passes.manager import Context, graph_pass

_INT32_REACH = 2.0**30


def _span(x: Value) -> float:
    return float(np.ptp(quant_of(x.type).bounds))


class _Expander(Builder):
    def __init__(self, graph: Graph, byte_type: DType) -> None:
        super().__init__(graph)
        self.byte_type = byte_type
        self.stored: dict[Value, Value] = {}  # for each quantized value, its plain bytes

    def storage(self, dtype: str) -> Any:
        return self.byte_type if dtype in BYTES else dtype

    def shift(self, dtype: str) -> int:
        return 0 if dtype == self.storage(dtype) else 128 if self.byte_type == "u8" else -128

    def expand(self, node: Value) -> Value:
        op, x = node.op, node.operands[0]
        match op:
            case ops.Quantize():
                return self._quantize(node)
            case ops.Dequantize():
                return self._arithmetic(ops.Mul(), self._centred(x), quant_of(x.type).scales(x.type.rank))
            case ops.QConv():
                return self._conv(node)
            case ops.QRelu():
                floor = quant_of(x.type).zeros(x.type.rank) + op.floor + self.shift(x.type.dtype)
                raised = self(ops.AtLeast(), self._floats(x), floor)
                return self(ops.Saturate(self.storage(x.type.dtype), bounded=True), raised)
            case ops.Retag():
                shifts = [self.shift(value.type.dtype) * value.type.is_quantized for value in (x, node)]
                source = self.bytes(x) if x.type.is_quantized else x
                return self._moved(source, shifts[1] - shifts[0], self.storage(x.type.dtype) if op.to else x.type.dtype)
            case ops.AveragePool():
                quant = quant_of(x.type)
                source = self._centred(x) if set(quant.zero) != {-self.shift(quant.dtype)} else self.bytes(x)
                return self._arithmetic(ops.Mul(), self(op, source), quant.scales(4))
        return self(op, *(self.bytes(x) if x.type.is_quantized else x for x in node.operands))

    def bytes(self, x: Value) -> Value:
        if x not in self.stored:  # a constant or an input, which holds its bytes as its type says
            plain = (
                self.constant(x.data)
                if x.is_constant
                else self.add(ops.Retag(), [x], TensorType(x.shape, x.type.dtype))
            )
            self.stored[x] = self._moved(plain, self.shift(x.type.dtype), self.storage(x.type.dtype))
        return self.stored[x]

    def _moved(self, x: Value, offset: int, dtype: Any) -> Value:
        return self(ops.Saturate(dtype, offset=offset, bounded=True), self(ops.Cast("f32"), x)) if offset else x

    def _floats(self, x: Value) -> Value:
        return self(ops.Cast("f32"), self.bytes(x))

    def _arithmetic(self, op: ops.Elementwise, x: Value, constant: Array) -> Value:
        """Left out where it would change nothing, and with one number where all channels agree."""
        if (constant == (1 if isinstance(op, ops.Mul | ops.Div) else 0)).all() and not isinstance(
            op, ops.Maximum | ops.Minimum
        ):
            return x
        return self(op, x, constant.flat[0] if (constant == constant.flat[0]).all() else constant)

    def _centred(self, x: Value) -> Value:
        zeros = quant_of(x.type).zeros(x.type.rank) + self.shift(x.type.dtype)
        return self._arithmetic(ops.Sub(), self._floats(x), zeros)

    def _round(self, steps: Value, to: Quant, rounding: Rounding, bounded: bool) -> Value:
        zeros, offset = to.zeros(steps.type.rank), self.shift(to.dtype)
        if rounding == "even" and len(to.zero) == 1:
            offset += to.zero[0]
        else:
            steps = self._arithmetic(ops.Add(), steps if rounding == "away" else self(ops.Round(), steps), zeros)
        return self(ops.Saturate(self.storage(to.dtype), rounding, offset, bounded), steps)

    def _quantize(self, node: Node[ops.Quantize]) -> Value:
        (x,), to = node.operands, node.op.to
        scales, inverse = to.scales(x.type.rank), in_steps(1.0, to, x.type.rank)
        if node.op.reciprocal:
            steps = self._arithmetic(ops.Mul(), x, inverse)
        else:
            steps = self._arithmetic(ops.Div(), x, np.where(inverse > 0, scales, np.inf).astype(np.float32))
        return self._round(steps, to, node.op.rounding, bounded=False)

    def _conv(self, node: Node[ops.QConv]) -> Value:
        op, (x, weights, bias, *residuals), rank = node.op, node.operands, node.type.rank
        conv = op.integer_conv(x.type, weights.type)
        conv = conv.replace(input_zero=np.add(conv.input_zero, self.shift(x.type.dtype)))
        factor = op.factor(quant_of(weights.type), rank)
        y = self._arithmetic(ops.Mul(), self(conv, self.bytes(x), weights.data, bias), factor)
        if op.to is None:
            return y
        sums = _span(x) * np.abs(conv.centred(weights.data)).reshape(len(bias.data), -1).sum(1)
        reach = float(((sums + np.abs(bias.data * 1.0)) * factor.ravel()).max())
        if op.clip_first:
            y = self._clip(y, op, last=not residuals)
        for residual in residuals:
            quant = quant_of(residual.type)
            factor = op.factor(quant, rank)
            signed = self._arithmetic(ops.Sub(), self._floats(residual), np.array(self.shift(quant.dtype), np.float32))
            scaled = self._arithmetic(ops.Mul(), signed, factor)
            y = self(ops.Add(), y, self._arithmetic(ops.Sub(), scaled, quant.zeros(rank) * factor))
            reach += 2 * _span(residual) * float(factor.max())
        if not op.clip_first:
            y = self._clip(y, op, last=True)
        return self._round(y, op.to, op.rounding, bounded=reach < _INT32_REACH)

    def _clip(self, y: Value, op: ops.QConv, last: bool) -> Value:
        """A bound that the saturation right after it would apply anyway costs nothing."""
        if op.clip is None:
            return y
        assert op.to
        low, high = op.bounds(y.type.rank)
        lowest, highest = (bound - op.to.zeros(y.type.rank) for bound in op.to.bounds)
        if (low > (lowest if last else -np.inf)).any():
            y = self._arithmetic(ops.AtLeast(), y, low)
        if (high < (highest - 0.49 if last else np.inf)).any():
            y = self._arithmetic(ops.AtMost(), y, high)
        return y


@graph_pass("expand-int8")
def expand_int8(graph: Graph, context: Context) -> None:
    """Spell quantized ops out as integer convolutions and float32 arithmetic."""
    b = _Expander(graph, context.core.isa.byte_type)
    replaced = [
        node
        for node in graph.computed()
        if isinstance(node.op, ops.Retag) or any(value.type.is_quantized for value in (node, *node.operands))
    ]
    results = {}
    for node in replaced:
        b.stem, b.layers, b.near = node.name, node.layers, node
        results[node] = result = b.expand(node)
        if node.type.is_quantized:
            b.stored[node] = result
            result = b._moved(result, -b.shift(node.type.dtype), node.type.dtype) if node.is_output else result
        else:
            graph.replace_uses(node, result, node.users)
        graph.replace_outputs(node, result)
    for node in reversed(replaced):
        graph.erase_if_dead(node)
        if results[node] in graph and results[node].position[0] == node.position[0]:
            graph.rename(results[node], node.name)
    for node in graph:
        graph.erase_if_dead(node)
