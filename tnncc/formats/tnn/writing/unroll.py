"""TNN has no branches or loops. So a loop is unrolled, and a choice that is made at run time becomes a `where`."""

from collections.abc import Sequence

from tnncc import limits
from tnncc.errors import UnsupportedError, located
from tnncc.ir import ops
from tnncc.ir.bodies import storages
from tnncc.ir.builder import Builder
from tnncc.ir.control import Append, Assert, Block, Else, Load, Loop, Next, Store, Variable
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Index, Size, minimum, surely
from tnncc.ir.op import Constant, Measure
from tnncc.ir.sizes import with_sizes


def unrolled(graph: Graph) -> Graph:
    if not graph.blocks:
        return graph
    graph = graph.copy()
    graph.erase_dead()
    return _Unroller(graph).run()


class _Unroller:
    """Runs the graph as the interpreter would, but with nodes of a new graph for values."""

    def __init__(self, source: Graph) -> None:
        self.source = source
        self.bodies = source.bodies()
        self.b = Builder(Graph(preprocessing=source.preprocessing, conditions=dict(source.conditions)))
        self.values = {x: self.b.input(x.name, x.type) for x in source.inputs}
        self.sizes: dict[Size, Index] = {}
        self.storage_of = {node: group[0] for group in storages(source) for node in group}
        self.stored: dict[Value, Value] = {}
        self.rows: dict[Value, list[Value]] = {}
        self.within_count: set[Value] = set()  # conditions that come at run time, of trips that a count still allows
        self.steps = 0

    def run(self) -> Graph:
        for node in self.source:
            if node.is_constant:
                self.values[node] = self.b.graph.add(Constant(), (), node.type, node.name, data=node.data)
        self._body(None, None)
        self.b.graph.outputs = {name: self.values[y] for name, y in self.source.outputs.items()}
        return self.b.graph

    def _body(self, owner: Value | None, guard: Value | None) -> None:
        """With a `guard`, whether the body runs is known only at run time."""
        self.steps += 1 + len(self.bodies[owner])
        limits.check("the number of layers, with loops unrolled,", self.steps, limits.LAYERS)
        for node in sorted(self.bodies[owner], key=lambda node: isinstance(node.op, Next)):
            self.b.stem, self.b.layers = node.name, node.layer_names
            if isinstance(node.op, Block):
                self._block(node)
            elif not isinstance(node.op, Assert):
                with located(node.label):
                    self.values[node] = self._value(node, guard)

    def _block(self, node: Value) -> None:
        if not isinstance(node.op, Loop):
            condition = self.values[node.operands[0]]
            self.values[node] = self.b(ops.Not(), condition) if isinstance(node.op, Else) else condition
            if not self.values[node].is_constant:
                self._body(node, self.values[node] if isinstance(node.op, Else) else None)
            elif self.values[node].data.all():
                self._body(node, None)
            return
        self.rows |= {each: [] for each in self.bodies[node] if isinstance(each.op, Append)}
        while not (going := self.stored[self.storage_of[node.operands[0]]]).is_constant or going.data.all():
            if not (going.is_constant or going in self.within_count):
                raise UnsupportedError(f"{node.label}: TNN's format cannot express a count that depends on the data")
            self._body(node, None if going.is_constant else going)

    def _value(self, node: Value, guard: Value | None) -> Value:
        b, storage = self.b, self.storage_of.get(node, node)
        if isinstance(node.op, Load):
            rows = self.rows.get(storage)
            return (
                ops.stack(b, rows) if rows else self.stored.get(storage) or b.empty(with_sizes(node.type, self.sizes))
            )
        op, operands = node.op, [self.values[x] for x in node.operands]
        x = operands[-1]
        if isinstance(op, Measure):
            if not x.is_constant:
                raise UnsupportedError("TNN's format cannot express a size that depends on the data")
            size, bound = max(x.data.item(), 0), op.found.bound
            self.sizes[op.found] = size if bound is None else minimum(size, with_sizes(bound, self.sizes))
        elif isinstance(op, Append):
            self.rows[storage].append(x)
        elif isinstance(op, Store):
            self.stored[storage] = self._guarded(node, guard, x) if guard and not isinstance(op, Variable) else x
        else:
            return self._computed(node, operands)
        return x

    def _guarded(self, node: Value, guard: Value, new: Value) -> Value:
        """What `node` stores if the `guard` holds, and otherwise what was there."""
        storage = self.storage_of[node]
        old, is_loop = self.stored[storage], isinstance(node.op, Next)
        if is_loop and node.owner and storage is node.owner.operands[0]:  # its condition
            if new.is_constant and not new.data.all():
                return new
            both = self.b(ops.And(), guard, new)
            if new in self.within_count or new.is_constant:
                self.within_count.add(both)
            return both
        if is_loop and _counts_trips(node):  # a trip that does not happen may count all the same
            return new
        if new.shape != old.shape:
            raise UnsupportedError("TNN's format cannot express a size that depends on the data")
        return self.b(ops.Where(), ops.reshape(self.b, guard, ()), new, old)

    def _computed(self, node: Value, operands: Sequence[Value]) -> Value:
        op = with_sizes(node.op, self.sizes)
        if isinstance(op, ops.And) and operands[1].is_constant and operands[1].type.size == 1 and not node.shape:
            self.within_count.add(operands[0])
            return operands[0] if operands[1].data.all() else operands[1]
        takes_one = isinstance(op, ops.Gather) and operands[1].is_constant and not operands[1].shape
        if takes_one and (index := operands[1].data.item()) >= 0 and surely(index < operands[0].shape[op.axis]):
            return ops.pick(self.b, operands[0], index, op.axis)
        result = self.b(op, *operands)
        if result.is_computed:
            self.b.graph.rename(result, node.name)
        return result


def _counts_trips(node: Value) -> bool:
    """Whether this `next` adds a constant to its variable, whose last value nothing reads."""
    variable, new = node.operands
    is_sum = isinstance(new.op, ops.Add) and new.operands[1].is_constant and new.operands[0].operands == (variable,)
    return is_sum and not node.users
