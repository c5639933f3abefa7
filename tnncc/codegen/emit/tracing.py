"""Turns a formula over `Lanes` into vector code: it is run on traced values, and what it called is then written out."""

from collections import Counter
from collections.abc import Sequence

from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.lanes import Lanes

_LONGEST_EXPRESSION = 70  # characters, before a subexpression gets a line of its own


class Traced(Lanes):
    """A primitive and its operands. A leaf has no operands, and its name is the text of its value."""

    def __init__(self, name: str, operands: Sequence[Lanes | float] = ()) -> None:
        self.name = name
        self.operands = operands

    def primitive(self, name: str, *operands: Lanes | float) -> "Traced":
        if not any(isinstance(x, Unfused) for x in operands):
            return Traced(name, operands)
        plain = [x.value if isinstance(x, Unfused) else x for x in operands]
        return Unfused(Traced("add", [Traced("mul", plain[:2]), plain[2]]) if name == "fma" else Traced(name, plain))


class Unfused(Traced):
    """A value inside an `exact` op, where a multiply and an add are never fused."""

    def __init__(self, value: Traced) -> None:
        self.value = value


def expression_of(v: Vectors, value: Lanes) -> str:
    """Write the lines that `value` needs, and return the expression that finishes it."""
    return _expressions(v, [value])[0]


def variables_of(v: Vectors, values: Sequence[Lanes]) -> list[str]:
    """Compute each value into a variable. What they share is computed once."""
    return [v.code.fresh(v.ctype, text) for text in _expressions(v, values)]


def _expressions(v: Vectors, roots: Sequence[Lanes]) -> list[str]:
    nodes = _operands_first(roots)
    uses = Counter(operand for node in nodes for operand in node.operands)
    texts: dict[Lanes, str] = {}
    for node in nodes:
        if not node.operands:
            texts[node] = node.name
            continue
        text = v(node.name, *(texts[x] if isinstance(x, Lanes) else v.constant(x) for x in node.operands))
        needs_a_line = uses[node] > 1 or (uses[node] and len(text) > _LONGEST_EXPRESSION)
        texts[node] = v.code.fresh(v.ctype, text) if needs_a_line else text
    return [texts[root] for root in roots]


def _operands_first(roots: Sequence[Lanes]) -> list[Traced]:
    """Every node once. It is a loop, since a long formula would pass Python's limit on recursion."""
    seen: dict[Traced, None] = {}
    pending = [root for root in reversed(roots) if isinstance(root, Traced)]
    while pending:
        if waiting := [x for x in pending[-1].operands if isinstance(x, Traced) and x not in seen]:
            pending += reversed(waiting)
        else:
            seen[pending.pop()] = None
    return list(seen)
