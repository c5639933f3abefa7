"""Local rewrites. A pattern matches at one node, and edits only through the `Rewriter`."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tnncc.errors import located
from tnncc.ir.builder import Builder, can_fold
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import assuming
from tnncc.ir.op import Empty, Op
from tnncc.ir.sizes import noting

Trace = Callable[[str], None]

_REWRITES_PER_NODE = 200  # far more than any rule set needs, so passing it means that rules undo each other


class Rewriter(Builder):
    """Builds next to the node that is being rewritten, and keeps names and source layers through a replacement."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.created: list[Value] = []
        self.touched: list[Value] = []
        self.reason = ""

    def focus(self, node: Value) -> None:
        self.stem = node.name
        self.layers = node.layers
        self.near = node
        self.created = []
        self.touched = []
        self.reason = ""

    def add(self, *arguments: Any, **options: Any) -> Value:
        self.created.append(super().add(*arguments, **options))
        return self.created[-1]

    def absorb(self, *nodes: Value) -> None:
        """Credit the nodes built from here on to the source layers of `nodes` as well."""
        earlier = [layer for node in nodes for layer in node.layer_names]
        self.layers = tuple(dict.fromkeys([*earlier, *(self.layers or (self.stem,))]))

    def decline(self, reason: str) -> None:
        """Record why a pattern that found its shape of graph must not fire."""
        self.reason = reason

    def replace(self, old: Value, new: Value) -> None:
        assert (new.shape, new.type.dtype) == (old.shape, old.type.dtype), f"{old} is replaced by {new}"
        self.graph.replace_uses(old, new, [user for user in old.users if user not in self.created])
        self.graph.replace_outputs(old, new)
        sources = old.operands
        self.graph.erase_if_dead(old)
        if new in self.created and old not in self.graph:
            self.graph.rename(new, old.name)
        self.touched += [new, *new.users, *self.created, *sources]

    def finish(self) -> None:
        for node in reversed(self.created):
            self.graph.erase_if_dead(node)


@dataclass(frozen=True)
class Pattern:
    roots: tuple[type[Op], ...]
    rewrite: Callable[[Any, Rewriter], None]

    @property
    def name(self) -> str:
        return self.rewrite.__name__


def pattern(*roots: type[Op]) -> Callable[[Callable[[Any, Rewriter], None]], Pattern]:
    """Declare a rewrite that is tried at each node whose op is one of `roots`."""
    return lambda rewrite: Pattern(roots, rewrite)


@pattern(Op)
def fold(node: Value, rw: Rewriter) -> None:
    is_empty = node.op.is_pure and node.known_type and 0 in node.shape and not isinstance(node.op, Empty)
    if is_empty or can_fold(node.op, node.operands):
        rw.replace(node, rw(node.op, *node.operands))  # the builder evaluates an op on constants


def apply_patterns(graph: Graph, patterns: Sequence[Pattern], trace: Trace | None = None) -> None:
    """Rewrite until no pattern fires. Earlier nodes go first, and so do earlier patterns."""
    rewriter = Rewriter(graph)
    budget = _REWRITES_PER_NODE * len(graph)
    waiting = {node.position: node for node in graph.computed()}
    queue = sorted(waiting)
    while queue:
        node = waiting.pop(heapq.heappop(queue))
        for rule in patterns:
            if not isinstance(node.op, rule.roots) or node not in graph:
                continue
            rewriter.focus(node)
            with located(node.label), assuming(graph.facts(node.owner)), noting(node.owner is None) as conditions:
                rule.rewrite(node, rewriter)
            rewriter.finish()
            if trace and (rewriter.touched or rewriter.reason):
                trace(f"{rule.name} at %{rewriter.stem}: {'fired' if rewriter.touched else rewriter.reason}")
            if rewriter.touched:
                graph.keep(conditions, node.layer_names[0], node.owner)
                budget -= 1
                assert budget > 0, f"rewriting does not settle: {rule.name} keeps firing at {node.label}"
                for changed in rewriter.touched:
                    if changed.position not in waiting and changed.is_computed:
                        waiting[changed.position] = changed
                        heapq.heappush(queue, changed.position)
                break
    for node in list(graph):
        if node.is_constant:
            graph.erase_if_dead(node)
