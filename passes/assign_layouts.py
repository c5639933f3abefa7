"""Decides where every value lives, so that as little as possible is ever copied.

Images are channels-last. A view is its operand's memory with other strides; the parts of a concat are computed
straight into it, as the results of a branch are into their merge; a padded convolution's input gets a halo; and an
output is written straight into the caller's array. A `copy` is inserted only where a kernel could not otherwise read
or write what it must.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence

from tnncc.ir.bodies import storages
from tnncc.ir.control import Append, Loop, Next, Variable, Yield
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import round_up
from tnncc.ir.memory import external_buffers, input_buffer, output_buffer
from tnncc.ir.needs import Need
from tnncc.ir.op import Assembly, View
from tnncc.ir.ops.shape import Copy
from tnncc.ir.sizes import generous, sizes_in
from tnncc.ir.strides import dense_strides, innermost
from tnncc.ir.types import ALIGNMENT, NO_PADS, Layout, Pads, Shape
from tnncc.passes.manager import Context, graph_pass

_COLLIDING_PITCH = 1024
_NO_NEED = Need()


def _meets(need: Need, shape: Shape, layout: Layout) -> bool:
    def has(axis: int, stride: int) -> bool:
        return shape[axis] == 1 or layout.strides[axis] == stride

    return (
        (need.contiguous is None or has(need.contiguous, 1))
        and all(wanted <= present for wanted, present in zip(need.halo, layout.halo))
        and (not need.gapless or has(3, shape[1]))
        and (not need.row_major or all(map(has, range(len(shape)), dense_strides(shape))))
    )


def _order_of(shape: Shape, layout: Layout) -> Shape:
    """Axes from outermost to innermost. Those with no stride of their own go outside."""
    weight = [
        abs(generous(stride)) if extent != 1 and stride else math.inf for extent, stride in zip(shape, layout.strides)
    ]
    return tuple(sorted(range(len(shape)), key=lambda axis: -weight[axis]))


def _dense(buffer: str, shape: Shape, order: Sequence[int] | None = None, halo: Pads = NO_PADS) -> Layout:
    if not any(halo):
        return Layout(buffer, dense_strides(shape, order))
    top, left, bottom, right = halo
    order = innermost(1, 4) if order and order[-1] == 1 else None
    strides = dense_strides((*shape[:2], top + shape[2] + bottom, left + shape[3] + right), order)
    return Layout(buffer, strides, top * strides[2] + left * strides[3], halo)


def _larger(a: Pads, b: Pads) -> Pads:
    return (max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3]))


class _LayoutAssigner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.buffers = 0
        self.external = set(external_buffers(graph))
        self.needs = functools.cache(lambda node: node.needs)
        self.channels_last: set[Value] = set()
        self.orders: dict[Value, Shape] = {}
        self.halos: dict[Value, Pads] = defaultdict(lambda: NO_PADS)
        self.homes: dict[Value, Layout] = {}
        self.fills: dict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
        self.copies: dict[Value, list[Value]] = defaultdict(list)

    def run(self) -> None:
        for index, node in enumerate(self.graph.inputs):
            self.homes[node] = _dense(input_buffer(index), node.shape)
        self._gather_wishes()
        self._place_storages()
        self._choose_orders()
        for index, name in enumerate(self.graph.outputs):
            self._place_output(name, output_buffer(index))
        self._place_yielded()
        self._place_parts()
        for node in self.graph:
            if not node.is_constant:
                self._settle(node)

    def _gather_wishes(self) -> None:
        """Backward: which values their readers would like channels-last, and with what halo."""
        for node in reversed(self.graph.computed()):
            for x, need in zip(node.operands, self.needs(node).operands):
                if x.type.rank == 4 and (need.contiguous == 1 or (need.like_result and node in self.channels_last)):
                    self.channels_last.add(x)
                passes_halo_on = isinstance(node.op, View) and node.op.keeps_halo(x.shape)
                self.halos[x] = _larger(self.halos[x], self.halos[node] if passes_halo_on else need.halo)

    def _place_storages(self) -> None:
        """The nodes that share storage are each dense in one buffer, which is an output's array if it can be."""
        outputs = list(self.graph.outputs.values())
        for group in storages(self.graph):
            is_stack = isinstance(group[0].op, Append)
            order = None if is_stack or self.channels_last.isdisjoint(group) else innermost(1, 4)
            given = [index for index, y in enumerate(outputs) if y in group]
            self.buffers += 1
            buffer = output_buffer(given[0]) if len(given) == 1 and not order else f"b{self.buffers}"
            self.homes |= {node: _dense(buffer, node.shape, order) for node in group}

    def _choose_orders(self) -> None:
        """Forward: the order of each value's axes, were it to have a buffer of its own."""
        drafts = dict(self.homes)
        for node in self.graph.computed():
            rank, need = node.type.rank, self.needs(node).result
            x = node.operands[0]
            if node in self.homes:
                continue
            if isinstance(node.op, View) and x in drafts and (view := node.op.view(x.shape, drafts[x])):
                drafts[node] = view
                continue
            alike = [x for x in node.operands if x in drafts and x.type.rank == rank and not isinstance(node.op, View)]
            if need.order is not None:
                order = need.order
            elif need.contiguous is not None or (node in self.channels_last and not need.row_major):
                order = innermost(1 if need.contiguous is None else need.contiguous, rank)
            elif alike and not need.row_major:
                largest = max(alike, key=lambda x: generous(x.type.size))
                order = _order_of(largest.shape, drafts[largest])
            else:
                order = tuple(range(rank))
            self.orders[node], drafts[node] = order, _dense("", node.shape, order)

    def _can_live_at(self, node: Value, layout: Layout) -> bool:
        is_unplaced = node.is_computed and not isinstance(node.op, View) and node not in self.homes
        # A stride may depend on a count that is only found later.
        is_known = {*self.graph.input_sizes, *node.sizes}.issuperset(sizes_in(layout))
        return is_unplaced and is_known and _meets(self.needs(node).result, node.shape, layout)

    def _suits_readers(self, node: Value, layout: Layout) -> bool:
        return _meets(Need(1 if node in self.channels_last else None, halo=self.halos[node]), node.shape, layout)

    def _before_views(self, value: Value, home: Layout) -> tuple[Value, Value | None, Layout]:
        """The value before the views that lead to `value`, the first of them, and the layout that would give `home`."""
        reader = None
        while isinstance(value.op, View) and (reader is None or value.only_user):
            if not (source := value.op.source(value.operands[0].shape, home)):
                break
            value, reader, home = value.operands[0], value, source
        return value, reader, home

    def _place_output(self, name: str, buffer: str) -> None:
        """Where views lead to an output, such as the last reshapes, the value before them can live in its array."""
        value, reader = self.graph.outputs[name], None
        home = _dense(buffer, value.shape)
        if self.homes.get(value) == home:
            return
        if list(self.graph.outputs.values()).count(value) == 1:
            value, reader, home = self._before_views(value, home)
        if not (self._can_live_at(value, home) and self._suits_readers(value, home)):
            original, value = value, self._copy(value, None, value)
            if reader:
                self.graph.replace_uses(original, value, [reader])
            else:
                self.graph.outputs[name] = value
        self.homes[value] = home

    def _place_yielded(self) -> None:
        for node in self.graph:
            if isinstance(node.op, Yield):
                x, _, home = self._before_views(node.operands[0], self.homes[node])
                if x.owner is node.owner and self._can_live_at(x, home) and self._suits_readers(x, home):
                    self.homes[x] = home

    def _place_parts(self) -> None:
        """Each operand of a concat is offered to it, and the concat gets the halo that its parts need."""
        assemblies = [node for node in self.graph if isinstance(node.op, Assembly)]
        for node in assemblies:
            if node.op.shares_halo:
                for x in node.operands:
                    self.halos[node] = _larger(self.halos[node], self.halos[x] if x in self.orders else NO_PADS)
        for node in reversed(assemblies):
            home = self.homes.setdefault(node, self.homes.get(node) or self._own_buffer(node))
            for x, part in zip(node.operands, node.op.parts(node.operand_types, home)):
                if x.owner is node.owner and self._can_live_at(x, part) and self._suits_readers(x, part):
                    self.homes[x] = part

    def _own_buffer(self, node: Value, room: Shape | None = None) -> Layout:
        self.buffers += 1
        shape = room or node.shape
        # Pixels a large power of two apart would all fall in the same few sets of the cache.
        collides = len(shape) == 4 and shape[1] * node.type.itemsize % _COLLIDING_PITCH == 0 and shape[3] != 1
        if collides and all(self.needs(x).result.contiguous == 1 for x in (node, *node.users)):
            shape = (shape[0], shape[1] + ALIGNMENT // node.type.itemsize, *shape[2:])
        return _dense(f"b{self.buffers}", shape, self.orders[node], self.halos[node])

    def _copy(self, x: Value, order: Shape | None, near: Value) -> Value:
        return self.graph.add(Copy(order), [x], x.type.bare, f"{x.name}.copy", x.layers, near=near)

    def _settle(self, node: Value) -> None:
        """Forward: fix `node`'s layout, after copying each operand that its kernel could not read."""
        operands = [self._readable(x, need, node) for x, need in zip(node.operands, self.needs(node).operands)]
        if isinstance(node.op, Next) and self._is_in_a_variable(operands[1]):  # which another `next` may overwrite
            operands[1] = self._settled_copy(operands[1], tuple(range(node.type.rank)), node)
        if isinstance(node.op, View):
            operands = [self._viewable(node, *operands)]
            layout = node.op.view(operands[0].shape, operands[0].type.placed)
        else:
            layout = self.homes.get(node) or self._own_buffer(node)
        if tuple(operands) != node.operands:
            self.graph.set_operands(node, operands)
        node.known_type = node.type.replace(layout=layout)

    def _is_in_a_variable(self, x: Value) -> bool:
        variables = (home.buffer for node, home in self.homes.items() if isinstance(node.op, Variable))
        return x.type.layout is not None and x.type.layout.buffer in variables

    def _settled_copy(self, x: Value, order: Shape, reader: Value, need: Need = _NO_NEED) -> Value:
        """A copy for a branch is made in it, so that it costs nothing unless the branch is taken."""
        branches = [owner for owner in reader.owners if owner not in x.owners and not isinstance(owner.op, Loop)]
        copy = self._copy(x, order, reader if branches else x)
        self.orders[copy] = order
        self.halos[copy] = _larger(need.halo, self.halos[x]) if any(need.halo) else NO_PADS
        room = list(x.shape)
        if need.aligned:
            room[order[-1]] = round_up(room[order[-1]], ALIGNMENT // x.type.itemsize)
        copy.known_type = copy.type.replace(layout=self._own_buffer(copy, tuple(room)))
        self.copies[x].append(copy)
        return copy

    def _readable(self, x: Value, need: Need, reader: Value) -> Value:
        if x.is_constant and not (any(need.halo) or need.overread):
            return x
        for candidate in (x, *(copy for copy in self.copies[x] if copy.is_visible_in(reader.owner))):
            layout = candidate.type.layout
            if not layout or (need.overread and layout.buffer in self.external):
                continue
            if _meets(need, x.shape, layout) and self._claim_halo(candidate, need):
                return candidate
        order = tuple(range(x.type.rank)) if need.contiguous is None else innermost(need.contiguous, x.type.rank)
        copy = self._settled_copy(x, order, reader, need)
        self._claim_halo(copy, need)
        return copy

    def _claim_halo(self, x: Value, need: Need) -> bool:
        """Readers may share a halo only if they agree on what each channel's border holds."""
        if not any(need.halo):
            return True
        layout = x.type.placed
        wanted = {layout.offset + c * layout.strides[1]: (need.fill[c % len(need.fill)],) for c in range(x.shape[1])}
        claimed = self.fills[layout.buffer]
        if any(claimed.get(channel, fill) != fill for channel, fill in wanted.items()):
            return False
        claimed.update(wanted)
        return True

    def _viewable(self, node: Value, x: Value) -> Value:
        """`x`, or a copy of it in an order from which `node` is a view, and channels-last if that is wanted."""
        if x.type.layout and node.op.view(x.shape, x.type.layout):
            return x
        if node in self.channels_last and (source := node.op.source(x.shape, _dense("", node.shape, innermost(1, 4)))):
            return self._settled_copy(x, _order_of(x.shape, source), node)
        return self._settled_copy(x, tuple(range(x.type.rank)), node)


@graph_pass("assign-layouts")
def assign_layouts(graph: Graph, context: Context) -> None:
    """Give every value a buffer and strides: channels-last, with halos, and with concats and views for free."""
    _LayoutAssigner(graph).run()
