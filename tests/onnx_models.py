"""Writes small ONNX models from ONNX's text form, and runs ONNX Runtime on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import tnncc
from harness import assert_same_outputs
from nets import Net
from tnncc import driver
from tnncc.ir.interpreter import random_inputs


def noise(*shape):
    return Net(shape).noise(*shape)


def ints(*values):
    return np.array(values, np.int64)


def write_onnx(path, text, opset=17, **weights):
    """`text` is a graph without its name, then any functions of the domain `local`. `weights` become initializers."""
    others = "".join(f', "{domain}": 1' for domain in ("com.microsoft", "local") if f"{domain}." in text)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}{others}]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, inputs)))


def simplified_results(graph, inputs):
    return tnncc.interpret(driver.simplified(graph), inputs)


def compiled_results(graph, inputs):
    return driver.native_model(driver.simplified(graph)).run(inputs)


def assert_matches_onnx_runtime(path, run=simplified_results, tolerance=1e-5):
    """Returns the outputs."""
    graph = tnncc.load(path)
    inputs = random_inputs(graph)
    assert_same_outputs(outputs := run(graph, inputs), onnx_runtime(path, inputs), tolerance)
    return outputs
