"""Where the accuracy of a model that makes choices is judged.

NMS, `TopK`, `ArgMax` and masks are choices. The least rounding can make two rows of their results change places, and
comparing those rows would then show a large error where there is none. So an output that follows a choice is judged by
the float values that the choice is made from, and by those that it picks among.

Where layers with weights follow a choice, as in a two-stage detector, they must be judged too. Such an inner choice is
replayed: the model under test is given the float model's result for it.
"""

from collections.abc import Iterable, Mapping, Sequence

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.control import Store
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample, trace
from tnncc.ir.types import FLOATS, Array
from tnncc.quantization.diagnosis.metrics import output_sqnr

_SELECTIONS = (ops.ArgReduce, ops.TruePlaces, ops.Suppress, ops.Detect, ops.DetectAnchors)


class Judge:
    """Compares graphs that round with the float `graph` that they were made from."""

    def __init__(self, graph: Graph, foreign: Graph | None = None) -> None:
        """A `foreign` graph comes from another tool, and may lack values. Only those that it has are judged."""
        self.graph = graph
        layers = [node for node in graph if isinstance(node.op, ops.Conv)]
        rounded, before_a_layer = graph.downstream(layers), graph.upstream(layers)
        choices = [node for node in graph if node in rounded and node.owner is None and _is_choice(node)]
        # A comparison between two layers is part of an activation, and reorders nothing.
        self.replayed = [node for node in choices if node in before_a_layer and isinstance(node.op, _SELECTIONS)]
        self.chosen = chosen = graph.downstream(node for node in choices if node not in before_a_layer)

        # For each output, the values that stand for it.
        self.witnesses: dict[str, list[Value]] = {}
        for name, y in graph.outputs.items():
            sources = graph.upstream([y])
            readers = [node for node in graph if node in sources and (node in chosen or node in self.replayed)]
            entering = [x for node in readers for x in node.operands if x in rounded and x not in chosen]
            found = [x for x in dict.fromkeys(entering) if x.type.dtype in FLOATS and _is_outer_value(x)]
            found = [x for x in found if foreign is None or _counterpart(x, foreign)]
            self.witnesses[name] = found if found and y in chosen else [*found, y]

    @property
    def values(self) -> list[Value]:
        return list(dict.fromkeys(x for values in self.witnesses.values() for x in values))

    def moved_outputs(self) -> dict[str, list[str]]:
        """The outputs that are judged elsewhere, each with the names of those places."""
        moved = {name: values for name, values in self.witnesses.items() if values != [self.graph.outputs[name]]}
        return {name: [x.name for x in values] for name, values in moved.items()}

    def counterparts(self, other: Graph) -> dict[str, Value]:
        """The nodes of `other` that stand for the judged values, by the names of those."""
        outputs = {y: other.outputs[name] for name, y in self.graph.outputs.items()}
        return {x.name: counterpart for x in self.values if (counterpart := outputs.get(x) or _counterpart(x, other))}

    def replay(self, other: Graph, expected: Mapping[str, Array]) -> dict[Value, Array]:
        """The results that the inner choices of `other` are to be given, from the float graph's values by name."""
        return {
            counterpart: expected[node.name] for node in self.replayed if (counterpart := _counterpart(node, other))
        }

    def tapped(self, other: Graph) -> Graph:
        """A copy of `other` whose outputs are the judged values, as real numbers."""
        b = Builder(other.copy())
        counterparts = self.counterparts(b.graph)
        b.graph.outputs = {
            name: b(ops.Dequantize(), x) if x.type.is_quantized else x for name, x in counterparts.items()
        }
        b.graph.erase_dead()
        return b.graph

    def expected(self, sample: Sample) -> Sample:
        """The float graph's judged values and inner choices, in the interpreter."""
        wanted = {*self.values, *self.replayed}
        return {node.name: value for node, value in trace(self.graph, sample) if node in wanted}

    def actual(self, tapped: Graph, sample: Sample, expected: Sample) -> Sample:
        """The outputs of a `tapped` graph in the interpreter."""
        wanted = set(tapped.outputs.values())
        values = {node: value for node, value in trace(tapped, sample, self.replay(tapped, expected)) if node in wanted}
        return {name: values[node] for name, node in tapped.outputs.items()}

    def sqnr(self, actual: Sequence[Sample], expected: Sequence[Sample]) -> dict[str, float]:
        """For each output, that of the worst value that stands for it."""
        by_value = output_sqnr(actual, [{name: each[name] for name in actual[0]} for each in expected])
        return {
            name: min(by_value[x.name] for x in values if x.name in by_value) for name, values in self.witnesses.items()
        }

    def compare(self, other: Graph, samples: Iterable[Sample]) -> dict[str, float]:
        """The SQNR of each output of `other`, in the interpreter."""
        tapped, actual, expected = self.tapped(other), [], []
        for sample in samples:
            expected.append(self.expected(sample))
            actual.append(self.actual(tapped, sample, expected[-1]))
        return self.sqnr(actual, expected)


def before_choices(graph: Graph) -> Graph:
    """A copy that ends before any choice, for testing a build, which cannot replay one."""
    judge = Judge(graph)
    result, later = judge.tapped(graph), {node.name for node in graph.downstream(judge.replayed)}
    result.outputs = {name: y for name, y in result.outputs.items() if name not in later}
    result.erase_dead()
    return result


def _counterpart(node: Value, other: Graph) -> Value | None:
    counterpart = other.find(node.name)
    return counterpart if counterpart is not None and counterpart.shape == node.shape else None


def _is_outer_value(node: Value) -> bool:
    """Whether it is computed once in every pass."""
    return node.owner is None and not isinstance(node.op, Store)


def _is_choice(node: Value) -> bool:
    """Whether it selects, or turns floats into truth values or whole numbers."""
    if isinstance(node.op, _SELECTIONS):
        return True
    is_discrete = node.type.dtype not in FLOATS and not node.type.is_quantized
    return is_discrete and any(x.type.dtype in FLOATS for x in node.operands)
