"""ONNX's own node tests, with their shape-like inputs made constant."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tnncc
from tnncc.formats.common import fallback
from tnncc.formats.onnx.translator import OPS
from tnncc.formats.onnx.walk import reads

# The inputs of each op that decide a shape or the graph's structure, and so must be known at compile time.
_SHAPE_LIKE = {
    **dict.fromkeys(["ConstantOfShape", "Range"], slice(None)),
    **dict.fromkeys(["Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Expand", "Tile", "Dropout"], slice(1, None)),
    **dict.fromkeys(["Resize", "Upsample", *(kind for kind in OPS if kind.startswith("Reduce"))], slice(1, None)),
    **dict.fromkeys(["CumSum", "Trilu", "OneHot"], slice(1, 2)),
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Pad"], slice(1, None, 2)),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], slice(None)),
    "DFT": slice(1, None),
    "STFT": slice(1, None, 2),
    "MaxUnpool": slice(2, None),
    "Loop": slice(2),
}
# A refusal reads the model again and again, to find shapes to suggest. Here nobody would read them.
_WITHOUT_ADVICE = mock.patch.object(fallback._Reading, "with_advice", lambda _, error: error)


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    expected: list[np.ndarray]
    rtol: float
    atol: float

    @property
    def kinds(self) -> set[str]:
        return {node.op_type for node in _nodes(self.model.graph)}

    @property
    def is_float32(self) -> bool:
        """It has float32 tensors, and otherwise only the integers and booleans that go with them."""
        values = [*self.model.graph.input, *self.model.graph.output]
        names = {onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type) for value in values}
        return "FLOAT" in names and names <= {"FLOAT", "INT64", "INT32", "INT8", "UINT8", "BOOL"}

    @property
    def is_random(self) -> bool:
        """Its expected values are numpy's own draws."""
        return self.name.startswith("test_bernoulli")

    def load(self) -> tnncc.Graph:
        return tnncc.load(self.model, input_shapes={name: x.shape for name, x in self.inputs.items()})

    def load_free(self) -> tnncc.Graph | None:
        """With as many of its inputs' axes free as it takes: all, the first and the last two, or the first."""
        for is_wanted in (lambda axis: True, lambda axis: axis != 1, lambda axis: axis == 0):
            shapes = {
                name: [(1, 2 * size) if size > 1 and is_wanted(axis) else size for axis, size in enumerate(x.shape)]
                for name, x in self.inputs.items()
            }
            with contextlib.suppress(tnncc.ShapeError, tnncc.UnsupportedError), _WITHOUT_ADVICE:
                return tnncc.load(self.model, input_shapes=shapes)
        return None

    def check(self, outputs: Mapping[str, np.ndarray]) -> None:
        assert list(outputs) == [value.name for value in self.model.graph.output], self.name
        for actual, expected in zip(outputs.values(), self.expected):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), self.name
            if self.is_random:
                assert set(actual.flat) <= {0, 1}, self.name
            elif expected.dtype.kind == "f":
                # We compute half precision in float32. The expected values were rounded after each step instead.
                rtol = max(self.rtol, 2 * float(np.finfo(expected.dtype).eps))
                np.testing.assert_allclose(actual, expected, rtol, self.atol, err_msg=self.name)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=self.name)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _array(value: object) -> object:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | float | int) else value


def _shape_like(graph: onnx.GraphProto) -> set[str]:
    """The values that reach such an input, other than through their shape alone."""
    names: set[str] = set()
    for node in reversed(graph.node):
        names.update(node.input[_SHAPE_LIKE.get(node.op_type, slice(0))])
        if names.intersection(node.output) - {""} and node.op_type not in ("Shape", "Size"):
            names.update(node.input[:1] if node.op_type == "CastLike" else reads(node))
    return names


@functools.cache
def node_cases() -> list[Case]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        sources = collect_testcases(None)
    cases = []
    for source in sources:
        model, (arguments, results) = onnx.ModelProto(), source.data_sets[0]
        model.CopyFrom(source.model)
        given = {value.name: _array(x) for value, x in zip(model.graph.input, arguments)}
        inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        for name in sorted(_shape_like(model.graph) & inputs.keys()):
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
        cases.append(Case(source.name, model, inputs, list(map(_array, results)), source.rtol, source.atol))
    return cases
