"""The public way to write a network in Python. docs/python-api.md describes it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tnncc.errors import Error, ShapeError, located
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.extents import Extent, input_shape
from tnncc.ir.fitting import settled
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import Op
from tnncc.ir.ops.quantized import Rounding, quant_of
from tnncc.ir.sizes import require
from tnncc.ir.types import DTYPES, Quant, TensorType, model_dtype

Sizes = int | Sequence[int]
Name = str | None


class Tensor:
    """A value in a graph that is being built. `+`, `-`, `*`, `/` and `@` work as in numpy."""

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, builder: "GraphBuilder", node: Value) -> None:
        self._builder, self._node = builder, node

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._node.type.dtype]

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r}: {self._node.type}>"

    def __add__(self, other: "Operand") -> "Tensor":
        return self._builder.add(self, other)

    def __radd__(self, other: ArrayLike) -> "Tensor":
        return self._builder.add(other, self)

    def __sub__(self, other: "Operand") -> "Tensor":
        return self._builder.sub(self, other)

    def __rsub__(self, other: ArrayLike) -> "Tensor":
        return self._builder.sub(other, self)

    def __mul__(self, other: "Operand") -> "Tensor":
        return self._builder.mul(self, other)

    def __rmul__(self, other: ArrayLike) -> "Tensor":
        return self._builder.mul(other, self)

    def __truediv__(self, other: "Operand") -> "Tensor":
        return self._builder.div(self, other)

    def __rtruediv__(self, other: ArrayLike) -> "Tensor":
        return self._builder.div(other, self)

    def __matmul__(self, other: "Operand") -> "Tensor":
        return self._builder.matmul(self, other)

    def __rmatmul__(self, other: ArrayLike) -> "Tensor":
        return self._builder.matmul(other, self)


Operand = Tensor | ArrayLike


class GraphBuilder:
    """Builds a `Graph` layer by layer, checking shapes as it goes.

        b = GraphBuilder()
        x = b.input("x", (1, 3, 32, 32))
        graph = b.build(b.relu(b.conv(x, weights, padding=1)))

    Images are NCHW. Numbers and arrays are copied into float32 constants. A size is one number, or (height, width).
    `padding` may also be (top, left, bottom, right). `name` is what errors, reports and `exclude` call the layer.
    """

    def __init__(self) -> None:
        self._b = Builder(Graph())

    def input(self, name: str, shape: Sequence[Extent], dtype: DTypeLike = np.float32) -> Tensor:
        """A dynamic dimension is a range, such as `(1, 8)` with its ends included, or None for any."""
        self._claim(name)
        with located(f"input '{name}'"):
            type = TensorType(input_shape(shape, self._b.graph.input_sizes), model_dtype(dtype))
            return Tensor(self, self._b.input(name, type))

    def build(self, outputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> Graph:
        """The graph that computes `outputs`, which a dict names. The builder can go on afterwards."""
        tensors = [outputs] if isinstance(outputs, Tensor) else outputs
        named = tensors if isinstance(tensors, Mapping) else {self._own(y).name: y for y in tensors}
        if not named or len(named) != len(tensors) or not self._b.graph.inputs:
            raise Error("a graph needs an input, and outputs with different names")
        graph = self._b.graph.copy()
        counterparts = {node.name: node for node in graph}
        for name, y in named.items():
            Builder(graph).output(name, counterparts[self._own(y).name])
        graph.erase_dead()
        return settled(graph)

    # Layers with weights

    def conv(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        name: Name = None,
    ) -> Tensor:
        """`weights` are [out, in / groups, height, width]."""

        def make(x: Value, weights: Value, bias: Value | None) -> Value:
            op = ops.Conv(_pair(stride), _pads(padding), _pair(dilation), groups)
            return self._b(op, x, weights, bias or np.zeros(weights.shape[:1]))

        return self._layer("conv", name, make, x, weights, bias)

    def conv_transpose(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        name: Name = None,
    ) -> Tensor:
        """`weights` are [in, out / groups, height, width]. `padding` is cut from the result."""

        def make(x: Value, weights: Value, bias: Value | None) -> Value:
            op = ops.ConvTranspose(_pair(stride), _pads(padding), _pair(dilation), groups)
            return self._b(op, x, weights, bias or np.zeros(sum(weights.shape[1:2]) * max(op.groups, 1)))

        return self._layer("conv_transpose", name, make, x, weights, bias)

    def dense(self, x: Tensor, weights: Operand, bias: Operand | None = None, *, name: Name = None) -> Tensor:
        """`weights` are [out, in]. All axes of `x` but the first are flattened."""

        def make(x: Value, weights: Value, bias: Value | None) -> Value:
            return self._b(ops.Dense(), ops.flatten(self._b, x, 1), weights, bias or np.zeros(weights.shape[:1]))

        return self._layer("dense", name, make, x, weights, bias)

    def batch_norm(
        self,
        x: Tensor,
        scale: ArrayLike,
        bias: ArrayLike,
        mean: ArrayLike,
        variance: ArrayLike,
        *,
        epsilon: float = 1e-5,
        name: Name = None,
    ) -> Tensor:
        def make(x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> Value:
            shapes = [list(value.shape) for value in (scale, bias, mean, variance)]
            require(shapes == [list(x.shape[1:2])] * 4, f"statistics of {shapes} do not fit the channels of {x.type}")
            factor = scale.data / np.sqrt(variance.data.astype(np.float64) + epsilon)
            return self._b(ops.BatchNorm(), x, factor, bias.data - mean.data * factor)

        return self._layer("batch_norm", name, make, x, scale, bias, mean, variance)

    # Activations and arithmetic

    def relu(self, x: Tensor, *, name: Name = None) -> Tensor:
        return self._op(ops.Relu(), name, x)

    def prelu(self, x: Tensor, slope: Operand, *, name: Name = None) -> Tensor:
        """A leaky ReLU, with one slope or one for each channel."""

        def make(x: Value, slope: Value) -> Value:
            return self._b(ops.PRelu(), x, ops.per_channel(self._b, slope, x.type.rank))

        return self._layer("prelu", name, make, x, slope)

    def clip(self, x: Tensor, low: float, high: float, *, name: Name = None) -> Tensor:
        return self._op(ops.Clip(low, high), name, x)

    def sigmoid(self, x: Tensor, *, name: Name = None) -> Tensor:
        return self._op(ops.Sigmoid(), name, x)

    def tanh(self, x: Tensor, *, name: Name = None) -> Tensor:
        return self._op(ops.Tanh(), name, x)

    def silu(self, x: Tensor, *, name: Name = None) -> Tensor:
        return self._op(ops.Silu(), name, x)

    def hard_swish(self, x: Tensor, *, name: Name = None) -> Tensor:
        return self._op(ops.HardSwish(), name, x)

    def softmax(self, x: Tensor, axis: int = 1, *, name: Name = None) -> Tensor:
        return self._layer("softmax", name, lambda x: self._b(ops.Softmax(ops.positive_axis(axis, x.type.rank)), x), x)

    def add(self, a: Operand, b: Operand, *, name: Name = None) -> Tensor:
        return self._op(ops.Add(), name, a, b)

    def sub(self, a: Operand, b: Operand, *, name: Name = None) -> Tensor:
        return self._op(ops.Sub(), name, a, b)

    def mul(self, a: Operand, b: Operand, *, name: Name = None) -> Tensor:
        return self._op(ops.Mul(), name, a, b)

    def div(self, a: Operand, b: Operand, *, name: Name = None) -> Tensor:
        return self._op(ops.Div(), name, a, b)

    def matmul(self, a: Operand, b: Operand, *, name: Name = None) -> Tensor:
        return self._layer("matmul", name, lambda a, b: ops.matmul(self._b, a, b), a, b)

    def cast(self, x: Tensor, dtype: DTypeLike, *, name: Name = None) -> Tensor:
        return self._op(ops.Cast(model_dtype(dtype)), name, x)

    # Pooling

    def max_pool(
        self, x: Tensor, size: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0, name: Name = None
    ) -> Tensor:
        """`stride` defaults to `size`."""
        return self._pool(ops.MaxPool, x, size, stride, padding, name)

    def average_pool(
        self, x: Tensor, size: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0, name: Name = None
    ) -> Tensor:
        """`stride` defaults to `size`. Padding does not count towards the mean."""
        return self._pool(ops.AveragePool, x, size, stride, padding, name)

    def global_average_pool(self, x: Tensor, *, name: Name = None) -> Tensor:
        return self._pool(ops.AveragePool, x, self._own(x).shape[2:], 1, 0, name)

    # Moving elements

    def reshape(self, x: Tensor, shape: Sequence[int], *, name: Name = None) -> Tensor:
        """One size may be -1."""
        return self._layer("reshape", name, lambda x: ops.reshape(self._b, x, shape), x)

    def transpose(self, x: Tensor, order: Sequence[int], *, name: Name = None) -> Tensor:
        return self._op(ops.Transpose(tuple(order)), name, x)

    def concat(self, tensors: Sequence[Operand], axis: int = 1, *, name: Name = None) -> Tensor:
        require(tensors, "there is nothing to concatenate")
        return self._layer("concat", name, lambda *parts: ops.concat(self._b, parts, axis), *tensors)

    def pad(
        self,
        x: Tensor,
        widths: Sequence[tuple[int, int]],
        *,
        mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
        value: float = 0,
        name: Name = None,
    ) -> Tensor:
        """`widths` has a (before, after) for each axis, as in `numpy.pad`."""
        require(np.shape(widths)[1:] == (2,), f"pad needs a (before, after) for each axis, not {widths}")
        before, after = zip(*widths)
        return self._op(ops.Pad(before, after, mode, value), name, x)

    def resize(
        self, x: Tensor, size: Sizes, *, mode: Literal["nearest", "linear", "cubic"] = "nearest", name: Name = None
    ) -> Tensor:
        """To a new height and width, with pixels at their centres ("half-pixel")."""
        op = functools.partial(ops.Resize, mode=mode, coordinates="half_pixel", rounding="round_prefer_ceil")
        return self._layer("resize", name, lambda x: self._b(op((*x.shape[:2], *_pair(size))), x), x)

    # Int8 by hand. `tnncc.quantize` does all of this for a float graph.

    def quantize(self, x: Tensor, scale: float, *, rounding: Rounding = "even", name: Name = None) -> Tensor:
        """int8 steps of `scale`. Ties go to "even" as in ONNX, or "away" from zero as in TNN."""
        return self._op(ops.Quantize(Quant.of(float(scale)), rounding), name, x)

    def dequantize(self, x: Tensor, *, name: Name = None) -> Tensor:
        return self._op(ops.Dequantize(), name, x)

    def quantized_conv(
        self,
        x: Tensor,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        weight_scale: ArrayLike,
        output_scale: float,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        rounding: Rounding = "even",
        name: Name = None,
    ) -> Tensor:
        """`conv` of a quantized `x` with int8 weights, whose scale is one number or one for each filter.

        `bias` is int32, in steps of the input's scale times the weights'. The result is int8.
        """

        def make(x: Value) -> Value:
            conv = ops.Conv(_pair(stride), _pads(padding), _pair(dilation), groups)
            qparams = Quant.of(np.asarray(weight_scale, np.float32) * quant_of(x.type).scales(0), axis=0)
            filters = self._b.constant(_integers("weights", weights, np.int8), qparams)
            steps = _integers("bias", np.zeros(filters.shape[:1]) if bias is None else bias, np.int32)
            return self._b(ops.QConv(conv, Quant.of(float(output_scale)), rounding), x, filters, steps)

        return self._layer("quantized_conv", name, make, x)

    def _pool(
        self, kind: type[ops.Pool], x: Tensor, size: Sizes, stride: Sizes | None, padding: Sizes, name: Name
    ) -> Tensor:
        def make(x: Value) -> Value:
            require(x.type.rank == 4, f"expected an NCHW image, not {x.type}")
            return self._b(kind(_pair(size), _pair(size if stride is None else stride), _pads(padding)), x)

        return self._layer(kind.mnemonic, name, make, x)

    def _op(self, op: Op, name: Name, *operands: Operand) -> Tensor:
        return self._layer(op.mnemonic, name, lambda *nodes: self._b(op, *nodes), *operands)

    def _layer(self, kind: str, name: Name, make: Callable[..., Value], *operands: Operand | None) -> Tensor:
        graph = self._b.graph
        if name is None:
            name = next(f"{kind}_{i}" for i in range(len(graph) + 1) if not graph.find(f"{kind}_{i}"))
        self._claim(name)
        self._b.stem, self._b.layers = name, (name,)
        with located(f"layer '{name}' ({kind})"):
            nodes = [None if x is None else self._value(x) for x in operands]
            result = make(*nodes)
        if result not in nodes:  # a reshape to the same shape adds nothing
            graph.rename(result, name)
        return Tensor(self, result)

    def _claim(self, name: str) -> None:
        if not isinstance(name, str) or not name or self._b.graph.find(name):
            raise Error(f"each input and layer needs a name of its own, so {name!r} will not do")

    def _own(self, x: Tensor) -> Value:
        if not isinstance(x, Tensor) or x._builder is not self:
            raise Error(f"expected a tensor of this builder, not {x!r:.60}")
        return x._node

    def _value(self, x: Operand) -> Value:
        if isinstance(x, Tensor):
            return self._own(x)
        try:
            return self._b.constant(np.array(x, np.float32))
        except (TypeError, ValueError):
            raise ShapeError(f"expected a tensor or an array of numbers, not {x!r:.60}") from None


def _pair(size: Sizes) -> Any:
    return tuple(np.ravel(size).tolist()) * (2 if np.size(size) == 1 else 1)


def _pads(padding: Sizes) -> Any:
    return _pair(padding) * (2 if np.size(padding) < 4 else 1)


def _integers(what: str, values: ArrayLike, dtype: type[np.integer[Any]]) -> Any:
    with np.errstate(all="ignore"):
        integers = np.asarray(values).astype(dtype)
    require(np.array_equal(integers, np.asarray(values)), f"the {what} must be whole numbers that fit {dtype.__name__}")
    return integers
