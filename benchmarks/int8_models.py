"""Quantize many models, with tnncc and with ONNX Runtime, and print a table of how close each stays to float.

    python benchmarks/int8_models.py calibration/ evaluation/ FOLDER ... [--methods onnxruntime compile quantize]

Each folder has model.onnx or model.tnnproto, which takes one picture, and a case.json such as
{"inputs": {"x": [1, 3, 224, 224]}, "input_range": [-1, 1]}. Photos are stretched to that shape and that range.
A figure is the variance of an output over the power of its error, in decibels, as a mean over the outputs.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from peers import write_qdq
from PIL import Image

import tnncc

PHOTOS = 32  # from each folder
METHODS = ("onnxruntime", "compile", "quantize")

Sample = dict[str, np.ndarray]
Runner = Callable[[Sample], Iterable[np.ndarray]]


def samples(case: dict, folder: Path) -> list[Sample]:
    ((name, shape),), (low, high) = case["inputs"].items(), case["input_range"]
    order = (0, 1, 2, 3) if shape[3] == 3 else (0, 2, 3, 1)
    _, height, width, channels = (shape[axis] for axis in order)
    photos = (Image.open(file).convert("RGB").resize((width, height)) for file in sorted(folder.iterdir())[:PHOTOS])
    values = (low + (high - low) / 255 * np.asarray(photo)[None, ..., :channels] for photo in photos)
    return [{name: np.ascontiguousarray(x.transpose(np.argsort(order)), case.get("dtype", "float32"))} for x in values]


def compiled(graph: tnncc.Graph) -> Runner:
    with tempfile.TemporaryDirectory() as folder:
        model = tnncc.load_package(tnncc.compile(graph, f"{folder}/model")).Model()
    return lambda sample: model.run(sample).values()


def by_onnx_runtime(path: Path, calibration: list[Sample]) -> Runner:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate on a CPU without VNNI
    with tempfile.TemporaryDirectory() as folder:
        write_qdq(path, Path(folder, "int8.onnx"), calibration)
        session = onnxruntime.InferenceSession(Path(folder, "int8.onnx"), options, ["CPUExecutionProvider"])
    return lambda sample: session.run(None, sample)


def figures(folder: Path, options: argparse.Namespace) -> Iterable[float]:
    """For each method. ONNX Runtime's is NaN where it cannot quantize the model."""
    case, path = json.loads((folder / "case.json").read_text()), next(folder.glob("model.[ot]nn[xp]*"))
    graph = tnncc.load(path, input_shapes=case["inputs"])
    calibration, unseen = samples(case, options.calibration), samples(case, options.evaluation)
    exact = list(zip(*map(compiled(graph), unseen)))
    for method in options.methods:
        if method != "onnxruntime":
            run = compiled(tnncc.quantize(graph, calibration, for_tnn=method == "quantize"))
        else:
            try:
                run = by_onnx_runtime(path, calibration)
            except Exception as failure:  # noqa: BLE001  (its tools have many of their own)
                print(f"ONNX Runtime fails on {path}: {str(failure)[:160]}", file=sys.stderr)
                yield np.nan
                continue
        pairs = zip(exact, zip(*map(run, unseen)))
        yield np.mean([10 * np.log10(np.var(want) / np.mean(np.subtract(got, want) ** 2)) for want, got in pairs])


def row(name: str, values: Iterable[float]) -> str:
    return f"| {name} | {' | '.join('' if np.isnan(value) else f'{value:.1f}' for value in values)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options, table = parser.parse_args(), []
    print(f"| Model | {' | '.join(options.methods)} |\n|---|{'--:|' * len(options.methods)}")
    for folder in options.folders:
        table.append(list(figures(folder, options)))
        print(row(f"{folder.parent.name}/{folder.name}", table[-1]), flush=True)
    print(row("Median", np.nanmedian(table, 0)), row("Least", np.nanmin(table, 0)), sep="\n")


if __name__ == "__main__":
    main()
