"""Measure how close tnncc's bfloat16 and OpenVINO's stay to float32, on a CPU with AVX-512 BF16.

    python benchmarks/bfloat_accuracy.py resnet50.onnx evaluation/ [--photos 500]

The model takes one picture of 224 by 224, and its first output is compared, as accuracy.py does.
"""

import argparse
import tempfile
from pathlib import Path

import engines
from accuracy import report
from workload import photographs

import tnncc

SHAPE = (1, 3, 224, 224)


def ours(graph: tnncc.Graph, precision: str, folder: Path) -> engines.Runner:
    compiled = tnncc.load_package(tnncc.compile(graph, folder / precision, precision=precision)).Model()
    return lambda x: compiled(x) if len(compiled.outputs) == 1 else compiled(x)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--photos", type=int, default=500)
    arguments = parser.parse_args()
    photos = photographs(arguments.evaluation, SHAPE, arguments.photos)
    graph = tnncc.load(arguments.model, input_shapes={tnncc.load(arguments.model).inputs[0].name: SHAPE})
    with tempfile.TemporaryDirectory() as scratch:
        exact = list(map(ours(graph, "fp32", Path(scratch)), photos))
        report("tnncc", list(map(ours(graph, "bf16", Path(scratch)), photos)), exact)
    report("OpenVINO", list(map(engines.openvino(arguments.model, SHAPE, "bf16", 2), photos)), exact)


if __name__ == "__main__":
    main()
