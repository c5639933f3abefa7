"""The engines that tnncc is compared with, and how each gets a model that it can load."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import engines
from workload import Workload


def as_onnx(workload: Workload, precision: str) -> Path:
    """In int8, ONNX Runtime's static QDQ model, with int8 weights for each channel and uint8 activations."""
    if precision != "int8":
        return workload.model
    from onnxruntime import quantization

    target = workload.model.with_suffix(".qdq.onnx")
    if not target.exists():
        feed = iter({"input": x} for x in workload.calibration)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Any:
                return next(feed, None)

        folded = workload.model.with_suffix(".preprocessed.onnx")
        quantization.quant_pre_process(workload.model, folded, skip_symbolic_shape=True)
        kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
        quantization.quantize_static(folded, target, Reader(), per_channel=True, **kinds)
        folded.unlink()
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
NCNN = Peer("ncnn", "ncnn", as_ncnn, engines.ncnn)
XNNPACK = Peer("XNNPACK", "ai-edge-litert", as_tflite, engines.xnnpack)
