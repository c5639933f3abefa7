"""Compares the numpy reference with ONNX Runtime, which checks the importer."""

import importlib.util
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tnncc.formats.common.request import Declared, Request
from tnncc.formats.inputs.samples import Sample
from tnncc.ir.graph import Graph
from tnncc.tools.check import all_values, compare, compare_with_ties, first_difference
from tnncc.tools.ties import rankings

if TYPE_CHECKING:  # importing it takes a while, and most commands do without
    import onnx


class _Refused(Exception):
    """ONNX Runtime cannot run the model."""


@dataclass
class OnnxRuntimeCheck:
    """`graph` is what the importer made of the file at `path`, for this `request`."""

    path: Path
    request: Request
    graph: Graph
    tolerance: float

    def run(self, samples: Sequence[Sample], expected: Sequence[Sample]) -> dict[str, Any]:
        if not importlib.util.find_spec("onnxruntime"):
            return {"skipped": "it is not installed (pip install onnxruntime)"}
        try:
            actual = self._run(samples, ())
            report, worst = compare(expected, actual, self.tolerance)
            if worst is not None:
                report |= self._in_near_ties(samples, actual) or self._in_a_layer(samples[worst])
        except _Refused as error:
            return {"skipped": f"it cannot run this model: {error}"}
        # Two correct engines round half floats and bytes at different places, so only float32 models must agree.
        is_rounded = any(node.type.quant or node.type.dtype == "f16" for node in self.graph)
        return report | {"advisory": is_rounded or _is_dynamically_rounded(self.path)}

    def _in_near_ties(self, samples: Sequence[Sample], actual: Sequence[Sample]) -> dict[str, Any] | None:
        if not (names := rankings(self.graph)):
            return None
        return compare_with_ties(self.graph, samples, actual, self._run(samples, names), self.tolerance)

    def _in_a_layer(self, sample: Sample) -> dict[str, Any]:
        ours = all_values(self.graph, sample)
        (theirs,) = self._run([sample], ours)
        return {"first_difference": first_difference(self.graph, ours, theirs, self.tolerance)}

    def _run(self, samples: Sequence[Sample], taps: Iterable[str]) -> list[Sample]:
        """The outputs, and those of `taps` that are tensors of the ONNX graph."""
        import onnx
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = onnx.load(self.path)
        _set_outputs(model.graph, list(self.graph.outputs), taps)
        fixed = _fixed_inputs(model.graph, self.request)
        _set_inputs(model.graph, [*samples[0], *fixed])
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            outputs = [y.name for y in session.get_outputs()]
            return [dict(zip(outputs, session.run(outputs, sample | fixed))) for sample in samples]
        except _its_errors() as error:
            raise _Refused(str(error).strip().partition("\n")[0]) from None


def _its_errors() -> tuple[type[Exception], ...]:
    """ONNX Runtime's own, which share no base class, and protobuf's for a model of over 2 GB."""
    from google.protobuf.message import EncodeError
    from onnxruntime.capi import onnxruntime_pybind11_state as binding

    own = [each for each in vars(binding).values() if isinstance(each, type) and issubclass(each, Exception)]
    return (*own, EncodeError)


def _set_outputs(graph: "onnx.GraphProto", outputs: Sequence[str], taps: Iterable[str]) -> None:
    """What follows the outputs goes, as it may be an op that ONNX Runtime lacks too."""
    from tnncc.formats.onnx.walk import live_nodes

    known = {x.name for x in (*graph.input, *graph.initializer)} | {x for node in graph.node for x in node.output}
    for name in set(outputs) - known:  # the importer numbers an output that is listed again: `a.1`
        graph.node.add(op_type="Identity", input=[name.rpartition(".")[0]], output=[name])
    nodes = live_nodes(graph.node, outputs)
    made = {name for node in nodes for name in node.output}
    for field in ("node", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    for name in dict.fromkeys([*outputs, *(name for name in taps if name in made)]):
        graph.output.add(name=name)


def _set_inputs(graph: "onnx.GraphProto", fed: Sequence[str]) -> None:
    """They lose their shapes, which --input-shape may have overridden."""
    names = {*fed, *(tensor.name for tensor in graph.initializer)}
    kept = [x for x in graph.input if x.name in names]
    for x in kept:
        x.type.tensor_type.ClearField("shape")
    graph.ClearField("input")
    graph.input.extend(kept)


def _fixed_inputs(graph: "onnx.GraphProto", request: Request) -> Sample:
    """ONNX Runtime is fed them, so that it checks the folding that they allow us."""
    import onnx

    types = {x.name: x.type.tensor_type for x in graph.input if x.name in request.fixed}
    declared: dict[str, Declared] = dict.fromkeys(types)
    for name, type in types.items():
        if type.HasField("shape"):
            declared[name] = [dim.dim_value if dim.dim_value > 0 else "?" for dim in type.shape.dim]
    dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(type.elem_type) for name, type in types.items()}
    shapes = {name: shape for name, shape in request.shapes.items() if name in types}
    return replace(request, shapes=shapes).inputs(declared, dtypes, needed=types)[1]


def _is_dynamically_rounded(path: Path) -> bool:
    """The importer leaves no trace of these in the graph's types."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    has_halves = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
    return has_halves or any(node.op_type == "DynamicQuantizeLinear" for node in graph.node)
