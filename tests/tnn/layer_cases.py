"""Tiny networks that between them use every layer that the reader knows.

`fixtures/tnn_layers.npz` holds what TNN's reference device (commit f0cb0812) gave for each, under `CASE/OUTPUT`.
TNN cannot run a few layers that its format has. There it ran the case's `stand_in`, which spells them otherwise.
"""

from dataclasses import dataclass, field

import numpy as np

from tnncc.formats.tnn.model import SCALE_SUFFIX, LayerResource, Weights, print_model
from tnncc.formats.tnn.proto import Layer, Proto, print_proto

IMAGE = (1, 4, 3, 5)


def noise(*shape, low=-2.0, high=2.0, seed=0):
    """From the legacy generator, whose numbers numpy never changes."""
    return np.random.RandomState([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def floats(*values):
    return np.array(values, np.float32)


def int8(*shape):
    return noise(*shape, low=-127, high=127).astype(np.int8)


def layer(text):
    """From `Type INPUTS > OUTPUTS : PARAMETERS`. A layer is named after its first output."""
    head, _, params = text.partition(" : ")
    (kind, *inputs), outputs = (side.split() for side in head.split(" >"))
    return Layer(kind, outputs[0], inputs, outputs, params.split())


@dataclass
class Case:
    """The inputs are those that a line reads. The outputs are the blobs that none reads, and any called `y`."""

    lines: list[str]
    inputs: dict = field(default_factory=dict)
    records: dict = field(default_factory=dict)  # each layer's buffers
    constants: dict = field(default_factory=dict)
    scales: dict = field(default_factory=dict)  # of int8 blobs
    stand_in: "Case | None" = None

    def __post_init__(self):
        self.layers = list(map(layer, self.lines))
        read = [blob for x in self.layers for blob in x.inputs]
        self.inputs = {name: x for name, x in ({"x": noise(*IMAGE)} | self.inputs).items() if name in read}
        self.outputs = sorted(blob for x in self.layers for blob in x.outputs if blob not in read or blob == "y")

    def write(self, folder):
        inputs = {name: (x.shape, "f32" if x.dtype.kind == "f" else "i32") for name, x in self.inputs.items()}
        records = {x.name: LayerResource(x.type, self.records[x.name]) for x in self.layers if x.name in self.records}
        for blob, scale in self.scales.items():
            buffers = {"scale": floats(scale), "bias": ints(0)}
            records[blob + SCALE_SUFFIX] = LayerResource("BlobScale", {"zero": np.zeros(1, np.int8)} | buffers)
        (folder / "m.tnnmodel").write_bytes(print_model(Weights(records, self.constants)))
        (folder / "m.tnnproto").write_text(print_proto(Proto(inputs, self.outputs, self.layers)))
        return folder / "m.tnnproto"


def one(kind, params="", *others, x=None, outputs="y", **buffers):
    """One layer that reads `x`, and then `others` from the table of constants."""
    constants = {f"k{index}": value for index, value in enumerate(others)}
    line = f"{kind} x {' '.join(constants)} > {outputs} : {params}"
    records = {outputs.split()[0]: buffers} if buffers else {}
    return Case([line], {} if x is None else {"x": x}, records, constants)


def two(kind, params, z, x=None):
    """One layer that reads two inputs."""
    return Case([f"{kind} x z > y : {params}"], {"z": z} if x is None else {"x": x, "z": z})


def filters(count, *shape):
    return {"weights": noise(*shape), "bias": noise(count)}


def truth(*lines):
    """TNN cannot give out an int8 blob that has no scale."""
    return Case([*lines, "Cast t > y : 0"], {"x": noise(*IMAGE).round(), "z": noise(1, 4, 1, 5).round()})


def from_shape(*lines, **options):
    """TNN computes `k` when it loads the model, and cannot give out such a blob alone."""
    tail = ["Cast k > real : 0", "Reshape real > row : 0 2 2 1 -1 0", "Concat same row > y : 1"]
    return Case(["Shape x > s", "Reshape x s > same : 0 2 2 0 -1 0", *lines, *tail], {"x": noise(1, 3)}, **options)


_ANYWHERE = "Abs Atan Ceil Cos Erf Exp Floor GELU LogSigmoid Neg ReLU Sigmoid Sign Sin Softplus Swish Tan Tanh"
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_BINARY = "Add Sub Mul Div Maximum Minimum SquaredDifference"
_POSITIVE, _LINE, _VOLUME = noise(*IMAGE, low=0.1), noise(1, 2, 8), noise(1, 2, 4, 5, 4)

_MATH = {
    **{kind: one(kind) for kind in _ANYWHERE.split()},
    **{kind: one(kind, x=_POSITIVE) for kind in ("Log", "Sqrt", "Rsqrt", "Reciprocal")},
    **{kind: one(kind, x=noise(*IMAGE) / 2) for kind in ("Asin", "Acos")},
    "GELU as the converter writes it": one("GELU", "1"),
    "ReLU6": one("ReLU6", x=noise(*IMAGE) * 5),
    "Softsign": Case(
        ["Softsign x > y"],
        stand_in=Case(["Abs x > a", "Power a > b : 1 1 1", "Div x b > y : -1"]),
    ),
    "Clip": one("Clip", "-0.5 1.25"),
    "Elu": one("Elu", "0.7"),
    "Selu": one("Selu", "1.67 1.05"),
    "HardSigmoid": one("HardSigmoid", "0.4 0.5"),
    "HardSwish": one("HardSwish", "0.4 0.5"),
    "HardSwish of two": two("HardSwish", "0.4 0.5", noise(1, 4, 1, 1)),
    "PReLU": one("PReLU", "0 0", weights=noise(4)),
    "PReLU shared": one("PReLU", "1 0", weights=noise(1)),
    "Power": one("Power", "1.5 0.5 2"),
    "SignedMul": one("SignedMul", "0.5 2 3"),
    **{kind: two(kind, "-1", noise(1, 4, 1, 5)) for kind in _BINARY.split()},
    **{f"{kind} with a constant first": one(kind, "0", weights=noise(4, 1, 1)) for kind in ("Sub", "Div")},
    "Div of integers": two("Div", "-1", ints([2, -3, 4]), x=ints([7, 7, -7])),
    "Equal": truth("Equal x z > t"),
    "Less": truth("Less x z > t : -1"),
    "Greater": truth("Greater x z > t : -1"),
    "And": truth("Less x z > a : -1", "Cast x > b : 2", "And a b > t : -1"),
    "Not": truth("Less x z > a : -1", "Not a > t"),
    "Where": truth("Less x z > a : -1", "Where z x a > t"),
    "Cast": one("Cast", "3"),
    **{f"Reduce{kind}": one(f"Reduce{kind}", "1 1 3", x=_POSITIVE) for kind in _REDUCTIONS.split()},
    "ReduceSum dropping an axis": one("ReduceSum", "0 -2"),
    "ArgMax": one("ArgMaxOrMin", "1 1 1 0"),
    "ArgMin": one("ArgMaxOrMin", "0 3 0 0"),
}

_NETWORK = {
    "Convolution": one("Convolution", "2 2 4 3 2 2 1 1 0 1 -1 1 1 1", **filters(4, 4, 2, 3, 2)),
    "Convolution same": one("Convolution", "1 4 2 2 2 2 2 0 0 1 0 2 2 2", **filters(2, 2, 4, 2, 2)),
    "Convolution valid": one("Convolution", "1 4 2 2 2 2 2 0 0 0 1 1 1 256", weights=noise(2, 4, 2, 2)),
    **{
        f"Convolution1D with pads {pads}": one(
            "Convolution1D", f"1 2 3 3 1 {pads} 1 -1 1", x=_LINE, **filters(3, 3, 2, 3)
        )
        for pads in ("1 1", "2 0", "0 2")
    },
    "Convolution1D same": one("Convolution1D", "1 2 3 3 2 0 0 1 0 1 0", x=_LINE, **filters(3, 3, 2, 3)),
    "Convolution1D dilated": one("Convolution1D", "1 2 3 3 2 3 1 1 -1 2 1", x=_LINE, **filters(3, 3, 2, 3)),
    **{
        f"Deconvolution of pad type {pad}": one(
            "Deconvolution", f"2 2 2 3 3 2 2 1 1 1 {pad} 1 1 0", **filters(2, 4, 1, 3, 3)
        )
        for pad in (-1, 0, 1, 2, 3)
    },
    "Pooling": one("Pooling", "0 2 3 2 2 0 1 -1 -1 -1 1"),
    "Pooling average": one("Pooling", "1 3 3 2 2 1 1 -1 -1 -1 0"),
    "Pooling same": one("Pooling", "1 2 2 2 2 0 0 -1 -1 0 0"),
    "Pooling global": one("Pooling", "1 0 0 1 1 0 0 -1 -1 -1 0"),
    "Pooling as tall as an axis": one("Pooling", "0 1 1 1 1 0 0 2 -1 -1 0"),
    "Pooling adaptive": one("Pooling", "1 1 1 1 1 0 0 -1 -1 -1 0 1 2 3"),
    "Pooling1D": one("Pooling1D", "0 3 2 1 -1 -1 -1 1", x=_LINE),
    "Pooling1D as the converter writes it": one("Pooling1D", "1 3 2 1 -1 -1 -1 0 0 -1 -1", x=_LINE),
    **{
        f"Convolution3D {params}": one("Convolution3D", params, x=_VOLUME, **filters(2, 2, _VOLUME.shape[1], 2, 3, 2))
        for params in ("1 0 2 2 3 2 1 1 2 1 1 0 1 -1 2 1 1 1", "1 0 2 2 3 2 2 2 1 0 0 0 1 0 1 1 1 0")
    },
    "Pooling3D": one("Pooling3D", "0 2 3 2 2 2 1 0 1 0 -1 -1 -1 -1 0", x=_VOLUME),
    "Pooling3D average": one("Pooling3D", "1 3 2 3 2 2 2 1 0 1 -1 -1 -1 -1 1 0 -1 -1", x=_VOLUME),
    "Pooling3D global": one("Pooling3D", "1 0 0 0 1 1 1 0 0 0 -1 -1 -1 -1 0", x=_VOLUME),
    "InnerProduct": one("InnerProduct", "3 1 0 1", **filters(3, 3, 60)),
    "MatMul": one("MatMul", "1", weights=noise(5, 2)),
    "MatMul with a constant first": one("MatMul", "0", weights=noise(2, 3)),
    "MatMul of two": two("MatMul", "-1", noise(1, 4, 5, 2)),
    "BatchNormCxx": one("BatchNormCxx", weights=noise(4, seed=1), bias=noise(4)),
    "Scale": one("Scale", "1 1 1", weights=noise(4, seed=1), bias=noise(4)),
    "BiasAdd": Case(
        ["BiasAdd x > y"],
        records={"y": {"weights": noise(4)}},
        stand_in=one("Add", "1", weights=noise(4)[:, None, None]),
    ),
    "InstBatchNormCxx": one("InstBatchNormCxx", "4 0.01", weights=noise(4, seed=1), bias=noise(4)),
    "GroupNorm": one("GroupNorm", "2 0.01", noise(4, seed=1), noise(4)),
    "LayerNorm": one("LayerNorm", "2 0.01", noise(3, 5, seed=1), noise(3, 5)),
    **{f"Normalize by {p}": one("Normalize", f"0 1e-12 1 1 {p}", x=_POSITIVE) for p in (1, 2, 2**31 - 1, -(2**31))},
    **{f"LRN of {size}": one("LRN", f"0.5 0.75 2 {size}") for size in (3, 4)},
    "Softmax": one("Softmax", "2"),
    "LogSoftmax": one("LogSoftmax", "-1"),
}

_SHAPE = {
    "Concat": two("Concat", "-2", noise(1, 4, 2, 5)),
    "Split": Case(
        ["Split x > a b", "Neg a > y", "Abs b > z"],
        stand_in=Case(["Neg x > y", "Abs x > z"]),
    ),
    "SplitV": one("SplitV", "3 2 1 4", outputs="y z"),
    "SplitV evenly": one("SplitV", "1 0", outputs="y z"),
    "StridedSlice": one("StridedSlice", "4 0 1 0 -4 4 0 0 -1 0 4 1 2 1 2"),
    "StridedSliceV2": one("StridedSliceV2", "2 1 -1 2 99 0 2 1 3 2 2 -2"),
    "StridedSliceV2 by inputs": one("StridedSliceV2", "1 0 1 1 1 3 1 2", ints(1), ints(5), ints(3), ints(2)),
    "Reshape": one("Reshape", "0 3 3 0 -1 6 0"),
    "Reshape by an input": one("Reshape", "0 2 2 0 -1 0", ints(2, -1, 3)),
    "Reshape as TensorFlow does": one("Reshape", "0 4 4 0 2 6 5 1"),
    "Flatten": one("Flatten", "2"),
    "Permute": one("Permute", "4 0 3 1 2"),
    "Squeeze": one("Squeeze", "2 0 2", x=noise(1, 4, 1, 5)),
    "Unsqueeze": one("Unsqueeze", "2 1 -1"),
    "ShuffleChannel": one("ShuffleChannel", "2", x=noise(1, 6, 2, 2)),
    "PixelShuffle": one("PixelShuffle", "2", x=noise(1, 8, 2, 2)),
    **{
        f"Reorg {forward} {mode}": one("Reorg", f"2 {forward} 0 {mode}", x=noise(1, 8, 2, 4))
        for forward in (0, 1)
        for mode in (0, 1)
    },
    "Pad": one("Pad", "0 0 1 0 0 2 1 0 0 0.5"),
    "Pad reflect": one("Pad", "0 0 1 2 0 1 0 0 1 0"),
    "PadV2": one("PadV2", "3 0 1 2 0 0 1 0 0.5", x=_LINE),
    "PadV2 reflect": one("PadV2", "3 0 0 2 0 0 3 1 0", x=_LINE),
    "Expand": one("Expand", "4 2 2 3 4", x=noise(2, 1, 4)),
    "Tile": one("Tile", "2 1 2", x=_LINE),
    **{
        f"Upsample {mode} {corners}": one("Upsample", f"{mode} 1.5 2 {corners}", x=noise(1, 2, 3, 4))
        for mode in (1, 2, 3)
        for corners in (0, 1)
    },
    "Upsample to a size": one("Upsample", "2 0 0 0 2 7"),
    "Shape": from_shape("Neg s > k"),
    "Size": from_shape("Size s > k"),
    "ConstantOfShape": from_shape("ConstantOfShape s > k", records={"k": {"weights": floats(1.5)}}),
    "Range": from_shape("Range a b c > k", constants={"a": ints(9), "b": ints(0), "c": ints(-3)}),
    "Range of floats": from_shape("Range a b c > k", constants={"a": floats(0.5), "b": floats(2), "c": floats(0.4)}),
    "NonZero": from_shape("NonZero a > k", constants={"a": floats(1, 0, 2, 0, 0, 3)}),
    "Const": Case(
        ["Const > k : 3 4 1 5", "Mul x k > y : -1"],
        records={"k": {"weights": noise(20)}},
        stand_in=one("Mul", "1", weights=noise(20).reshape(4, 1, 5)),
    ),
}

_GRID = noise(1, 2, 4, 2, low=-1.3, high=1.3)
_ELEMENTS = ints([[[0, 2, -1]], [[1, 0, 0]]])
_INDEX = {
    "Gather": one("Gather", "3 0 1", indices=ints([4, 0], [-1, 2])),
    "Gather from a table": one("Gather", "0 1 0", x=ints([2, 0, -1]), weights=noise(5, 3)),
    "GatherND": two("GatherND", "0", ints([0, 3])),
    "GatherND of several rows": Case(  # TNN's kernel lays them over each other
        ["GatherND x z > y : 0"],
        {"z": ints([0, 3], [0, 1])},
        stand_in=Case(["Squeeze x > a : 1 0", "Gather a > y : 0 0 1"], records={"y": {"indices": ints(3, 1)}}),
    ),
    "ScatterND": Case(["ScatterND x z > y"], {"z": noise(2, 3, 5)}, records={"y": {"indices": ints([0, 3], [0, 1])}}),
    "ScatterND by inputs": one("ScatterND", "", ints([0, 3, 1], [0, 1, 2]), noise(2, 5)),
    "Scatter": Case(["Scatter x z > y : 2"], {"z": noise(1, 2, 1, 3)}, records={"y": {"indices": _ELEMENTS}}),
    "ScatterND at run time": Case(["ScatterND x i z > y"], {"i": ints([0, 3], [0, 1]), "z": noise(2, 3, 5)}),
    "ScatterElements adding": one("ScatterElements", "2 1", _ELEMENTS, noise(1, 2, 1, 3)),
    **{
        f"RoiAlign {params}": one("RoiAlign", params, floats([1, 0.5, 7, 5], [-4, 2, 3, 2.5]), ints(0, 0))
        for params in ("1 2 3 2 0.5", "1 2 2 0 1", "0 1 2 2 0.75")
    },
    "ScatterElements": one("ScatterElements", "2 0", _ELEMENTS, noise(1, 2, 1, 3)),
    "TopK": one("TopK", "-1 1 1 3", outputs="y z"),
    "TopK smallest": one("TopK", "1 0 1 1", ints(2), outputs="y z"),
    "TopK of more than there are": one("TopK", "2 1 1 9", outputs="y z"),
    "OneHot": one("OneHot", "1 4 -1 5", ints(4), floats(-1, 5), x=ints([2, 0, 3])),
    "GridSample": two("GridSample", "2 0 0", _GRID),
}


def lstm(direction, *starts, outputs="y"):
    count = 1 + direction // 2
    weights = [noise(count, 12, 4) / 2, noise(count, 12, 3) / 2, noise(count, 24) / 2]
    return one("LSTMONNX", f"0 3 {direction}", *weights, *starts, x=noise(5, 2, 4), outputs=outputs)


_SEQUENCE = {
    "LSTMONNX": lstm(0),
    "LSTMONNX backward": lstm(1, outputs="y hidden cell"),
    "LSTMONNX both ways": lstm(2, noise(2, 2, 3), noise(2, 2, 3, seed=1), outputs="y hidden cell"),
    "Einsum": two("Einsum", "bchw;bcwk->bchk", noise(1, 4, 5, 2)),
    "GLU": one("GLU", "1"),
}


def ssd(code, shared=1, variance_in_target=0, eta=1, **refinements):
    """Four boxes for each cell of a 3x5 map make 60 priors."""
    params = f"3 {shared} 0 {variance_in_target} {code} 12 0.5 0.6 20 {eta}"
    lines = [
        "PriorBox x image > y : 1 8 1 14 1 1 4 0.1 0.1 0.2 0.2 3 1 2 0.5 0 0 0 0 0.5",
        f"DetectionOutput offsets scores y {' '.join(refinements)} > found : {params}",
    ]
    offsets = noise(1, 240 if shared else 720, 1, 1) / (8 if variance_in_target else 1)
    scores = noise(1, 180, 1, 1, low=0, high=1)
    return Case(lines, {"image": noise(1, 1, 24, 30), "offsets": offsets, "scores": scores, **refinements})


def post_process(threshold):
    anchors = np.concatenate([noise(30, 2, low=0, high=1), noise(30, 2, low=0.3, high=0.6)], 1)
    line = f"DetectionPostProcess x z > boxes labels scores count : 8 1 100 0 {threshold} 0.3 3 10 9 5 4 1 30 4"
    inputs = {"x": noise(1, 4, 30, 1), "z": noise(1, 4, 30, 1, low=0, high=1, seed=1)}
    return Case([line], inputs, {"boxes": {"weights": anchors}})


DETECTION = {
    "PriorBox": one("PriorBox", "2 6 9 0 0 0 1 0.1 2 1 3 40 30 8 10 0.25"),
    "DetectionOutput": ssd(2),
    "DetectionOutput by corners": ssd(1),
    "DetectionOutput with a shrinking threshold": ssd(2, eta=0.3),
    "DetectionOutput for each class": ssd(3, shared=0, variance_in_target=1),
    "DetectionOutput with objectness": ssd(2, objectness=noise(1, 120, 1, 1, low=0, high=0.2)),
    "DetectionOutput refined": ssd(
        2, objectness=noise(1, 120, 1, 1, low=0, high=0.2), rough=noise(1, 240, 1, 1, seed=1)
    ),
    "DetectionPostProcess": post_process(0.3),
    "DetectionPostProcess with few boxes": post_process(0.95),
}


def quantized(*lines, scale=0.02, **records):
    blobs = {blob for x in map(layer, lines) for blob in x.outputs}
    return Case(list(lines), records=records, scales={"x": 0.02} | dict.fromkeys(blobs, scale))


def int8_filters(count, *shape):
    bias = noise(count, low=-3000, high=3000).astype(np.int32)
    scales = {"zero": np.zeros(count, np.int8), "scale": noise(count, low=5e-5, high=1e-4)}
    return {"weights": int8(count, *shape), "bias": bias, **scales}


_POINTWISE = "1 4 4 1 1 1 1 0 0 1 -1 1 1 0"
_INT8 = {
    "QuantizedConvolution": quantized(
        "QuantizedConvolution x > y : 1 4 2 3 3 1 1 1 1 1 -1 1 1 1", y=int8_filters(2, 36)
    ),
    "QuantizedAdd in a convolution": quantized(
        f"QuantizedConvolution x > a : {_POINTWISE}",
        "QuantizedAdd a x > b : -1",
        "QuantizedReLU b > y",
        a=int8_filters(4, 4),
    ),
    "QuantizedInnerProduct": quantized("QuantizedInnerProduct x > y : 3 1 0 1", scale=0.05, y=int8_filters(3, 60)),
    "QuantizedAdd": quantized("QuantizedReLU x > a", "QuantizedAdd a x > y : -1", scale=0.031),
    "QuantizedConcat": quantized("QuantizedReLU x > a", "QuantizedConcat a x > y : 1", scale=0.031),
    "QuantizedPooling": quantized("QuantizedPooling x > y : 0 2 2 1 2 0 0 -1 -1 -1 1"),
    "QuantizedPooling average": quantized("QuantizedPooling x > y : 1 2 3 1 1 0 0 -1 -1 -1 0"),
    "QuantizedReshape": quantized("QuantizedReshape x > y : 0 4 4 0 2 6 5 0"),
    "QuantizedPermute": quantized("QuantizedPermute x > y : 4 0 2 3 1"),
    "QuantizedUpsample": quantized("QuantizedUpsample x > y : 1 2 2 0"),
    "QuantizedSigmoid": Case(["QuantizedSigmoid x > y"], {"x": noise(1, 1, 3, 5)}, scales={"x": 0.02, "y": 0.008}),
    "QuantizedBiasAdd": Case(
        ["QuantizedBiasAdd x > y"],
        records={"y": {"weights": noise(4)}},
        scales={"x": 0.02, "y": 0.031},
        stand_in=Case(
            ["QuantizedReshape x > a : 0 4 4 0 0 0 0 0", "Add a > b : 1", "QuantizedReshape b > y : 0 4 4 0 0 0 0 0"],
            records={"b": {"weights": noise(4)[:, None, None]}},
            scales={"x": 0.02, "a": 0.02, "b": 0.031, "y": 0.031},
        ),
    ),
    "Reformat": Case(
        ["Reformat x > a : 0 2", "QuantizedReLU a > b", "Reformat b > y : 2 0"], scales=dict.fromkeys("xaby", 0.02)
    ),
}


def dynamic_range(case, *int8_constants):
    """TNN scales the weights only in a network of more than one layer."""
    constants = dict(case.constants)
    for name in int8_constants:
        constants |= {name: int8(*constants[name].shape), f"{name}_dynamic_range_quant_scale": floats(0.01)}
    return Case([f"DynamicRangeQuantized{case.lines[0]}", "Neg y > z"], case.inputs, case.records, constants)


_DYNAMIC_RANGE = {
    "Convolution": dynamic_range(
        one("Convolution", _POINTWISE, weights=int8(4, 4, 1, 1), bias=noise(4), scale=noise(4))
    ),
    "InnerProduct": dynamic_range(
        one("InnerProduct", "3 1 0 1", weights=int8(3, 60), bias=noise(3), scale=floats(0.01))
    ),
    "Gather": dynamic_range(one("Gather", "0 1 0", x=ints([2, 0]), weights=int8(3, 4), scale=noise(3))),
    "MatMul": dynamic_range(one("MatMul", "1", weights=int8(5, 2), scale=floats(0.01))),
    "MatMul of two": dynamic_range(one("MatMul", "-1", noise(5, 2)), "k0"),
    "LSTMONNX": dynamic_range(lstm(2), "k0", "k1"),
}

CASES = _MATH | _NETWORK | _SHAPE | _INDEX | _SEQUENCE | DETECTION | _INT8
CASES |= {f"DynamicRangeQuantized{name}": case for name, case in _DYNAMIC_RANGE.items()}
