"""Finds the unsupported forms among the nodes that could not be translated because an earlier one was refused."""

import contextlib
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import onnx

from tnncc.errors import Error
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.common.unsupported import Refusal
from tnncc.formats.onnx.tensors import inner_dtype
from tnncc.formats.onnx.translator import LOST, Scope, Translator
from tnncc.formats.onnx.walk import name_of, reads, text
from tnncc.ir.graph import Node
from tnncc.ir.sizes import typical
from tnncc.ir.types import TensorType

_SOME_EXTENT = 8  # for an axis of which nothing is known


def forms_behind(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], translator: Translator, scope: Scope
) -> list[Refusal]:
    """Each node is tried alone, on stand-ins whose types come from ONNX's own shape inference."""
    waiting = [node for node in nodes if any(scope.values.get(name) is LOST for name in reads(node))]
    types = _inferred_types(model) if waiting else {}
    refusals: list[Refusal] = []
    for node in waiting:
        trial = Translator(ShapeBuilder(), translator.functions, translator.path)
        with contextlib.suppress(Error):  # the stand-ins' sizes need not fit together
            values = {name: _stand_in(trial.b, name, scope.values.get(name), types) for name in reads(node) if name}
            trial.translate([node], map(text, node.output), Scope(scope.opset, ChainMap(values)))
        # A stand-in is never a constant, though the real value might have been one.
        refusals += [each for each in trial.refusals if "run time" not in each.cause and each.layer == name_of(node)]
    return refusals


def _inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model)
    values = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    return {text(x.name): x.type.tensor_type for x in values if x.type.tensor_type.HasField("shape")}


def _stand_in(b: ShapeBuilder, name: str, value: object, types: dict[str, onnx.TypeProto.Tensor]) -> Any:
    if isinstance(value, Node):
        return (
            b.constant(value.data, value.type.quant) if value.is_constant else b.input(name, typical(value.type.bare))
        )
    if value is LOST and name in types:
        shape = tuple(dim.dim_value if dim.dim_value > 0 else _SOME_EXTENT for dim in types[name].shape.dim)
        return b.input(name, TensorType(shape, inner_dtype(types[name].elem_type)))
    return value
