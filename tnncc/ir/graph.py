"""The graph. networkx orders it and answers reachability; nodes keep their operands in order."""

import builtins
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import networkx as nx

from tnncc import limits
from tnncc.errors import Error, ShapeError, located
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
from tnncc.ir.sizes import is_limit, noting, require, sizes_in, with_sizes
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
    position: tuple[int, int]  # breaks ties in the topological order, which so follows the source
    known_type: TensorType | None = None
    known_data: Array | None = None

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
        """The one node that reads this value, unless anything else needs it."""
        users = self.graph.edges.succ[self]
        return next(iter(users)) if len(users) == 1 and not self.is_output else None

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


@dataclass(eq=False, repr=False)
class Graph:
    """A model. Get one from `tnncc.load` or `tnncc.GraphBuilder`; `str(graph)` is its text form."""

    inputs: list[Value] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)
    preprocessing: Preprocessing | None = None
    addresses: dict[str, int] = field(default_factory=dict)  # each planned buffer's byte offset in the arena
    conditions: dict[Condition, str] = field(
        default_factory=dict
    )  # on the symbolic sizes, with the layer that set each
    metadata: dict[str, str] = field(default_factory=dict)  # what its file says about it, such as class names

    def __post_init__(self) -> None:
        self.edges: nx.MultiDiGraph[Value] = nx.MultiDiGraph()  # operand -> user, keyed by operand index
        self._named: dict[str, Value] = {}
        self._suffixes: dict[str, int] = {}
        self._serial = itertools.count()
        self._order: list[Value] | None = None
        self._constant_bytes = 0

    def __iter__(self) -> Iterator[Value]:
        """The nodes, operands first. The graph may be edited meanwhile; new nodes are not visited."""
        if self._order is None:
            self._order = list(nx.lexicographical_topological_sort(self.edges, key=lambda node: node.position))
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

        inputs = ", ".join(f"{print_name(node.name)}: {print_type(node.type)}" for node in self.inputs)
        body = [print_attribute(self.preprocessing)] if self.preprocessing else []
        body += [f"metadata {print_attribute(key)} = {print_attribute(text)}" for key, text in self.metadata.items()]
        body += [print_condition(condition, layer) for condition, layer in self.conditions.items()]
        body += [node.statement(map(operand, node.operands)) for node in self.computed()]
        body += [f"buffer {print_attribute(buffer)} at {address}" for buffer, address in self.addresses.items()]
        outputs = ", ".join(
            print_name(name) if node.name == name and not node.is_constant else f"{print_name(name)} = {operand(node)}"
            for name, node in self.outputs.items()
        )
        sizes = "".join(f"{print_size(size)}\n" for size in self.sizes)
        return sizes + "\n  ".join([f"graph({inputs}) -> ({outputs}) {{", *body]) + "\n}\n"

    def computed(self) -> list[Value]:
        return [node for node in self if node.is_computed]

    @property
    def input_sizes(self) -> list[Size]:
        """The symbolic sizes that callers choose."""
        return sizes_in(*(x.shape for x in self.inputs))

    @property
    def measures(self) -> list[Node[Measure]]:
        return [node for node in self if isinstance(node.op, Measure)]

    @property
    def sizes(self) -> list[Size]:
        """Those of the inputs, and then those that depend on the data, in the order in which they are found."""
        return [*self.input_sizes, *(node.op.found for node in self.measures)]

    @contextmanager
    def noting(self, layer: str) -> Iterator[None]:
        """Assumes the conditions so far, and keeps those that are required meanwhile, unless that ends in an error."""
        with assuming(self.conditions), noting() as conditions:
            yield
        for condition in conditions:
            self.conditions.setdefault(condition, layer)

    def require(self, condition: Condition, layer: str) -> None:
        """Keeps `condition` for that layer, unless the bounds of its sizes make it redundant."""
        if is_limit(condition):
            self.conditions.setdefault(condition, layer)
            return
        with self.noting(layer), located(f"layer '{layer}'"):
            require(condition.simplified, f"it needs {condition!r}")

    def substitute(self, sizes: Mapping[Size, Index]) -> None:
        """Puts numbers or other sizes in place of these `sizes`, everywhere."""
        conditions = dict(self.conditions)
        self.conditions.clear()
        for condition, layer in conditions.items():
            self.require(with_sizes(condition, sizes), layer)
        for node in self:
            if not sizes_in(node.op, node.known_type):
                continue
            node.op, node.known_type = with_sizes((node.op, node.known_type), sizes)
            # Other bounds may simplify a shape rule otherwise than its old result, and the verifier compares forms.
            if node.is_computed and all(x.known_type for x in (node, *node.operands)) and node.type.is_symbolic:
                with located(node.label), self.noting(node.layer_names[0]):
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
    ) -> Value:
        """Add a node, ordered just after `near` or else last. A taken name gets a suffix."""
        limits.check("the number of nodes", len(self) + 1, limits.NODES)
        if data is not None:
            self._constant_bytes += data.nbytes
            limits.check("the size in bytes of all constants", self._constant_bytes, limits.CONSTANT_BYTES)
        serial = next(self._serial)
        position = (near.position[0] if near else serial, serial)
        node = Node(self, self._unused_name(name), op, (), tuple(layers), position, type, data)
        self._named[node.name] = node
        self.edges.add_node(node)
        self.set_operands(node, operands)
        if isinstance(op, Input):
            self.inputs.append(node)
        return node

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
            if node in self and not (self.edges.succ[node] or node.is_output or isinstance(node.op, Input | Measure)):
                self._erase(node)
                pending.extend(node.operands)

    def _erase(self, node: Value) -> None:
        self.edges.remove_node(node)
        del self._named[node.name]
        self._constant_bytes -= node.data.nbytes if node.is_constant else 0

    def erase_dead(self) -> None:
        """Remove all that no output needs. Inputs stay."""
        for node in self:
            self.erase_if_dead(node)
        for measure in reversed(self.measures):
            if measure.op.found not in {size for node in self for size in node.sizes}:
                self._erase(measure)
                self.erase_if_dead(measure.operands[0])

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
        counterparts: dict[Value, Value] = {}
        for node in self:
            operands = [counterparts[x] for x in node.operands]
            counterparts[node] = counterpart.add(
                node.op, operands, node.known_type, node.name, node.layers, data=node.known_data
            )
        counterpart.inputs = [counterparts[node] for node in self.inputs]
        counterpart.outputs = {name: counterparts[node] for name, node in self.outputs.items()}
        if sizes:
            counterpart.substitute(sizes)
        return counterpart

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self._named:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}.{self._suffixes[stem]}"
        return name
