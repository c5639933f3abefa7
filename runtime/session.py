"""ONNX Runtime's interface to a model, for code that was written against that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy.typing as npt

from .model import Model
from .tensors import Array, TensorInfo

_ONNX_TYPES = {"float32": "float", "float64": "double"}  # the others are called as in numpy


class NodeArg(NamedTuple):
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str]  # a dynamic dimension has a name, or an expression in such names


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    producer_name: str = "tnncc"
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. It runs the package's own model, which is also `model`."""

    _model_class: ClassVar[type[Model]]

    def __init__(
        self,
        path_or_bytes: object = None,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
    ) -> None:
        """Of all the arguments, only `sess_options.intra_op_num_threads` is read."""
        self.model = self._model_class(getattr(sess_options, "intra_op_num_threads", 0) or None)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, npt.ArrayLike], run_options: object = None
    ) -> list[Array]:
        """The outputs with these names, or all of them."""
        names = [y.name for y in self.model.outputs]
        for name in output_names or ():
            if name not in names:
                raise ValueError(f"the model's outputs are {names}, not {name!r}")
        outputs = self.model.run(input_feed)
        return [outputs[name] for name in output_names or names]

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self.model.inputs, 0)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self.model.outputs, len(self.model.inputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self.model.metadata)

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider"]

    def _described(self, tensors: Sequence[TensorInfo], first: int) -> list[NodeArg]:
        dimensions: list[Any] = self.model._package.variants[0].dimensions[first:]
        return [
            NodeArg(x.name, f"tensor({_ONNX_TYPES.get(x.dtype.name, x.dtype.name)})", list(shape))
            for x, shape in zip(tensors, dimensions)
        ]
