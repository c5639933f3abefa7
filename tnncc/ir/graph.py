"""The graph. networkx orders it and answers reachability; nodes keep their operands in order."""

import builtins
import itertools
import operator
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import networkx as nx

from tnncc import limits
from tnncc.errors import Error, ShapeError, located
from tnncc.ir.control import Assert, Block, Else, Next
from tnncc.ir.index import Condition, Index, Size, assuming
from tnncc.ir.needs import Needs
from tnncc.ir.op import Constant, Input, Measure, Op
from tnncc.ir.pixels import Preprocessing
from tnncc.ir.printer import (
    ConstantPrinter,
    print_attribute,
    print_condition,
    print_fields,
    print_name,
    print_size,
    print_type,
)
from tnncc.ir.sizes import depends_on_data, is_limit, noting, require, sizes_in, with_sizes
from tnncc.ir.types import Array, Shape, TensorType

OpT = TypeVar("OpT", bound=Op, covariant=True)
Wanted = TypeVar("Wanted", bound=Op)


@dataclass(eq=False, repr=False)
class Node(Generic[OpT]):
    """An op applied to operands. Each op has one result, so a node also stands for that value."""

    graph: "Graph"
    name: str
    op: OpT
    operands: tuple["Value", ...]
    layers: tuple[str, ...]  # the source model's layers that this node computes
    position: tuple[float, int]  # breaks ties in the topological order, which so follows the source
    known_type: TensorType | None = None
    known_data: Array | None = None
    owner: "Value | None" = None  # the branch or loop in whose body it is

    @property
    def type(self) -> TensorType:
        if self.known_type is None:
            raise ShapeError(f"the shape of %{self.name} is not known: run infer-shapes first")
        return self.known_type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def data(self) -> Array:
        if self.known_data is None:
            raise ShapeError(f"'{self.name}' must be a constant, but is only known at run time")
        return self.known_data

    @property
    def operand_types(self) -> list[TensorType]:
        return [operand.type for operand in self.operands]

    @property
    def is_constant(self) -> bool:
        return self.known_data is not None

    @property
    def is_computed(self) -> bool:
        return not isinstance(self.op, Input | Constant)

    @property
    def is_output(self) -> bool:
        return self in self.graph.outputs.values()

    @property
    def users(self) -> list["Value"]:
        return list(self.graph.edges.successors(self))

    @property
    def only_user(self) -> "Value | None":
        """The one node that reads this value, unless anything else needs it, or that node is in another body."""
        users = self.graph.edges.succ[self]
        if len(users) != 1 or self.is_output:
            return None
        (user,) = users
        return user if user.owner is self.owner or self.is_constant else None

    @property
    def owners(self) -> list["Value"]:
        """The branches and loops round it, from the innermost."""
        return [self.owner, *self.owner.owners] if self.owner else []

    def is_visible_in(self, owner: "Value | None") -> bool:
        """Whether the nodes of that body may read it."""
        return self.owner is None or (owner is not None and self.owner in (owner, *owner.owners))

    @property
    def needs(self) -> Needs:
        return self.op.needs(self.operand_types, self.type)

    @property
    def sizes(self) -> list[Size]:
        """The symbolic sizes that must be known before it runs."""
        return sizes_in(self.op.found.bound if isinstance(self.op, Measure) else (self.op, self.known_type))

    @property
    def layer_names(self) -> tuple[str, ...]:
        """What users know this node by: its source layers, or else its own name."""
        return self.layers or (self.name,)

    @property
    def label(self) -> str:
        """How errors name this node."""
        return f"layer '{self.layer_names[0]}' ({self.op.mnemonic})"

    def statement(self, operands: Iterable[str]) -> str:
        """Its line in the text form."""
        words = [f"{print_name(self.name)} = {self.op.mnemonic}({', '.join(operands)})", print_fields(self.op)]
        if self.known_type:
            words.append(f": {print_type(self.type)}")
        if self.layer_names != (self.name,):
            words.append(f"from {', '.join(map(print_attribute, self.layers))}")
        return " ".join(filter(None, words))

    def produced_by(self, kind: "builtins.type[Wanted]") -> "Node[Wanted] | None":
        return self if isinstance(self.op, kind) else None  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"%{self.name}: {self.known_type}"


Value = Node[Any]
_position = operator.attrgetter("position")
Conditions = dict[Condition, str]  # each with the layer that set it


@dataclass(eq=False, repr=False)
class Graph:
    """A model. Get one from `tnncc.load` or `tnncc.GraphBuilder`; `str(graph)` is its text form."""

    inputs: list[Value] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)
    preprocessing: Preprocessing | None = None
    addresses: dict[str, int] = field(default_factory=dict)  # each planned buffer's byte offset in the arena
    conditions: Conditions = field(default_factory=dict)  # on the inputs' sizes. They are checked on entry
    metadata: dict[str, str] = field(default_factory=dict)  # what its file says about it, such as class names

    def __post_init__(self) -> None:
        self.edges: nx.MultiDiGraph[Value] = nx.MultiDiGraph()  # operand -> user, keyed by operand index
        # The conditions of each body, and those on sizes that the data decides. They are checked during the pass.
        self.checks: dict[Value | None, Conditions] = defaultdict(dict)
        self._named: dict[str, Value] = {}
        self._suffixes: dict[str, int] = {}
        self._serial = itertools.count()
        self._order: list[Value] | None = None
        self._constant_bytes = 0

    def __iter__(self) -> Iterator[Value]:
        """The nodes, operands first. The graph may be edited meanwhile; new nodes are not visited."""
        if self._order is None:
            order = sorted(self.edges, key=_position)
            if not all(x.position < node.position for node in order for x in node.operands):
                order = list(nx.lexicographical_topological_sort(self.edges, key=_position))
            self._order = order
        return (node for node in self._order if node in self.edges)

    def __contains__(self, node: Value) -> bool:
        return node in self.edges

    def __len__(self) -> int:
        return len(self.edges)

    def __str__(self) -> str:
        return self.text()

    def text(self, weights: bytearray | None = None) -> str:
        """The text form, which `parser` reads back. The bytes of large constants are appended to `weights`."""
        print_constant = ConstantPrinter(weights)

        def operand(node: Value) -> str:
            return print_constant(node, node.type, node.data) if node.is_constant else print_name(node.name)

        def statements(owner: Value | None) -> Iterator[str]:
            yield from itertools.starmap(print_condition, self.checks[owner].items())
            for node in bodies[owner]:
                line = node.statement(map(operand, node.operands))
                if isinstance(node.op, Block):
                    yield from (f"{line} do {{", *(f"  {inner}" for inner in statements(node)), "}")
                else:
                    yield line

        bodies = self.bodies()
        inputs = ", ".join(f"{print_name(node.name)}: {print_type(node.type)}" for node in self.inputs)
        body = [print_attribute(self.preprocessing)] if self.preprocessing else []
        body += [f"metadata {print_attribute(key)} = {print_attribute(text)}" for key, text in self.metadata.items()]
        body += [print_condition(condition, layer) for condition, layer in self.conditions.items()]
        body += statements(None)
        body += [f"buffer {print_attribute(buffer)} at {address}" for buffer, address in self.addresses.items()]
        outputs = ", ".join(
            print_name(name) if node.name == name and not node.is_constant else f"{print_name(name)} = {operand(node)}"
            for name, node in self.outputs.items()
        )
        sizes = "".join(f"{print_size(size)}\n" for size in self.sizes)
        return sizes + "\n  ".join([f"graph({inputs}) -> ({outputs}) {{", *body]) + "\n}\n"

    def computed(self) -> list[Value]:
        return [node for node in self if node.is_computed]

    def with_op(self, kind: type[Wanted]) -> list[Node[Wanted]]:
        """In the order of their positions. That needs no topological sort, so it is cheap while a graph is built."""
        return sorted((node for node in self.edges if isinstance(node.op, kind)), key=_position)

    def bodies(self) -> dict[Value | None, list[Value]]:
        """The computed nodes that each branch or loop owns. Those outside any are under None."""
        bodies = defaultdict(list)
        for node in self.computed():
            bodies[node.owner].append(node)
        return bodies

    @property
    def blocks(self) -> list[Node[Block]]:
        return self.with_op(Block)

    @property
    def input_sizes(self) -> list[Size]:
        """The symbolic sizes that callers choose."""
        return sizes_in(*(x.shape for x in self.inputs))

    @property
    def measures(self) -> list[Node[Measure]]:
        return self.with_op(Measure)

    @property
    def sizes(self) -> list[Size]:
        """Those of the inputs, and then those that depend on the data, in the order in which they are found."""
        return [*self.input_sizes, *(node.op.found for node in self.measures)]

    def facts(self, owner: Value | None = None) -> Iterable[Condition]:
        """The conditions that hold in a body."""
        owners = [owner, *owner.owners] if owner else []
        checks = [own for each in (*owners, None) if (own := self.checks.get(each))]
        return ChainMap(self.conditions, *checks) if checks else self.conditions

    @contextmanager
    def noting(self, layer: str, owner: Value | None = None) -> Iterator[None]:
        """Assumes the conditions so far, and keeps those that are required meanwhile, unless that ends in an error."""
        with assuming(self.facts(owner)), noting(always_runs=owner is None) as conditions:
            yield
        self.keep(conditions, layer, owner)

    def keep(self, conditions: Iterable[Condition], layer: str, owner: Value | None) -> None:
        for condition in conditions:
            is_checked_later = owner is not None or depends_on_data(condition)
            (self.checks[owner] if is_checked_later else self.conditions).setdefault(condition, layer)

    def require(self, condition: Condition, layer: str, owner: Value | None = None) -> None:
        """Keeps `condition` for that layer, unless the bounds of its sizes make it redundant."""
        if owner is not None or depends_on_data(condition):
            if (truth := condition.simplified) is not True:  # one that is false is an error only if it is reached
                self.checks[owner].setdefault(truth if isinstance(truth, Condition) else condition, layer)
        elif is_limit(condition):
            self.conditions.setdefault(condition, layer)
        else:
            with self.noting(layer), located(f"layer '{layer}'"):
                require(condition.simplified, f"it needs {condition!r}")

    def substitute(self, sizes: Mapping[Size, Index]) -> None:
        """Puts numbers or other sizes in place of these `sizes`, everywhere."""
        for owner, conditions in [(None, self.conditions), *self.checks.items()]:
            before = dict(conditions)
            conditions.clear()
            for condition, layer in before.items():
                self.require(with_sizes(condition, sizes), layer, owner)
        for node in self:
            if not sizes_in(node.op, node.known_type):
                continue
            node.op, node.known_type = with_sizes((node.op, node.known_type), sizes)
            # Other bounds may simplify a shape rule otherwise than its old result, and the verifier compares forms.
            if node.is_computed and all(x.known_type for x in (node, *node.operands)) and node.type.is_symbolic:
                with located(node.label), self.noting(node.layer_names[0], node.owner):
                    node.known_type = node.type.replace(shape=node.op.result_type(node.operand_types).shape)

    def find(self, name: str) -> Value | None:
        return self._named.get(name)

    def add(
        self,
        op: Op,
        operands: Sequence[Value],
        type: TensorType | None,
        name: str,
        layers: Sequence[str] = (),
        near: Value | None = None,
        data: Array | None = None,
        owner: Value | None = None,
    ) -> Value:
        """Add a node, just after `near` and in its body, or else last and in `owner`'s. A taken name gets a suffix."""
        limits.check("the number of nodes", len(self) + 1, limits.NODES)
        if data is not None:
            self._constant_bytes += data.nbytes
            limits.check("the size in bytes of all constants", self._constant_bytes, limits.CONSTANT_BYTES)
        serial = next(self._serial)
        position = (near.position[0] if near else serial, serial)
        node = Node(self, self._unused_name(name), op, (), tuple(layers), position, type, data)
        node.owner = near.owner if near else owner
        if data is not None and node.owner:  # any body may read a constant
            self.move_before(node, node.owners[-1])
        self._named[node.name] = node
        self.edges.add_node(node)
        self.set_operands(node, operands)
        if isinstance(op, Input):
            self.inputs.append(node)
        return node

    def move_before(self, node: Value, block: Value) -> None:
        """Takes `node` out of a body, and puts it in front of that branch or loop."""
        block = block.operands[0] if isinstance(block.op, Else) else block
        node.owner = block.owner
        node.position = (block.position[0] - 0.5, next(self._serial))
        self._order = None

    def rename(self, node: Value, name: str) -> None:
        del self._named[node.name]
        node.name = self._unused_name(name)
        self._named[node.name] = node

    def set_operands(self, node: Value, operands: Sequence[Value]) -> None:
        if any(operand not in self.edges for operand in operands):
            raise Error(f"an operand of {node.label} belongs to another graph")
        for index, operand in enumerate(node.operands):
            self.edges.remove_edge(operand, node, index)
        node.operands = tuple(operands)
        for index, operand in enumerate(operands):
            self.edges.add_edge(operand, node, index)
        self._order = None

    def replace_uses(self, old: Value, new: Value, users: Iterable[Value]) -> None:
        for user in users:
            self.set_operands(user, [new if operand is old else operand for operand in user.operands])

    def replace_outputs(self, old: Value, new: Value) -> None:
        if old.is_output:
            self.outputs = {name: new if value is old else value for name, value in self.outputs.items()}

    def erase_if_dead(self, node: Value) -> None:
        """Remove `node` if nothing needs it, and then whatever only it needed."""
        pending = [node]
        while pending:
            node = pending.pop()
            stays = node.op.has_effect or isinstance(node.op, Input)
            if node in self and not (stays or self.edges.succ[node] or node.is_output):
                self.erase(node)
                pending.extend(node.operands)

    def erase(self, node: Value) -> None:
        """Remove a node that nothing reads."""
        self.edges.remove_node(node)
        self.checks.pop(node, None)
        del self._named[node.name]
        self._constant_bytes -= node.data.nbytes if node.is_constant else 0

    def erase_block(self, block: Value) -> None:
        """Remove a branch or a loop with its body, whose results nothing may read."""
        for node in [*(node for node in self if block in node.owners), block]:
            self.erase(node)

    def erase_dead(self) -> None:
        """Remove all that no output needs. Inputs stay."""
        needed = self.needed(self.outputs.values())
        for node in self:
            if node not in needed and not isinstance(node.op, Input):
                self.erase(node)

    def needed(self, results: Iterable[Value]) -> set[Value]:
        """All that must run to give these `results`, and to make the checks on the way."""
        measures = {node.op.found: node for node in self.measures}
        asserts = self.with_op(Assert)

        def checks(owner: Value | None) -> list[Value]:
            measured = [measures[size] for size in sizes_in(*self.checks.get(owner, ())) if size in measures]
            return measured + [node for node in asserts if node.owner is owner]

        found, pending = set(), [*results, *checks(None)]
        while pending:
            if (node := pending.pop()) in found:
                continue
            found.add(node)
            pending += [*node.operands, *node.owners[:1]]
            pending += [user for user in node.users if isinstance(user.op, Next) and user.operands[0] is node]
            if measures:
                pending += [measures[size] for size in node.sizes if size in measures]
            if isinstance(node.op, Block):
                pending += checks(node)
        return found

    def upstream(self, nodes: Iterable[Value]) -> set[Value]:
        """`nodes` and all that they depend on."""
        return {node for layer in nx.bfs_layers(self.edges.reverse(copy=False), list(nodes)) for node in layer}

    def downstream(self, nodes: Iterable[Value]) -> set[Value]:
        """`nodes` and all that depends on them."""
        return {node for layer in nx.bfs_layers(self.edges, list(nodes)) for node in layer}

    def copy(self, sizes: Mapping[Size, Index] = {}) -> "Graph":
        """A graph that can be edited apart from this one, with numbers or other sizes in place of these `sizes`.

        Constant data is shared, as nothing writes to it.
        """
        counterpart = Graph(
            preprocessing=self.preprocessing, addresses=dict(self.addresses), metadata=dict(self.metadata)
        )
        counterpart.conditions = dict(self.conditions)
        counterparts = counterpart.include(self, self)
        counterpart.inputs = [counterparts[node] for node in self.inputs]
        counterpart.outputs = {name: counterparts[node] for name, node in self.outputs.items()}
        if sizes:
            counterpart.substitute(sizes)
        return counterpart

    def include(self, other: "Graph", nodes: Iterable[Value], given: Mapping[Value, Value] = {}) -> dict[Value, Value]:
        """Adds copies of some nodes of another graph, with their checks. `given` has those that are here already."""
        copies = dict(given)
        self.checks[None] |= other.checks[None]
        for node in nodes:
            operands, owner = [copies[x] for x in node.operands], copies[node.owner] if node.owner else None
            copies[node] = self.add(
                node.op, operands, node.known_type, node.name, node.layers, data=node.known_data, owner=owner
            )
            if node in other.checks:
                self.checks[copies[node]] = dict(other.checks[node])
        return copies

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self._named:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}.{self._suffixes[stem]}"
        return name
