"""What a pass is, and the manager that runs, verifies, dumps and times passes."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from tnncc.errors import Error, located
from tnncc.ir.graph import Graph
from tnncc.ir.index import assuming
from tnncc.ir.rewrite import Pattern, Trace, apply_patterns
from tnncc.ir.types import DType
from tnncc.ir.verifier import Verified, verify
from tnncc.quantization.calibration.statistics import Observer, Statistics
from tnncc.quantization.scheme import Scheme
from tnncc.schedules.packing_plan import PackingPlan
from tnncc.targets.generic import ANY_CORE
from tnncc.targets.isa import Core


@dataclass
class Context:
    """Everything but the graph that a pass may depend on."""

    core: Core = ANY_CORE
    precision: DType = "f32"  # of the float layers that `scheme` does not exclude, where the instruction set has it
    scheme: Scheme = field(default_factory=Scheme)
    observer: Observer | None = None  # runs the calibration samples
    statistics: Statistics | None = None  # left by `calibrate` for `lower-int8`
    packing: PackingPlan = field(default_factory=PackingPlan)  # for all the variants of a package
    trace: Trace | None = None  # hears of each pattern that fires or declines


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    run: Callable[[Graph, Context], None]


def graph_pass(name: str) -> Callable[[Callable[[Graph, Context], None]], Pass]:
    """Declare a pass. The first line of the function's docstring is its summary."""
    return lambda run: Pass(name, (run.__doc__ or "").partition("\n")[0], run)


def pattern_pass(name: str, summary: str, patterns: Sequence[Pattern]) -> Pass:
    return Pass(name, summary, lambda graph, context: apply_patterns(graph, patterns, context.trace))


# Told of each pass that has run: its name, the graph that it left, and the seconds that it took.
watcher: ContextVar[Callable[[str, Graph, float], None] | None] = ContextVar("watcher", default=None)


@dataclass
class PassManager:
    context: Context = field(default_factory=Context)

    def run(self, graph: Graph, passes: Sequence[Pass]) -> Graph:
        """Transforms `graph` in place, and returns it."""
        verified: Verified = {}
        for step in passes:
            start = time.perf_counter()
            with assuming(graph.facts()):
                step.run(graph, self.context)
            if watch := watcher.get():
                watch(step.name, graph, time.perf_counter() - start)
            try:
                with located(f"pass {step.name} left a broken graph"):
                    verify(graph, verified)
            except Error as error:
                raise AssertionError(str(error)) from error
        return graph
