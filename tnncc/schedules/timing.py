"""How long the layers of a quantized graph take in each number type, for choosing those types.

A quantized model is the same on every CPU, so one core stands for all. It has a dot product of bytes, beside which
wider types are dearest.
"""

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import View
from tnncc.ir.sizes import typical
from tnncc.ir.types import DTYPES, DType
from tnncc.schedules.problem import Problem
from tnncc.schedules.search import least_cycles
from tnncc.targets.catalog import TYPICAL

_CORE = TYPICAL["avx512"]
_OF_PEAK = {"i8": 0.9, "i16": 0.6, "f32": 0.6}  # float32's, for a layer that the cost model has no tiles for
_CYCLES_PER_VECTOR = 2  # of results, for an element-wise op or for what ends a convolution
_CYCLES_TO_ROUND = {"i8": 3, "i16": 4, "f32": 0}  # a vector, and to make floats of it again
_BYTES_PER_CYCLE = 12  # that are written by one layer and read by the next


class Timing:
    """Times are shares of that of a simplified graph with all of `convs` in int8."""

    def __init__(self, graph: Graph, convs: list[Value], rounded: set[Value]) -> None:
        layers, int8 = [node for node in graph.computed() if not isinstance(node.op, View)], set(convs)
        computing = sum(_computing(node, "i8" if node in int8 else "f32") for node in layers)
        self._total = max(computing + sum(_storing(node, "i8") for node in rounded), 1)

    def computing(self, conv: Value, dtype: DType) -> float:
        return _computing(conv, dtype) / self._total

    def storing(self, value: Value, dtype: DType) -> float:
        return _storing(value, dtype) / self._total


def _storing(value: Value, dtype: DType) -> float:
    each = DTYPES[dtype].itemsize / _BYTES_PER_CYCLE + _CYCLES_TO_ROUND[dtype] / _CORE.isa.lanes
    return typical(value.type.size) * each


def _computing(node: Value, dtype: DType) -> float:
    """In cycles."""
    op, types, isa = node.op, node.operand_types, _CORE.isa
    finishing = typical(node.type.size) / isa.lanes * _CYCLES_PER_VECTOR
    if isinstance(op, ops.Relu | ops.Clip):  # it comes free with a rounding
        return 0
    if not isinstance(op, ops.Conv) or op.is_depthwise(types[1].shape):
        per_cycle = 2 * isa.lanes * _CORE.per_cycle["fma"] * _OF_PEAK[dtype]
        return finishing + typical(op.operations(types, node.type)) / per_cycle
    inputs = isa.byte_type if dtype == "i8" else dtype
    problem = Problem.of(op, [types[0].bare.replace(dtype=inputs), *types[1:]], node.type)
    return finishing + least_cycles(_CORE, problem)
