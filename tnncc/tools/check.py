"""Compares compiled code with the numpy reference, and finds the layer where they part."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tnncc import driver, progress
from tnncc.formats.inputs.samples import Sample
from tnncc.host import HOST
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import interpret, trace
from tnncc.ir.types import Array
from tnncc.packaging.toolchain import find_toolchain
from tnncc.passes import pipeline
from tnncc.passes.assign_layouts import assign_layouts
from tnncc.passes.lower_precision import tolerates_bfloat
from tnncc.passes.manager import Context, Pass, PassManager
from tnncc.passes.plan_memory import plan_memory
from tnncc.quantization.diagnosis.metrics import output_sqnr, relative_error
from tnncc.targets.catalog import Platform
from tnncc.tools.run import run_package
from tnncc.tools.ties import follow_ties, rankings


def compare(
    actual: Sequence[Sample], expected: Sequence[Sample], tolerance: float
) -> tuple[dict[str, Any], int | None]:
    """A report of each output's largest error, and the index of the worst sample if that is past the tolerance."""
    errors = [{name: relative_error(found[name], y) for name, y in ys.items()} for found, ys in zip(actual, expected)]
    worst = max(range(len(errors)), key=lambda index: max(errors[index].values()))
    passed = max(errors[worst].values()) <= tolerance
    report = {"passed": passed, "errors": {name: max(each[name] for each in errors) for name in errors[0]}}
    return report, None if passed else worst


def compare_with_ties(
    graph: Graph, samples: Sequence[Sample], actual: Sequence[Sample], ranked: Sequence[Sample], tolerance: float
) -> dict[str, Any] | None:
    """A report that passes, if an engine's outputs differ only as it `ranked` near ties in another order."""
    if (followed := follow_ties(graph, samples, ranked, tolerance)) is None:
        return None
    expected, swapped = followed
    report, _ = compare(actual, expected, tolerance)
    return report | {"swapped": swapped} if report["passed"] else None


def first_difference(
    graph: Graph, actual: Mapping[str, Array], expected: Mapping[str, Array], tolerance: float
) -> dict[str, Any] | None:
    """The first value of `graph` that both sides have by name, and that differs."""
    for node in graph.computed():
        found, wanted = actual.get(node.name), expected.get(node.name)
        if found is None or wanted is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            continue
        if (error := relative_error(found, wanted)) > tolerance:
            return {"layers": node.layer_names, "value": node.name, "error": error}
    return None


def all_values(graph: Graph, sample: Sample) -> dict[str, Array]:
    return {node.name: value for node, value in trace(graph, sample) if node.is_computed}


def without_bfloat(graph: Graph) -> Graph:
    """A copy in which no product tolerates bfloat16, so that its kernels can be held to the reference."""
    graph = graph.copy()
    for node in filter(tolerates_bfloat, graph):
        node.op = node.op.replace(tolerates_bfloat=False)
    return graph


class CompiledCheck:
    """The reference is the graph as it was read, so the passes are checked along with the kernels."""

    def __init__(self, graph: Graph, platform: Platform, context: Context, tolerance: float) -> None:
        self.graph = graph
        self.platform = platform
        self.tolerance = tolerance
        self.core = context.core
        self.manager = PassManager(context)

    def run(
        self, samples: Sequence[Sample], expected: Sequence[Sample], min_sqnr: float | None = None
    ) -> dict[str, Any]:
        """The build is the one that `compile` makes. Only if that is wrong are others made, to look inside.

        With `min_sqnr`, for a build that rounds, that decides, and the tolerance only picks the layer to blame.
        """
        actual = self._run(driver.lowered(driver.simplified(self.graph), self.core, self.manager), samples)
        report, worst = compare(actual, expected, self.tolerance if min_sqnr is None else -1)
        if min_sqnr is not None:
            report["sqnr"] = min(output_sqnr(actual, expected).values())
            report["passed"] = report["sqnr"] >= min_sqnr
        if worst is not None and not report["passed"]:
            with progress.stage("Looking for the first layer that differs"):
                report |= (
                    self._in_near_ties(samples, actual)
                    or self._in_a_pass(samples[worst], expected[worst])
                    or self._in_a_kernel(samples[worst])
                )
        return {"isa": self.core.isa.name, **report}

    def _run(self, lowered: Graph, samples: Sequence[Sample]) -> list[Sample]:
        with HOST.temporary_folder() as folder:
            package = driver.build_package(
                [(lowered, self.core)], find_toolchain(*self.platform), Path(folder, "model")
            )
            return list(run_package(package, samples))

    def _apply(self, passes: Sequence[Pass], graph: Graph) -> Graph:
        return self.manager.run(graph.copy(), passes)

    def _in_near_ties(self, samples: Sequence[Sample], actual: Sequence[Sample]) -> dict[str, Any] | None:
        if not (names := rankings(self.graph)):
            return None
        tapped = self.graph.copy()
        tapped.outputs |= {node.name: node for node in tapped if node.name in names}
        ranked = self._run(driver.lowered(driver.simplified(tapped), self.core, self.manager), samples)
        return compare_with_ties(self.graph, samples, actual, ranked, self.tolerance)

    def _in_a_pass(self, sample: Sample, expected: Sample) -> dict[str, Any] | None:
        before = self.graph
        for step in (*pipeline.SIMPLIFY, *pipeline.LOWER):
            after = self._apply([step], before)
            if compare([interpret(after, sample)], [expected], self.tolerance)[1] is not None:
                first = first_difference(after, all_values(after, sample), all_values(before, sample), self.tolerance)
                return {"cause": f"the pass {step.name}", "first_difference": first}
            before = after
        return None

    def _in_a_kernel(self, sample: Sample) -> dict[str, Any]:
        """Values are tapped only after lowering, so that the kernels stay those of the real build."""
        fused = self._apply([*pipeline.SIMPLIFY, *pipeline.LOWER], self.graph)
        expected = all_values(fused, sample)
        tapped = driver.tapped(fused, expected)
        (actual,) = self._run(self._apply([assign_layouts, plan_memory], tapped), [sample])
        first = first_difference(fused, actual, expected, self.tolerance)
        cause = "a kernel" if first else "the memory layout, as every layer is right when its result is kept"
        return {"cause": cause, "first_difference": first}
