"""Measures how compile time and memory grow with the number of layers.

    python benchmarks/scaling.py [--layers 100 500 1000 2000] [--varied] [--passes]

Each network is written as ONNX and compiled by a fresh `tnncc compile` with an empty cache. Times are CPU seconds,
the C compiler's included, and memory is the peak of the largest process.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS_PER_BLOCK = 10


def network(layers: int, varied: bool) -> onnx.ModelProto:
    """Residual blocks with two branches. If `varied`, each block has widths, and so kernels, of its own."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def layer(kind: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(data: np.ndarray) -> str:
        weights.append(numpy_helper.from_array(data.astype(np.float32), f"w{len(weights)}"))
        return weights[-1].name

    def conv(x: str, inputs: int, outputs: int, size: int) -> str:
        kernel = rng.standard_normal((outputs, inputs, size, size)) / (size * inputs)
        return layer("Conv", x, constant(kernel), pads=[size // 2] * 4)

    x = "x"
    for block in range(layers // LAYERS_PER_BLOCK):
        first, second = (8 + block % 16, 8 + block // 16) if varied else (16, 16)
        y = layer("BatchNormalization", conv(x, 16, first, 3), *(constant(rng.random(first) + 0.5) for _ in range(4)))
        z = layer("Relu", conv(layer("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), 16, second, 1))
        joined = layer("Concat", layer("Relu", y), z, axis=1)
        x = layer("Relu", layer("Add", conv(joined, first + second, 16, 1), x))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 16, 14, 14])] for name in ("x", x)]
    graph = helper.make_graph(nodes, "blocks", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def measure(layers: int, varied: bool) -> tuple[float, float, dict[str, float]]:
    """CPU seconds, peak MiB, and each pass's milliseconds."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(network(layers, varied), Path(folder, "net.onnx"))
        command = [sys.executable, "-m", "tnncc", "compile", "net.onnx", "--time-passes"]
        environment = {**os.environ, "TNNCC_CACHE_DIR": folder, "OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        report = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(report)
    passes = {name: float(took) for took, name in re.findall(r"([\d.]+) ms +(\S+)", report)}
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, nargs="+", default=[100, 500, 1000, 2000])
    parser.add_argument("--varied", action="store_true", help="give each block shapes of its own")
    parser.add_argument("--passes", action="store_true", help="also print each pass's milliseconds")
    arguments = parser.parse_args()
    print(f"{'layers':>8}{'CPU s':>10}{'ms/layer':>10}{'peak MiB':>10}")
    reports = []
    for layers in arguments.layers:
        seconds, peak, passes = measure(layers, arguments.varied)
        print(f"{layers:>8,}{seconds:>10.1f}{1000 * seconds / layers:>10.1f}{peak:>10.0f}", flush=True)
        reports.append(passes)
    for name in reports[0] if arguments.passes else ():
        print(f"{name:<20}" + "".join(f"{report[name]:>10.0f}" for report in reports))


if __name__ == "__main__":
    main()
