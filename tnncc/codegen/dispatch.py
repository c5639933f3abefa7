"""Chooses the generator for each node, and hands it the node's tensors."""

from collections.abc import Sequence

import numpy as np

from tnncc.codegen import scalar
from tnncc.codegen.code import Loop
from tnncc.codegen.depthwise import depthwise
from tnncc.codegen.gemm import GemmConv, matmul
from tnncc.codegen.halo import fill_halo
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.nest import VectorNest, is_scattered
from tnncc.codegen.pool import pool
from tnncc.codegen.reduce import Reduction
from tnncc.codegen.resample import Resampling
from tnncc.codegen.strips import StripChain
from tnncc.codegen.tensor import C_TYPES, Tensor, memory_order
from tnncc.codegen.vectors import Vectors, literal
from tnncc.codegen.weights import WeightStore
from tnncc.codegen.winograd import WinogradConv
from tnncc.errors import UnsupportedError
from tnncc.ir import ops
from tnncc.ir.expression import Apply, Argument
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.memory import external_buffers
from tnncc.ir.op import Assembly, Op, View
from tnncc.ir.schedule import Depthwise, Gemm
from tnncc.ir.types import Array, Layout, TensorType, dense_strides, dtype_of


class Dispatcher:
    def __init__(self, graph: Graph, v: Vectors, weights: WeightStore) -> None:
        self.graph, self.v, self.weights = graph, v, weights
        self.external = {name: i for i, name in enumerate(external_buffers(graph))}
        self._filled: set[object] = set()

    def kernels(self, node: Value) -> list[Kernel]:
        """What computes this node. A view needs nothing, and nor does a concat whose parts are in place."""
        op, v = node.op, self.v
        if isinstance(op, View):
            return []
        y = self.tensor(node)
        if isinstance(op, Assembly):
            return self._assemble(node, op)
        if isinstance(op, ops.Copy):
            return [self._copy(y, node.operands[0])]
        if isinstance(op, ops.Map | ops.Elementwise):
            return [self._elementwise(node, y)]
        if isinstance(op, ops.PackedConv | ops.Pool):
            return [self._windowed(op, y, self.tensor(node.operands[0], like=y), node.operands[1:])]
        if isinstance(op, ops.Strips):
            return [self._strips(node, y)]
        if isinstance(op, ops.Resample):
            return [self._resample(node, y)]
        operands = list(map(self.tensor, node.operands))
        match op:
            case ops.MatMul():
                return [matmul(v, y, *operands)]
            case ops.Reduce():
                return [Reduction(v, op, y, *operands).emit()]
            case ops.ArgReduce():
                return [scalar.arg_reduce(op, y, *operands)]
            case ops.Gather():
                return [scalar.gather(op, y, *operands)]
            case ops.Detect():
                return [_detect(op, y, *operands)]
        raise UnsupportedError(f"there is no kernel for {op.mnemonic}")

    def preparation(self, node: Value) -> list[Kernel]:
        """What must be done by the end of the step before this node's: filling the halo that it reads."""
        op, result = node.op, node.type
        if isinstance(op, ops.Strips):
            op, result = op.first_stage(node.operand_types)
        if not isinstance(op, ops.PackedConv) or not any(halo := op.halo(result.shape)):
            return []
        source, zeros = node.operands[0], op.conv.input_zero
        if (key := (source.type.layout, source.shape, halo)) in self._filled:
            return []
        self._filled.add(key)
        fill = zeros[0] if len(zeros) == 1 else self.constant(np.array(zeros).astype(np.uint8))
        return [fill_halo(self.tensor(source), halo, fill)]

    def tensor(self, node: Value, like: Tensor | None = None) -> Tensor:
        """A constant has no layout until it is used; it takes the order of `like`."""
        if node.is_constant:
            return self.constant(node.data, like)
        assert node.type.layout, "layouts are not assigned"
        return self._placed(node.type, node.type.layout)

    def constant(self, data: Array, like: Tensor | None = None) -> Tensor:
        extra = len(like.shape) - data.ndim if like else 0
        order = [axis - extra for axis in memory_order(like) if axis >= extra] if like else list(range(data.ndim))
        dtype = dtype_of(data.dtype)
        pointer = f"<{C_TYPES[dtype]}*>(weights + {self.weights.add(data.transpose(order))})"
        return Tensor(pointer, dtype, data.shape, dense_strides(data.shape, order))

    def _placed(self, type: TensorType, layout: Layout) -> Tensor:
        offset = layout.offset * type.itemsize
        if layout.buffer in self.external:
            address = f"tensors[{self.external[layout.buffer]}] + {offset}"
        else:
            address = f"arena + {self.graph.addresses[layout.buffer] + offset}"
        strides = list(layout.strides)
        if type.shape[1:2] == (1,):  # a single channel counts as contiguous
            strides[1] = 1
        return Tensor(f"<{C_TYPES[type.dtype]}*>({address})", type.dtype, type.shape, tuple(strides))

    def _copy(self, y: Tensor, source: Value) -> Kernel:
        x = self.tensor(source, like=y)
        if y.dtype in ("f16", "i32", "i64") or is_scattered(y, x):
            return scalar.elementwise(ops.Copy(), y, [x])
        return VectorNest(self.v, None, y, [x]).emit()

    def _assemble(self, node: Value, op: Assembly) -> list[Kernel]:
        assert node.type.layout
        parts = zip(node.operands, op.parts(node.operand_types, node.type.layout))
        return [self._copy(self._placed(x.type, part), x) for x, part in parts if x.type.layout != part]

    def _elementwise(self, node: Value, y: Tensor) -> Kernel:
        op, operands = node.op, [self.tensor(x, like=y) for x in node.operands]
        if isinstance(op, ops.Map):
            return VectorNest(self.v, op.body, y, operands).emit()
        if op.vectorises(node.operand_types):
            return VectorNest(self.v, Apply(op, tuple(map(Argument, range(len(operands))))), y, operands).emit()
        return scalar.elementwise(op, y, operands)

    def _resample(self, node: Node[ops.Resample], y: Tensor) -> Kernel:
        x, *tables = node.operands
        # Clamped as the reference does, so that no table can make the kernel read out of bounds.
        indices = [np.clip(table.data, 0, x.shape[axis] - 1) for table, axis in zip(tables, node.op.axes)]
        tensors = [*map(self.constant, indices), *map(self.tensor, tables[len(indices) :])]
        return Resampling(self.v, node.op, y, [self.tensor(x), *tensors]).emit()

    def _strips(self, node: Node[ops.Strips], y: Tensor) -> Kernel:
        chain = StripChain(node.op, node.op.images(node.operand_types))
        images = [self.tensor(node.operands[0], like=y), *chain.between, y]
        parts = zip(node.op.split(node.operands), images, images[1:])
        return chain.emit(self.v.functions, [self._windowed(op, y, x, others) for (op, others), x, y in parts])

    def _windowed(self, op: Op, y: Tensor, x: Tensor, others: Sequence[Value]) -> Kernel:
        if isinstance(op, ops.Pool):
            return pool(self.v, op, y, [x, *(self.tensor(other, like=y) for other in others)])
        assert isinstance(op, ops.PackedConv)
        packed, bias, *extras = others
        schedule, late = op.schedule, None
        start = bias.data
        if isinstance(schedule, Depthwise):  # it sums in float32, where adding the rounded part last rounds only once
            start = bias.data.astype(np.float32)
            if schedule.split_bias:
                start, late = (bias.data - start.astype(np.int64)).astype(np.float32), self.constant(start)
        operands = [x, self.tensor(packed), self.constant(start), *(self.tensor(e, y) for e in extras)]
        if isinstance(schedule, Depthwise):
            return depthwise(self.v, op, y, operands, late)
        if isinstance(schedule, Gemm):
            zeros = -np.resize(op.conv.weight_zero, op.weights[0]).astype(np.int32)
            return GemmConv(self.v, op, y, operands, self.constant(zeros) if schedule.sum_lanes else None).emit()
        return WinogradConv(self.v, op, y, operands).emit()


def _detect(op: ops.Detect, y: Tensor, boxes: Tensor, scores: Tensor) -> Kernel:
    code = Kernel("detect")
    tensors = [code.takes("y", y, writes=True), code.takes("boxes", boxes), code.takes("scores", scores)]
    candidates = min(op.candidates, scores.shape[1]) if op.candidates >= 0 else scores.shape[1]
    scratch = code.takes_scratch(12 * (candidates + op.keep))
    sizes = (*scores.shape, boxes.shape[2], max(op.background, -1), candidates, op.keep)
    thresholds = map(literal, (op.score_threshold, op.overlap_threshold, op.eta))
    for _ in code.shared([Loop("once", 1)]):
        code.line(f"detect({', '.join([*(t.pointer for t in tensors), scratch, *map(str, sizes), *thresholds])})")
    return code
