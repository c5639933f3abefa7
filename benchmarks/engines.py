"""tnncc and its peers behind one interface: a model file and a thread count in, a function of the input out."""

import importlib.util
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Runner = Callable[[np.ndarray], np.ndarray]


def onnx_runtime(model: Path, shape: tuple[int, ...], threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def openvino(model: Path, shape: tuple[int, ...], threads: int) -> Runner:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(shape))
    # Without the hint it may compute in bfloat16. Pinning would outlast its turn, and bind the other engines too.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(network, "CPU", {"PERFORMANCE_HINT": "LATENCY", **settings}).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


def ncnn(model: Path, shape: tuple[int, ...], threads: int) -> Runner:
    import ncnn

    folder = model.with_suffix(".ncnn")
    if not (folder / "model.ncnn.bin").exists():
        folder.mkdir(exist_ok=True)
        (folder / "model.onnx").write_bytes(model.read_bytes())
        package: Any = importlib.util.find_spec("pnnx")  # its converter is a program; importing it would need PyTorch
        command = [Path(package.origin).with_name("pnnx"), "model.onnx", f"inputshape={list(shape)}".replace(" ", "")]
        subprocess.run([*command, "fp16=0"], cwd=folder, capture_output=True, check=True)
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for option in ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage"):
        setattr(net.opt, option, False)
    net.load_param(str(folder / "model.ncnn.param"))
    net.load_model(str(folder / "model.ncnn.bin"))

    def run(x: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            return np.array(extractor.extract("out0")[1])

    return run


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino, "ncnn": ncnn}


def quantize_for_peers(model: Path, samples: list[np.ndarray]) -> Path:
    """ONNX Runtime's static QDQ model, with int8 weights for each channel and uint8 activations."""
    from onnxruntime import quantization

    target = model.with_suffix(".qdq.onnx")
    if not target.exists():
        feed = iter({"input": x} for x in samples)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Any:
                return next(feed, None)

        quantization.quant_pre_process(model, target, skip_symbolic_shape=True)
        kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
        quantization.quantize_static(target, target, Reader(), per_channel=True, **kinds)
    return target
