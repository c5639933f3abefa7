"""The benchmark networks as LiteRT's flatbuffers, the only way to reach XNNPACK from a wheel.

The result is what LiteRT's converters make, which would need TensorFlow or PyTorch: channels last between two
transposes, batch norm folded, activations fused, and in int8 weights for each channel and float inputs and outputs.
It knows only the ops of `networks.py`, as they are used there.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import networkx
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper
from workload import Workload

TYPES = {"float32": schema.TensorType.FLOAT32, "int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}
ACTIVATIONS = {"Relu": schema.ActivationFunctionType.RELU, "Clip": schema.ActivationFunctionType.RELU6}
MOVES = {"Concat", "Flatten", "MaxPool", "Resize"}  # in int8, their operands and result must share one grid
TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class Grid(NamedTuple):
    scale: Any  # a number, or one for each index along `axis`
    zero: int = 0
    axis: int = 0


SIGMOID_GRID = Grid(1 / 256, -128)  # fixed by the format


class Tensor(NamedTuple):
    index: int
    shape: tuple[int, ...]
    grid: Grid | None


class Flatbuffer:
    """A model of one graph, under construction."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def buffer(self, data: bytes) -> int:
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape: Sequence[int], grid: Grid | None, data: np.ndarray | None = None) -> Tensor:
        index = len(self.graph.tensors)
        tensor = schema.TensorT(shape=list(shape), name=f"t{index}", type=TYPES["int8" if grid else "float32"])
        if data is not None:
            tensor.type, tensor.buffer = TYPES[data.dtype.name], self.buffer(data.tobytes())
        if grid:
            scales = np.atleast_1d(grid.scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[grid.zero] * len(scales), quantizedDimension=grid.axis
            )
        self.graph.tensors.append(tensor)
        return Tensor(index, tuple(shape), grid)

    def constant(self, data: np.ndarray, grid: Grid | None = None) -> Tensor:
        return self.tensor(data.shape, grid, data)

    def ints(self, values: Sequence[Any]) -> Tensor:
        return self.constant(np.array(values, np.int32))

    def op(self, name: str, operands: Sequence[Tensor], result: Tensor, options: Any = None) -> Tensor:
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(len(self.model.operatorCodes), [x.index for x in operands], [result.index])
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(operator)
        return result

    def transposed(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.op("TRANSPOSE", [x, self.ints(order)], self.tensor([x.shape[axis] for axis in order], x.grid))

    def window(self, x: Tensor, attributes: dict[str, Any]) -> tuple[Tensor, dict[str, int]]:
        """The operand and options of a sliding window. The format's own padding is lopsided with a stride."""
        pad, (stride, _) = attributes["pads"][0], attributes["strides"]
        padding = schema.Padding.SAME if pad and stride == 1 else schema.Padding.VALID
        if pad and stride > 1:  # zeros suit a pooling too, as it follows a ReLU
            batch, height, width, channels = x.shape
            padded = self.tensor((batch, height + 2 * pad, width + 2 * pad, channels), x.grid)
            x = self.op("PAD", [x, self.ints([(0, 0), (pad, pad), (pad, pad), (0, 0)])], padded)
        return x, {"padding": padding, "strideH": stride, "strideW": stride}

    def filters(self, x: Tensor, weights: np.ndarray, bias: np.ndarray, axis: int = 0) -> list[Tensor]:
        """The weights and bias to apply to `x`. The filters lie along `axis`."""
        if not x.grid:
            return [self.constant(weights), self.constant(bias)]
        others = tuple(each for each in range(weights.ndim) if each != axis)
        step = np.maximum(np.abs(weights).max(others, keepdims=True), 1e-4) / 127
        bias_step = step.ravel() * x.grid.scale
        return [
            self.constant(np.rint(weights / step).astype(np.int8), Grid(step.ravel(), axis=axis)),
            self.constant(np.rint(bias / bias_step).astype(np.int32), Grid(bias_step)),
        ]

    def finish(self, source: Tensor, result: Tensor, half: bool) -> bytes:
        self.graph.inputs, self.graph.outputs = [source.index], [result.index]
        if half:  # lets XNNPACK compute in half precision where the CPU can
            self.model.metadata = [schema.MetadataT("reduced_precision_support", self.buffer(b"fp16accfp16"))]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def folded(path: Path) -> onnx.ModelProto:
    """The model with each batch norm folded into its convolution."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/folded.onnx"
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def observe(model: onnx.ModelProto, samples: list[np.ndarray]) -> tuple[dict[str, Any], dict[str, list[float]]]:
    """Each value's shape, and its extremes in each sample."""
    names = [node.output[0] for node in model.graph.node]
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != "output")
    session = onnxruntime.InferenceSession(tapped.SerializeToString(), providers=["CPUExecutionProvider"])
    shapes, extremes = {}, {}
    for x in samples:
        for name, value in [("input", x), *zip(names, session.run(names, {"input": x}))]:
            shapes[name] = value.shape
            extremes.setdefault(name, []).extend([float(value.min()), float(value.max())])
    return shapes, extremes


def choose_grids(nodes: Sequence[onnx.NodeProto], extremes: dict[str, list[float]]) -> dict[str, Grid]:
    alike = networkx.Graph()
    alike.add_nodes_from(extremes)
    for node in nodes:
        if node.op_type in MOVES:
            alike.add_edges_from((name, node.output[0]) for name in node.input if name in extremes)
    grids = {}
    for names in networkx.connected_components(alike):
        values = [0, *(value for name in names for value in extremes[name])]
        scale = (max(values) - min(values)) / 255
        grids |= dict.fromkeys(names, Grid(scale, round(-128 - min(values) / scale)))
    return grids | {node.output[0]: SIGMOID_GRID for node in nodes if node.op_type == "Sigmoid"}


def translate(
    out: Flatbuffer, node: onnx.NodeProto, xs: list[Tensor], constants: list[np.ndarray], y: Tensor, activation: int
) -> None:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    fused = {"fusedActivationFunction": activation}
    match node.op_type:
        case "Conv" if attributes["group"] == 1:
            x, window = out.window(xs[0], attributes)
            filters = out.filters(x, constants[0].transpose(TO_CHANNELS_LAST), constants[1])
            out.op("CONV_2D", [x, *filters], y, schema.Conv2DOptionsT(**window, **fused))
        case "Conv":
            x, window = out.window(xs[0], attributes)
            filters = out.filters(x, constants[0].transpose(1, 2, 3, 0), constants[1], axis=3)
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **window, **fused)
            out.op("DEPTHWISE_CONV_2D", [x, *filters], y, options)
        case "Gemm":
            out.op("FULLY_CONNECTED", [*xs, *out.filters(xs[0], *constants)], y, schema.FullyConnectedOptionsT(**fused))
        case "MaxPool":
            x, window = out.window(xs[0], attributes)
            height, width = attributes["kernel_shape"]
            out.op("MAX_POOL_2D", [x], y, schema.Pool2DOptionsT(filterHeight=height, filterWidth=width, **window))
        case "GlobalAveragePool":
            out.op("MEAN", [*xs, out.ints([1, 2])], y, schema.ReducerOptionsT(keepDims=True))
        case "Add":
            out.op("ADD", xs, y, schema.AddOptionsT(**fused))
        case "Mul":
            out.op("MUL", xs, y, schema.MulOptionsT(**fused))
        case "Sigmoid":
            out.op("LOGISTIC", xs, y)
        case "Concat":
            out.op("CONCATENATION", xs, y, schema.ConcatenationOptionsT(axis=3))
        case "Flatten":
            out.op("RESHAPE", [*xs, out.ints(y.shape)], y)
        case "Resize":
            out.op("RESIZE_NEAREST_NEIGHBOR", [*xs, out.ints(y.shape[1:3])], y, schema.ResizeNearestNeighborOptionsT())
        case _:
            raise RuntimeError(f"there is no translation of {node.op_type} to LiteRT")


def convert(workload: Workload, precision: str) -> bytes:
    model = folded(workload.model)
    nodes = model.graph.node
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    shapes, extremes = observe(model, workload.calibration)
    grids = choose_grids(nodes, extremes) if precision == "int8" else {}
    activations = {node.input[0]: node for node in nodes if node.op_type in ACTIVATIONS}

    out = Flatbuffer()
    x = source = out.tensor(workload.shape, None)
    if grids:
        x = out.op("QUANTIZE", [x], out.tensor(x.shape, grids["input"]))
    values = {"input": out.transposed(x, TO_CHANNELS_LAST)}
    for node in nodes:
        if node.op_type in ACTIVATIONS:
            continue
        last = activations.get(node.output[0], node)
        name = last.output[0]
        batch, channels, *pixels = shapes[name]
        values[name] = out.tensor((batch, *pixels, channels), grids.get(name))
        operands = [values[each] for each in node.input if each in values]
        constants = [weights[each] for each in node.input if each in weights]
        activation = ACTIVATIONS.get(last.op_type, schema.ActivationFunctionType.NONE)
        translate(out, node, operands, constants, values[name], activation)
    y = values["output"]
    if len(y.shape) == 4:
        y = out.transposed(y, TO_CHANNELS_FIRST)
    if grids:
        y = out.op("DEQUANTIZE", [y], out.tensor(y.shape, None))
    return out.finish(source, y, half=precision == "fp16")
