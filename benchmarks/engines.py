"""Each engine behind one interface: a model in the engine's own format in, a function of the input out.

This file also runs in the emulated Python of `arm_cycles.py`, which has numpy, the engines and nothing else.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

Runner = Callable[[np.ndarray], np.ndarray]
Engine = Callable[[Path, tuple[int, ...], str, int], Runner]  # of the model, input shape, precision and threads


def onnx_runtime(model: Path, shape: tuple[int, ...], precision: str, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    first, *others = (x.name for x in session.get_inputs())
    masks = {name: np.ones(shape, np.int64) for name in others}
    return lambda x: session.run(None, {first: x, **masks})[0]


def openvino(model: Path, shape: tuple[int, ...], precision: str, threads: int) -> Runner:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({x: openvino.PartialShape(list(shape)) for x in network.inputs})
    masks = [np.ones(shape, np.int64) for _ in network.inputs[1:]]
    # Pinning would outlast its turn, and bind the other engines too.
    settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    # Its default is a 16-bit type where the CPU has one, also for the float layers of an int8 model.
    if precision != "int8":
        settings["INFERENCE_PRECISION_HINT"] = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}[precision]
    request = core.compile_model(network, "CPU", {"PERFORMANCE_HINT": "LATENCY", **settings}).create_infer_request()
    return lambda x: request.infer([x, *masks], share_inputs=True)[0]


def ncnn(model: Path, shape: tuple[int, ...], precision: str, threads: int) -> Runner:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = threads, False, False
    # Half precision is its default where the CPU has it, also for the float layers of an int8 model.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = precision != "fp32"
    if net.load_param(str(model)) or net.load_model(str(model.with_suffix(".bin"))):
        raise RuntimeError(f"ncnn refuses {model}")

    def run(x: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            return np.array(extractor.extract("out0")[1])

    return run


def xnnpack(model: Path, shape: tuple[int, ...], precision: str, threads: int) -> Runner:
    """LiteRT's interpreter, which hands XNNPACK every op that it can run."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=threads)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(x: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run
