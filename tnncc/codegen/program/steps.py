"""The forward pass as a small program: steps that run kernels, set sizes and make checks, in branches and loops."""

from dataclasses import dataclass, field

from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.kernels.kernel import Kernel
from tnncc.codegen.program.dispatch import Dispatcher
from tnncc.errors import located
from tnncc.ir.control import Assert, Block, Else, Next
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import assuming
from tnncc.ir.op import Measure


@dataclass
class Work:
    """Kernels that the threads run with no barrier between them."""

    node: Value
    number: int  # for the profiler
    kernels: list[Kernel]


@dataclass
class Decision:
    """A `measure`, an `assert`, or a branch or a loop with its steps. All threads act on the leader's `operand`."""

    node: Value
    operand: Pointer
    body: list["Step"] = field(default_factory=list)
    otherwise: "Decision | None" = None  # an `if`'s `else`


Step = Work | Decision


class Program:
    def __init__(self, graph: Graph, dispatcher: Dispatcher) -> None:
        self.graph = graph
        self.dispatcher = dispatcher
        self.works: list[Work] = []
        self._bodies = graph.bodies()
        self.steps = self._steps(None)

    def _steps(self, owner: Value | None) -> list[Step]:
        steps: list[Step] = []
        nodes = self._bodies[owner]
        for node in sorted(nodes, key=lambda node: isinstance(node.op, Next)):
            with located(node.label), assuming(self.graph.facts(owner)):
                with self.graph.noting(node.layer_names[0], owner):  # the conditions of ops that the passes made
                    node.op.result_type(node.operand_types)
                if isinstance(node.op, Block | Measure | Assert):
                    self._add_decision(node, steps)
                else:
                    self._add_work(node, steps)
        return steps

    def _add_decision(self, node: Value, steps: list[Step]) -> None:
        decision = Decision(node, self.dispatcher.address(node.operands[0]), self._steps(node))
        if isinstance(node.op, Else):
            assert isinstance(steps[-1], Decision)
            steps[-1].otherwise = decision
        else:
            steps.append(decision)

    def _add_work(self, node: Value, steps: list[Step]) -> None:
        last = steps[-1] if steps and isinstance(steps[-1], Work) else None
        if preparation := self.dispatcher.preparation(node):
            (last or self._new_work(node, steps)).kernels.extend(preparation)
        if kernels := self.dispatcher.kernels(node):
            # The variables of a loop all get their next values in one step.
            joins = isinstance(node.op, Next) and last and isinstance(last.node.op, Next)
            (last if last and joins else self._new_work(node, steps)).kernels.extend(kernels)

    def _new_work(self, node: Value, steps: list[Step]) -> Work:
        self.works.append(Work(node, len(self.works), []))
        steps.append(self.works[-1])
        return self.works[-1]
