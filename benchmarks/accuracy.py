"""Measure how close each int8 method stays to the float model, on a classifier and two folders of photos.

    python benchmarks/accuracy.py resnet50.onnx calibration/ evaluation/ [METHOD ...]

A method is `compile` (what `compile --int8` does), `quantize` (the default TNN files), or TNN's options as `b,w,t`.
SQNR is over the logits, each picture's centred first. Pictures are preprocessed as for ImageNet.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import tnncc

PREPROCESSING = {"mean": (123.675, 116.28, 103.53), "scale": (0.017125, 0.017507, 0.017429)}


def logits(graph: tnncc.Graph, photos: list[Path], folder: Path) -> np.ndarray:
    model = tnncc.load_package(tnncc.compile(graph, folder / "package", **PREPROCESSING)).Model(1)
    rows = [next(iter(model.run_image(Image.open(photo).convert("RGB")).values())).ravel() for photo in photos]
    return np.array(rows, np.float64)


def centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(1, keepdims=True)


def sqnr(found: np.ndarray, exact: np.ndarray) -> float:
    return 10 * np.log10(np.square(centred(exact)).sum() / np.square(centred(found - exact)).sum())


def report(name: str, found: list[np.ndarray], exact: list[np.ndarray]) -> None:
    a, b = (np.reshape(rows, (len(rows), -1)).astype(np.float64) for rows in (found, exact[: len(found)]))
    agreement = (a.argmax(1) == b.argmax(1)).mean()
    print(f"{name:16} {len(a):4} photos  {sqnr(a, b):5.1f} dB, top-1 agrees on {agreement:.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("methods", nargs="*", default=["compile", "quantize"])
    arguments = parser.parse_args()
    graph, photos = tnncc.load(arguments.model), sorted(arguments.evaluation.iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        exact = logits(graph, photos, folder)
        for method in arguments.methods:
            options = (
                dict(zip(("blob_method", "weight_method", "merge_type"), method.split(","))) if "," in method else {}
            )
            start = time.perf_counter()
            int8 = tnncc.quantize(graph, arguments.calibration, for_tnn=method != "compile", **options, **PREPROCESSING)
            seconds = time.perf_counter() - start
            if method != "compile":  # measured as it is read back from TNN's files
                int8 = tnncc.load(tnncc.save(int8, folder / "int8.tnnproto")[0])
            found = logits(int8, photos, folder)
            agreement = (found.argmax(1) == exact.argmax(1)).mean()
            cosines = (found * exact).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(exact, axis=1)
            closeness = f"{sqnr(found, exact):5.1f} dB, cosine {cosines.mean():.4f}, top-1 agrees on {agreement:.1%}"
            print(f"{method:9} {closeness}, quantized in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
