"""Says where each value lies, and asks for the kernels that compute a node."""

from collections import defaultdict

from tnncc.codegen.emit.functions import Library
from tnncc.codegen.emit.tensors import MemRef, Pointer
from tnncc.codegen.kernels import (
    amx_gemm,  # noqa: F401
    attention,  # noqa: F401
    depthwise,  # noqa: F401
    elementwise,  # noqa: F401
    gemm,  # noqa: F401
    indexing,  # noqa: F401
    matmul,  # noqa: F401
    nms,  # noqa: F401
    pool,  # noqa: F401
    random,  # noqa: F401
    recurrent,  # noqa: F401
    reduce,  # noqa: F401
    resample,  # noqa: F401
    roi_align,  # noqa: F401
    sizes,  # noqa: F401
    strips,  # noqa: F401
    winograd,  # noqa: F401
)
from tnncc.codegen.kernels.halo import fill_halo
from tnncc.codegen.kernels.kernel import Kernel, build_kernel
from tnncc.codegen.program.size_table import SizeTable
from tnncc.generated import KeepWeights
from tnncc.ir.control import Load, Store
from tnncc.ir.graph import Graph, Value
from tnncc.ir.memory import constant_order, external_buffers
from tnncc.ir.needs import Need
from tnncc.ir.op import Assembly, View
from tnncc.ir.ops.shape import Copy
from tnncc.ir.strides import dense_strides
from tnncc.ir.types import Array, Layout, Shape, dtype_of
from tnncc.targets.isa import Core


class Dispatcher:
    def __init__(self, graph: Graph, library: Library, core: Core, store: KeepWeights, table: SizeTable) -> None:
        self.graph = graph
        self.library = library
        self.core = core
        self.store = store
        self.table = table
        self.external = {name: i for i, name in enumerate(external_buffers(graph))}
        self._filled: dict[object, list[Value]] = defaultdict(list)  # each halo, with the readers that have filled it

    def kernels(self, node: Value) -> list[Kernel]:
        """What computes this node. A view needs nothing, and nor does a concat whose parts are in place."""
        if isinstance(node.op, View | Load) or 0 in node.shape:
            return []
        y, needs = self._placed(node, node.type.placed), node.needs.operands
        operands = [self._operand(x, need, y) for x, need in zip(node.operands, needs)]
        if isinstance(node.op, Store):
            x, target = node.operands[-1], node.op.target(node.type.placed)
            is_in_place = x.type.layout is not None and x.type.layout.buffer == target.buffer
            copies = [] if is_in_place else [(x, operands[-1], target)]
        elif isinstance(node.op, Assembly):
            parts = node.op.parts(node.operand_types, node.type.placed)
            copies = [each for each in zip(node.operands, operands, parts) if each[0].type.layout != each[2]]
        else:
            return [build_kernel(self.library, self.core, self._table, node.op, y, operands)]
        return [
            build_kernel(self.library, self.core, self._table, Copy(), self._placed(x, target), [source])
            for x, source, target in copies
            if 0 not in x.shape
        ]

    def preparation(self, node: Value) -> list[Kernel]:
        """What must be done by the end of the step before this node's: filling the halos that it reads."""
        kernels = []
        for x, need in zip(node.operands, node.needs.operands):
            key = (x.type.layout, x.shape, need.halo)
            if any(need.halo) and not any(reader.is_visible_in(node.owner) for reader in self._filled[key]):
                self._filled[key].append(node)
                kernels.append(Kernel(self.library, self.core, "fill_halo", self._table))
                fill_halo(kernels[-1], self._placed(x, x.type.placed), need)
        return kernels

    def address(self, x: Value) -> Pointer:
        return self._table(x.data).pointer if x.is_constant else self._placed(x, x.type.placed).pointer

    def _operand(self, x: Value, need: Need, y: MemRef) -> MemRef:
        if expansion := need.expansion:
            address = Pointer("weights", "u8") + self.store(x.data, expansion)
            return MemRef(address.cast(expansion.dtype), expansion.shape, dense_strides(expansion.shape))
        if x.is_constant:
            return self._constant(x.data, constant_order(x.type.rank, need, y.strides))
        return self._placed(x, x.type.placed)

    def _table(self, data: Array) -> MemRef:
        return self._constant(data, tuple(range(data.ndim)))

    def _constant(self, data: Array, order: Shape) -> MemRef:
        address = Pointer("weights", "u8") + self.store(data.transpose(order))
        return MemRef(address.cast(dtype_of(data.dtype)), data.shape, dense_strides(data.shape, order))

    def _placed(self, x: Value, layout: Layout) -> MemRef:
        if layout.buffer in self.external:
            buffer = Pointer(f"read_address(table + {self.external[layout.buffer]})", "u8", writable=True)
        else:
            buffer = Pointer("arena", "u8", writable=True) + self.table.offset(layout.buffer)
        offset = self.table.in_source(layout.offset)
        strides = list(layout.strides)
        if x.shape[1:2] == (1,):  # a single channel counts as contiguous
            strides[1] = 1
        return MemRef((buffer + offset * x.type.itemsize).cast(x.type.dtype), x.shape, tuple(strides), x.name)
