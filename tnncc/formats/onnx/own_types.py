"""Constants of the types that the IR lacks: double, int16, uint16 and uint32.

In the graph, another type stands in for each. That would get sizes wrong (90 * 0.7 is under 63 in double, but not in
float32), so such a constant keeps its exact value here, and ONNX's reference implementation folds the nodes on it.
The ONNX type of each value that has a stand-in is kept too, float16 included, as `CastLike` casts to it.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tnncc.errors import UnsupportedError
from tnncc.formats.onnx.node import OnnxNode
from tnncc.formats.onnx.tensors import as_inner, has_stand_in, inner_dtype
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.sizes import typical
from tnncc.ir.types import DTYPES, Array

_AT_RUN_TIME = {
    "float64": "in float32, which is less precise",
    "int16": "in int32, so arithmetic does not wrap round",
    "uint16": "in int32, so arithmetic does not wrap round",
    "uint32": "in int64, so arithmetic does not wrap round",
}
# Near 1, a logarithm depends wholly on the digits that float32 lacks.
_LOGARITHMS = ("Log", "Log1p", "LogSoftmax")


class OwnTypes:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.exact: dict[Value, Array] = {}
        self.codes: dict[Value, int] = {}  # the ONNX type of each value that has a stand-in
        self._logarithms: set[Value] = set()  # of doubles
        self._inexact: dict[str, str] = {}  # for each type, the first layer that is left in its stand-in

    def constant(self, array: Array) -> Value:
        value = self.b.constant(as_inner(array))
        if array.dtype.name in _AT_RUN_TIME:
            self.exact[value] = array
        self.declare(value, helper.np_dtype_to_tensor_dtype(array.dtype))
        return value

    def declare(self, value: Value, code: int) -> None:
        if has_stand_in(code) and value.type.dtype == inner_dtype(code):
            self.codes[value] = code

    def declare_input(self, value: Value, code: int, name: str) -> None:
        self.declare(value, code)
        if code == onnx.TensorProto.DOUBLE:
            self._inexact.setdefault("float64", name)

    def propagate(self, n: OnnxNode, results: Sequence[Value]) -> None:
        """A node's results have the type that its attributes name or, if they name none, that of its inputs."""
        if any(map(callable, n.attributes.values())):  # the nodes of its body have been through this
            return
        named: list[int] = [helper.np_dtype_to_tensor_dtype(dtype) for dtype in _attribute_types(n)]
        sources = n.inputs[1:] if n.kind == "CastLike" else n.inputs
        for code in named or [self.codes[x] for x in sources if x in self.codes]:
            for value in results:
                self.declare(value, code)
            if code == onnx.TensorProto.DOUBLE and n.kind in _LOGARITHMS:
                self._logarithms.update(results)

    def check_double_output(self, y: Value) -> None:
        if self._logarithms and any(x.is_computed for x in self._logarithms & self.b.graph.upstream([y])):
            raise UnsupportedError("a logarithm in float64, which float32 cannot stand in for")

    def corrected(
        self, n: OnnxNode, results: Sequence[Value], attributes: Iterable[onnx.AttributeProto]
    ) -> Sequence[Value]:
        """The `results` that `n` has in the stand-in types or, where they differ, the exact ones.

        That the node was translated first has checked it, and has kept its results within the limits.
        """
        types = [dtype.name for dtype in self._types(n) if dtype.name in _AT_RUN_TIME]
        has_body = any(map(callable, n.attributes.values()))  # whose own nodes have been corrected
        is_exact = n.kind in ("QuantizeLinear", "DequantizeLinear")  # in any type that holds their integers
        if not types or has_body or is_exact or not onnx.defs.has(n.kind):
            return results
        if (
            all(value.is_constant for value in results)
            and not any(x and x.sizes for x in n.inputs)
            and (arrays := self._evaluate(n, attributes))
        ):
            return [self.constant(array) for array in arrays]
        self._inexact.setdefault(types[0], self.b.stem)
        return results

    def type_proto(self, x: Value | None) -> onnx.TypeProto:
        if x is None:
            return onnx.TypeProto()
        shape = [str(extent) if is_symbolic(extent) else extent for extent in x.shape]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(self._array(x).dtype), shape)

    def warnings(self) -> Iterator[str]:
        for name, layer in self._inexact.items():
            yield f"from layer '{layer}' on, the model computes in {name}, and tnncc does so {_AT_RUN_TIME[name]}"

    def _types(self, n: OnnxNode) -> Iterator[np.dtype[np.generic]]:
        """Those of its exact inputs, and those that its attributes hold or name."""
        yield from (self.exact[x].dtype for x in n.inputs if x in self.exact)
        yield from _attribute_types(n)

    def _array(self, x: Value) -> Array:
        """Zeros do for a value that is not known yet: a constant result can depend only on its type and shape."""
        if x.is_constant:
            return self.exact.get(x, x.data)
        return np.broadcast_to(np.zeros((), DTYPES[x.type.dtype]), typical(x.shape))

    def _evaluate(self, n: OnnxNode, attributes: Iterable[onnx.AttributeProto]) -> list[Array] | None:
        """None if the reference cannot, as when one operand took its type from a stand-in."""
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        outputs = [f"output{index}" for index in range(len(n.source.output))]
        node = helper.make_node(n.kind, n.input_names, outputs)
        for attribute in attributes:
            if attribute.type == attribute.TENSOR:  # its data may be external, and is read already
                attribute.t.CopyFrom(numpy_helper.from_array(n.attributes[attribute.name]))
            node.attribute.append(attribute)
        arrays = {name: self._array(x) for name, x in zip(n.input_names, n.inputs) if x}
        untyped = helper.make_empty_tensor_value_info
        graph = helper.make_graph([node], "fold", list(map(untyped, arrays)), list(map(untyped, outputs)))
        try:
            with np.errstate(all="ignore"):
                return list(map(np.asarray, ReferenceEvaluator(graph, opsets={"": n.opset}).run(None, arrays)))
        except (RuntimeError, TypeError, ValueError, AssertionError, ImportError):
            return None


def _attribute_types(n: OnnxNode) -> Iterator[np.dtype[np.generic]]:
    for name, value in n.attributes.items():
        if isinstance(value, np.ndarray):
            yield value.dtype
        elif name in ("to", "dtype") and value:
            yield helper.tensor_dtype_to_np_dtype(value)
