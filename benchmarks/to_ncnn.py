"""The benchmark networks in ncnn's format: in float by pnnx, and from there in int8."""

import io
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import ncnn
import numpy as np
import wheels
from workload import Workload

# For each layer with weights, the keys of its "has a bias" and "number of weights" parameters.
WEIGHTED = {"Convolution": ("5", "6"), "ConvolutionDepthWise": ("5", "6"), "InnerProduct": ("1", "2")}
CONVOLUTIONS = {"Convolution", "ConvolutionDepthWise"}
FILTERS, INT8_SCALES = "0", "8"  # more keys
PER_FILTER, REQUANTIZES = 1, 100  # values of INT8_SCALES, which add up
INT8_TAG = 0x000D4B38  # before an array of weights


def convert(workload: Workload) -> Path:
    folder = workload.model.with_suffix(".ncnn")
    if not (folder / "model.ncnn.bin").exists():
        # Only its converter is needed, which is a program. Installed as a dependency, it would bring PyTorch.
        home = workload.model.resolve().parent / "pnnx"
        wheels.unpack("pnnx", home)
        folder.mkdir(exist_ok=True)
        shutil.copy(workload.model, folder / "model.onnx")
        shape = ",".join(map(str, workload.shape))
        command = [home / "pnnx/pnnx", "model.onnx", f"inputshape=[{shape}]", "fp16=0"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"pnnx cannot convert {workload.model}: {done.stderr}")
    return folder / "model.ncnn.param"


@dataclass
class Layer:
    """One line of a .param file."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    parameters: dict[str, str]

    @classmethod
    def parse(cls, line: str) -> "Layer":
        kind, name, inputs, outputs, *rest = line.split()
        split, end = int(inputs), int(inputs) + int(outputs)
        return cls(kind, name, rest[:split], rest[split:end], dict(word.split("=") for word in rest[end:]))

    def __str__(self) -> str:
        counts = [str(len(self.inputs)), str(len(self.outputs))]
        parameters = [f"{key}={value}" for key, value in self.parameters.items()]
        return " ".join([self.kind, self.name, *counts, *self.inputs, *self.outputs, *parameters])


def blob_scales(model: Path, blobs: list[str], samples: list[np.ndarray]) -> dict[str, np.float32]:
    net = ncnn.Net()
    net.opt.use_vulkan_compute = net.opt.lightmode = False  # light mode frees each blob after its use
    net.load_param(str(model))
    net.load_model(str(model.with_suffix(".bin")))
    largest = dict.fromkeys(blobs, 1e-6)
    for x in samples:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]).clone())
            for blob in blobs:
                largest[blob] = max(largest[blob], np.abs(np.array(extractor.extract(blob)[1])).max())
    return {blob: np.float32(127 / value) for blob, value in largest.items()}


def readers(blob: str, layers: list[Layer]) -> list[Layer]:
    """The layers that compute from a blob. A Split only hands it on."""
    found = []
    for layer in layers:
        if blob in layer.inputs and layer.kind == "Split":
            found += [reader for copy in layer.outputs for reader in readers(copy, layers)]
        elif blob in layer.inputs:
            found.append(layer)
    return found


def quantize(model: Path, samples: list[np.ndarray]) -> Path:
    """The layers and fusions that ncnn2int8 would give, which no wheel ships. Scales come from the largest values."""
    target = model.with_name("int8.ncnn.param")
    if target.exists():
        return target
    magic, counts, *lines = model.read_text().splitlines()
    layers = [Layer.parse(line) for line in lines]
    weighted = [layer for layer in layers if layer.kind in WEIGHTED]
    scales = blob_scales(model, [layer.inputs[0] for layer in weighted], samples)

    floats, out = io.BytesIO(model.with_suffix(".bin").read_bytes()), io.BytesIO()
    for layer in weighted:
        filters = int(layer.parameters[FILTERS])
        has_bias, size = (int(layer.parameters.get(key, 0)) for key in WEIGHTED[layer.kind])
        floats.read(4)  # the tag
        weights = np.frombuffer(floats.read(4 * size), np.float32).reshape(filters, -1)
        bias = floats.read(4 * filters * has_bias)
        weight_scales = 127 / np.maximum(np.abs(weights).max(1), np.float32(1e-6))
        steps = np.rint(weights * weight_scales[:, None]).astype(np.int8)
        out.writelines([np.uint32(INT8_TAG), steps, bytes(-size % 4), bias, weight_scales, scales[layer.inputs[0]]])
        layer.parameters[INT8_SCALES] = str(PER_FILTER)
        following = readers(layer.outputs[0], layers)
        if following and all(each.kind in CONVOLUTIONS for each in [layer, *following]):
            layer.parameters[INT8_SCALES] = str(PER_FILTER + REQUANTIZES)
            out.write(scales[following[0].inputs[0]])
    if floats.read():
        raise RuntimeError(f"{model} has weights in layers other than {', '.join(WEIGHTED)}")
    target.with_suffix(".bin").write_bytes(out.getvalue())
    target.write_text("\n".join([magic, counts, *map(str, layers), ""]))
    return target
