"""The engines that tnncc is compared with, and how each gets a model that it can load."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import engines
import numpy as np
import onnx
from workload import Workload

_PRODUCTS = ["Conv", "Gemm", "MatMul"]


def write_qdq(model: Path, target: Path, samples: Iterable[dict[str, np.ndarray]], **options: Any) -> None:
    """ONNX Runtime's static QDQ model, with int8 weights for each channel and uint8 activations."""
    from onnxruntime import quantization

    feed = iter(samples)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(feed, None)

    kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(_without_types(model), source := Path(folder, "source.onnx"))
        quantization.quant_pre_process(source, folded := Path(folder, "folded.onnx"), skip_symbolic_shape=True)
        quantization.quantize_static(folded, target, Reader(), per_channel=True, **kinds, **options)


def _without_types(path: Path) -> onnx.ModelProto:
    """The quantizer infers them again, and stops where it disagrees. Scales for each channel need opset 13."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    is_old = any(each.domain == "" and each.version < 13 for each in model.opset_import)
    return onnx.version_converter.convert_version(model, 13) if is_old else model


def as_onnx(workload: Workload, precision: str) -> Path:
    if precision != "int8":
        return workload.model
    if not (target := workload.stem.with_suffix(".qdq.onnx")).exists():
        options = {"op_types_to_quantize": _PRODUCTS} if workload.is_transformer else {}
        write_qdq(workload.model, target, ({workload.input_name: x} for x in workload.calibration), **options)
    return target


def as_dynamic(workload: Workload, precision: str) -> Path:
    """What ONNX Runtime advises for transformers: each product's input gets its scale at run time."""
    from onnxruntime import quantization

    if not (target := workload.stem.with_suffix(".dynamic.onnx")).exists():
        model = _without_types(workload.model)
        quantization.quantize_dynamic(model, target, per_channel=True, op_types_to_quantize=["MatMul"])
    return target


def as_nncf(workload: Workload, precision: str) -> Path:
    """OpenVINO's own quantizer, which puts attention in int8 too."""
    import nncf
    import openvino

    if not (target := workload.stem.with_suffix(".nncf.xml")).exists():
        model, samples = openvino.Core().read_model(workload.model), workload.calibration
        model.reshape(list(workload.shape))
        options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(samples)}
        openvino.save_model(nncf.quantize(model, nncf.Dataset(samples), **options), target)
    return target


# The converters import their engines, which need not be installed.
def as_ncnn(workload: Workload, precision: str) -> Path:
    import to_ncnn

    model = to_ncnn.convert(workload)
    return to_ncnn.quantize(model, workload.calibration) if precision == "int8" else model


def as_tflite(workload: Workload, precision: str) -> Path:
    import to_tflite

    target = workload.model.with_suffix(f".{precision}.tflite")
    if not target.exists():
        target.write_bytes(to_tflite.convert(workload, precision))
    return target


@dataclass(frozen=True)
class Peer:
    name: str
    distribution: str  # on PyPI
    convert: Callable[[Workload, str], Path]
    engine: engines.Engine

    def load(self, workload: Workload, precision: str, threads: int) -> engines.Runner:
        return self.engine(self.convert(workload, precision), workload.shape, precision, threads)


ONNX_RUNTIME = Peer("ONNX Runtime", "onnxruntime", as_onnx, engines.onnx_runtime)
OPENVINO = Peer("OpenVINO", "openvino", as_onnx, engines.openvino)
ORT_DYNAMIC = Peer("ONNX Runtime, dynamic", "onnxruntime", as_dynamic, engines.onnx_runtime)
NNCF = Peer("OpenVINO, NNCF", "nncf", as_nncf, engines.openvino)
NCNN = Peer("ncnn", "ncnn", as_ncnn, engines.ncnn)
XNNPACK = Peer("XNNPACK", "ai-edge-litert", as_tflite, engines.xnnpack)
