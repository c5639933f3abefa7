"""Measure how many of a float detector's boxes its int8 builds find too.

    python benchmarks/detectors.py yolox|ultraface model.onnx calibration/ evaluation/

A box that one model is sure of counts as found if the other has one of the same class that overlaps it by half, with
a score that may be a little lower: otherwise boxes at the threshold would decide the result.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import tnncc
from tnncc.formats.inputs.pictures import read_picture

SURE, STILL_FOUND, OVERLAP = 0.5, 0.4, 0.5


def yolox(outputs, size):
    """Corners, and a score for each class."""
    (rows,) = outputs[0]
    cells = np.array([(x, y, s) for s in (8, 16, 32) for y in range(size[1] // s) for x in range(size[0] // s)])
    centres, halves = (rows[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(rows[:, 2:4]) * cells[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves]), rows[:, 4:5] * rows[:, 5:]


def ultraface(outputs, size):
    scores, corners = outputs
    return corners[0], scores[0, :, 1:]


DETECTORS = {"yolox": (yolox, {"mean": 0, "scale": 1}), "ultraface": (ultraface, {"mean": 127, "scale": 1 / 128})}


def match(a, b):
    """Whether two (score, class, corners) are of one object."""
    common = np.maximum(np.minimum(a[2][2:], b[2][2:]) - np.maximum(a[2][:2], b[2][:2]), 0).prod()
    return a[1] == b[1] and common >= OVERLAP * (sum((box[2:] - box[:2]).prod() for box in (a[2], b[2])) - common)


def detections(graph, photos, decode, preprocessing):
    """For each photo, the boxes that non-maximum suppression leaves."""
    with tempfile.TemporaryDirectory() as folder:
        model = tnncc.load_package(tnncc.compile(graph, f"{folder}/detector", **preprocessing)).Model(1)
    shape = model.inputs[0].shape
    for photo in photos:
        corners, scores = decode(list(model.run_image(read_picture(photo, shape)).values()), shape[:1:-1])
        candidates = [(scores[row, kind], kind, corners[row]) for row, kind in np.argwhere(scores >= STILL_FOUND)]
        kept = []
        for box in sorted(candidates, key=lambda box: -box[0]):
            kept += [] if any(match(box, other) for other in kept) else [box]
        yield kept


def found(wanted, among):
    hits = [any(match(a, b) for b in bs) for boxes, bs in zip(wanted, among) for a in boxes if a[0] >= SURE]
    return f"{np.mean(hits):.1%} of {len(hits)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=DETECTORS)
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    decode, preprocessing = DETECTORS[arguments.kind]
    graph, photos = tnncc.load(arguments.model), sorted(arguments.evaluation.iterdir())
    exact = list(detections(graph, photos, decode, preprocessing))
    for method in ("compile", "quantize"):
        int8 = tnncc.quantize(graph, arguments.calibration, for_tnn=method == "quantize", **preprocessing)
        rough = list(detections(int8, photos, decode, preprocessing))
        print(f"{method:9} finds {found(exact, rough)} float boxes; float finds {found(rough, exact)} of its own")


if __name__ == "__main__":
    main()
