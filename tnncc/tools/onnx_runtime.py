"""Compares the numpy reference with ONNX Runtime, which checks the importer."""

import importlib.util
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tnncc.formats.samples import Sample
from tnncc.ir.graph import Graph
from tnncc.tools.check import all_values, compare, first_difference


class _Refused(Exception):
    """ONNX Runtime cannot run the model."""


def check_against_onnx_runtime(
    path: Path, graph: Graph, samples: Sequence[Sample], expected: Sequence[Sample], tolerance: float
) -> dict[str, Any]:
    if not importlib.util.find_spec("onnxruntime"):
        return {"skipped": "it is not installed (pip install onnxruntime)"}
    try:
        report, worst = compare(expected, _run(path, samples, graph.outputs), tolerance)
        if worst is not None:
            ours = all_values(graph, samples[worst])
            (theirs,) = _run(path, [samples[worst]], ours)
            report["first_difference"] = first_difference(graph, ours, theirs, tolerance)
    except _Refused as error:
        return {"skipped": f"it cannot run this model: {error}"}
    # Two correct engines round half floats and bytes at different places, so only float32 models must agree.
    is_rounded = any(node.type.quant or node.type.dtype == "f16" for node in graph)
    return report | {"advisory": is_rounded or _is_dynamically_rounded(path)}


def _is_dynamically_rounded(path: Path) -> bool:
    """The importer leaves no trace of these in the graph's types."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    has_halves = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
    return has_halves or any(node.op_type == "DynamicQuantizeLinear" for node in graph.node)


def _run(path: Path, samples: Sequence[Sample], names: Iterable[str]) -> list[Sample]:
    """Those of `names` that are tensors of the ONNX graph."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        model = onnx.load(path)
        hidden = {name for node in model.graph.node for name in node.output} - {y.name for y in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name in hidden)
        for value in model.graph.input:  # --input-shape may have overridden them
            value.type.tensor_type.ClearField("shape")
        model.graph.ClearField("value_info")
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        outputs = [y.name for y in session.get_outputs()]
        return [dict(zip(outputs, session.run(outputs, sample))) for sample in samples]
    except Exception as error:  # its errors share no base class
        raise _Refused(str(error).strip().partition("\n")[0]) from None
