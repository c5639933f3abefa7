"""For each parser: inputs to start from, and how bytes go through it and on to generated source."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tnncc
from onnx_import.node_cases import node_cases
from tnncc import driver
from tnncc.codegen.program.module import generate
from tnncc.formats.tnn.layer import LAYERS
from tnncc.formats.tnn.model import LayerResource, Weights, print_model
from tnncc.formats.tnnir import to_text
from tnncc.packaging.weights import WeightStore
from tnncc.targets.catalog import TYPICAL

FIXTURES = Path(__file__).parents[1] / "fixtures" / "quantizer"

_FLOAT_LAYERS = [
    "Convolution conv 1 1 x a 1 2 2 1 1 1 1 0 0 1 -1 1 1 0",
    "BatchNormCxx norm 1 1 a b",
    "PReLU prelu 1 1 b c 0 0",
    "Add add 2 1 c k d",
    "Deconvolution up 1 1 d e 1 2 2 1 1 1 1 0 0 1 -1 1 1 0",
    "Mul mul 1 1 e f 1",
    "MatMul product 1 1 f g 1",
    "Gather gather 1 1 g h 3 0 1",
    "InnerProduct dense 1 1 h y 2 1 0 1",
]
_INT8_LAYERS = ["QuantizedConvolution qconv 1 1 x y 1 2 2 1 1 1 1 0 0 1 -1 1 1 0"]


def proto(*layers: str, shape: str = "4 1 4 6 6") -> bytes:
    fields = ["1 2 1 4206624772", f"x {shape} 0", " x y", "y", f" {len(layers)}", *layers]
    return "".join(f'"{field} ,"\n' for field in fields).encode()


def _generate(graph: tnncc.Graph) -> None:
    generate(driver.lowered(driver.simplified(graph), TYPICAL["avx2"]), TYPICAL["avx2"], WeightStore().add)


def _written(path: Path, data: bytes) -> Path:
    path.write_bytes(data)
    return path


def _run_proto(data: bytes, folder: Path) -> None:
    path = _written(folder / "m.tnnproto", data)
    if b"Quantized" in data:  # inventing int8 weights takes a calibration, so these are read with real ones
        _generate(tnncc.load(path, weights=_written(folder / "m.tnnmodel", next(_model_seeds()))))
    else:
        _generate(tnncc.load(path, random_weights=True))


def _run_model(data: bytes, folder: Path) -> None:
    text = proto(*(_INT8_LAYERS if b"BlobScale" in data else _FLOAT_LAYERS), shape="4 1 2 2 2")
    _generate(tnncc.load(_written(folder / "m.tnnproto", text), weights=_written(folder / "m.tnnmodel", data)))


def _run_ir(data: bytes, folder: Path) -> None:
    _generate(tnncc.load(_written(folder / "m.tnnir", data)))


def _run_onnx(data: bytes, folder: Path) -> None:
    _generate(tnncc.load(_written(folder / "m.onnx", data)))


def _proto_seeds() -> Iterator[bytes]:
    yield (FIXTURES / "tiny.tnnproto").read_bytes()
    yield proto(*_FLOAT_LAYERS, shape="4 1 2 2 2")
    yield proto(*_INT8_LAYERS, shape="4 1 2 2 2")
    for kind in LAYERS:
        for operands in ("1 1 x y", "2 1 x x y"):
            for parameters in ("", "1 " * 16, "0 " * 16, "1 4 4 3 3 1 1 1 1 1 -1 1 1 0", "0 4 4 0 2 3 1 0"):
                yield proto(f"{kind} layer {operands} {parameters}")


def _model_seeds() -> Iterator[bytes]:
    ones, zeros = np.ones(2, np.float32), np.zeros(2, np.int8)
    grid = LayerResource("BlobScale", {"zero": zeros, "scale": ones, "bias": zeros.astype(np.int32)})
    buffers = {"weights": np.ones(4, np.int8), "bias": np.ones(2, np.int32), "zero": zeros, "scale": ones}
    int8 = {"qconv": LayerResource("QuantizedConvolution", buffers), "x_scale_data_": grid, "y_scale_data_": grid}
    yield bytes(print_model(Weights(int8)))
    records = {
        "conv": LayerResource("Convolution", {"weights": np.ones((2, 2, 1, 1), np.float16), "bias": ones}),
        "norm": LayerResource("BatchNormCxx", {"weights": ones, "bias": ones}),
        "prelu": LayerResource("PReLU", {"weights": ones}),
        "up": LayerResource("Deconvolution", {"weights": np.ones(4, np.float32), "bias": ones}),
        "mul": LayerResource("Mul", {"weights": ones.reshape(1, 2, 1, 1)}),
        "product": LayerResource("MatMul", {"weights": np.ones((2, 2), np.int8), "scale": ones[:1]}),
        "gather": LayerResource("Gather", {"indices": np.arange(2, dtype=np.int32)}),
        "dense": LayerResource("InnerProduct", {"weights": np.ones(16, np.float32), "bias": ones}),
    }
    yield bytes(print_model(Weights(records, {"k": ones})))


def _one_case_for_each_op() -> list:
    cases = [case for case in node_cases() if case.is_float32 and len(case.model.graph.node) == 1]
    return list({case.model.graph.node[0].op_type: case for case in reversed(cases)}.values())


def _ir_seeds() -> Iterator[bytes]:
    graphs = [tnncc.load(FIXTURES / f"{name}.tnnproto") for name in ("tiny", "b0_w0_t1.quantized")]
    for case in _one_case_for_each_op():
        with contextlib.suppress(tnncc.Error):
            graphs.append(case.load())
    for graph in graphs:
        yield to_text(graph).encode()
        yield re.sub(r" : \w+\[[\d,]*\]", "", to_text(graph)).encode()  # with no stated types to contradict
        yield to_text(driver.lowered(driver.simplified(graph), TYPICAL["avx2"])).encode()


def _onnx_seeds() -> Iterator[bytes]:
    return (case.model.SerializeToString() for case in _one_case_for_each_op())


class Target(NamedTuple):
    run: Callable[[bytes, Path], None]
    seeds: Callable[[], Iterator[bytes]]
    is_text: bool


TARGETS = {
    "proto": Target(_run_proto, _proto_seeds, True),
    "model": Target(_run_model, _model_seeds, False),
    "ir": Target(_run_ir, _ir_seeds, True),
    "onnx": Target(_run_onnx, _onnx_seeds, False),
}
