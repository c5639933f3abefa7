"""Run a model on pictures or arrays, and print or save its outputs.

examples:
  tnncc run resnet50.onnx cat.png --mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429 --labels labels.txt
  tnncc run yolo11n.onnx street.jpg --scale 1/255 --resize letterbox --draw boxes.png
  tnncc run detector/ input.npy -o outputs.npz
  tnncc run model.tnnproto cat.png --target arm64
"""

import argparse
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tnncc import api, progress
from tnncc.cli import options, packages, report, values
from tnncc.errors import Error, TnnccWarning
from tnncc.formats.inputs.pictures import PICTURES, whole_picture
from tnncc.formats.inputs.samples import InputReader, Sample
from tnncc.runtime.package import read_manifest
from tnncc.tools import draw
from tnncc.tools import run as tool
from tnncc.tools.detections import find_boxes, find_mask
from tnncc.tools.labels import labels_in, read_labels

_DEFAULT_TOP = 5
_NEED_CLASSES = "--top and --labels need an output with one score for each class"


def declare(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, packages.MODEL_OR_PACKAGE)
    help = "a picture, .npy, .npz or .txt, or a folder of them; for a model with several inputs, also NAME=FILE"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=help)
    options.add_preprocessing(parser)
    options.add_crop(parser)
    parser.add_argument("--labels", type=Path, metavar="FILE", help="class names, one a line, as CSV or as JSON")
    parser.add_argument("--top", type=values.count, metavar="N", help="print the best N classes (default: 5)")
    help = "save the outputs as .npz, .npy or .txt"
    parser.add_argument("-o", "--output", type=values.ending(*tool.SAVED_FORMATS), metavar="FILE", help=help)
    help = "draw a detector's boxes, or a segmenter's mask, on the picture"
    parser.add_argument("--draw", type=values.ending(*draw.DRAWN_FORMATS), metavar="FILE.png", help=help)
    help = "the least score of a box that is printed or drawn (default: 0.25)"
    parser.add_argument("--min-score", type=values.positive, default=0.25, metavar="S", help=help)
    options.add_target(parser)
    options.add_threads(parser)
    options.add_int8(parser)
    report.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    for word in arguments.inputs:  # before the build, which takes a while
        if "=" not in word and not Path(word).exists():
            raise Error(f"{word} does not exist")
    if arguments.draw and (len(arguments.inputs) > 1 or not _is_picture(arguments.inputs[0])):
        raise Error("--draw needs one picture as the input")
    options.runnable_target(arguments)
    with packages.package_of(arguments) as folder:
        top, labels = _classes(arguments, read_manifest(folder))
        readers, declared = tool.input_readers(folder), tool.declared_preprocessing(folder)
        steps = api.updated_preprocessing(declared, readers[0].inputs, **options.preprocessing(arguments))
        if arguments.crop and steps and steps.resize:
            raise Error(f"--crop cannot go with --resize {steps.resize}, which says how pictures are fitted")
        readers = [replace(reader, preprocessing=steps, crop=arguments.crop) for reader in readers]
        named, samples = itertools.tee(tool.read_inputs(arguments.inputs, readers))
        outputs = tool.run_package(folder, (sample for _, sample in samples), arguments.threads)
        results: list[report.Report] = []
        kept = []
        for (name, _), ys in progress.track(zip(named, outputs), "Running"):
            summaries = {key: tool.summarise(y, top.get(key), labels) for key, y in ys.items()}
            found = {} if top else _findings(arguments, name, ys, readers, labels)
            results.append({"input": name, "outputs": summaries, **found})
            if arguments.output:
                kept.append(ys)
    if arguments.mean is None and arguments.scale is None:
        _warn_of_raw_pictures([result["input"] for result in results], readers[0])
    if arguments.output:
        tool.save_outputs(kept, arguments.output)
    report.emit(arguments, {"results": results}, _print)


def _is_picture(name: str) -> bool:
    return name.lower().endswith(PICTURES)


def _findings(
    arguments: argparse.Namespace,
    name: str,
    outputs: Sample,
    readers: Sequence[InputReader],
    labels: Sequence[str] | None,
) -> report.Report:
    """A detector's boxes, in the pixels of the picture. They, or a segmenter's mask, are drawn if that is asked for."""
    if not (_is_picture(name) and len(readers[0].inputs) == 1):
        return {}
    if not (arguments.draw or arguments.labels or find_boxes(outputs, 1, 1, 1)):
        return {}
    picture = whole_picture(Path(name))
    placement, size = tool.best_first(picture.size[::-1], readers)[0].placement(picture.height, picture.width)
    if found := find_boxes(outputs, size[0], size[1], arguments.min_score):
        corners, names = placement.to_frame(found.corners).clip(0, picture.size * 2), dict(enumerate(labels or ()))
        rows = zip(found.classes.tolist(), found.scores, corners)
        boxes = [{"class": index, "label": names.get(index), "score": score, "box": box} for index, score, box in rows]
        if arguments.draw:
            draw.save_picture(draw.with_boxes(picture, boxes), arguments.draw)
        return {"boxes": boxes}
    if not arguments.draw or (mask := find_mask(outputs, *size)) is None:
        shapes = ", ".join(f"{key!r}: {list(y.shape)}" for key, y in outputs.items())
        need = "--draw needs boxes after NMS, or a mask" if arguments.draw else f"{_NEED_CLASSES}, or boxes"
        raise Error(f"{need}, and the outputs are {shapes}")
    draw.save_picture(draw.with_mask(picture, mask, placement, size), arguments.draw)
    return {}


def _warn_of_raw_pictures(files: Sequence[str], reader: InputReader) -> None:
    """Few float models take 0..255, and the others answer it with plausible nonsense."""
    takes_floats = [type.dtype for type in reader.inputs.values()] in (["f32"], ["f16"])
    if reader.steps.is_raw and takes_floats and any(map(_is_picture, files)):
        warnings.warn(
            "no --mean or --scale is given, so pictures go in as 0..255: give those that the model was trained with, "
            "or --scale 1 if this is right",
            TnnccWarning,
            stacklevel=2,
        )


def _classes(arguments: argparse.Namespace, manifest: report.Report) -> tuple[dict[str, int], list[str] | None]:
    """How many classes to print for the output that holds class scores, and their names."""
    outputs, own = manifest["variants"][0]["outputs"], labels_in(manifest.get("metadata", {}))
    scores = [(y["name"], classes) for y in outputs if (classes := tool.class_count(y["shape"]))]
    fixed = {y["name"]: y.get("sizes", y["shape"]) for y in outputs}
    scores = [(name, classes) for name, classes in scores if classes in fixed[name]]
    batches = [x.get("sizes", x["shape"])[:1] for x in manifest["variants"][0]["inputs"]]
    scores = [(name, n) for name, n in scores if isinstance(fixed[name][0], int) or fixed[name][:1] in batches]
    may_detect = any({4, 6, 7} & set(y["shape"][-2:]) and y["name"] not in dict(scores) for y in outputs)
    may_detect = may_detect and any(_is_picture(word) or Path(word).is_dir() for word in arguments.inputs)
    is_asked = arguments.top or (arguments.labels and not (may_detect or arguments.draw))
    if is_asked and not scores:
        shapes = ", ".join(f"{y['name']!r}: {y['shape']}" for y in outputs)
        raise Error(f"{_NEED_CLASSES}, and the outputs are {shapes}")
    if arguments.draw or not (is_asked or len(scores) == len(outputs) == 1):
        return {}, read_labels(arguments.labels, None) if arguments.labels else own
    name, classes = scores[0]
    labels = read_labels(arguments.labels, classes) if arguments.labels else own
    return {name: arguments.top or _DEFAULT_TOP}, labels if labels and len(labels) == classes else None


def _print(result: report.Report) -> None:
    for index, each in enumerate(result["results"]):
        if index:
            print()
        print(report.printable(each["input"]))
        for name, y in each["outputs"].items():
            spread = "min {min:.6g}, max {max:.6g}, mean {mean:.6g}".format(**y) if all(y["shape"]) else "empty"
            values = " ".join(f"{value:.6g}" for value in y.get("values", ()) if "top" not in y)
            print(f"{report.printable(name)}: {report.tensor(y['dtype'], y['shape'])}, {values or spread}")
            if "top" in y:
                rows = [
                    (c["class"], f"{c['score']:.4f}", f"{c['probability']:.1%}", c["label"] or "") for c in y["top"]
                ]
                label = "label" if any(row[-1] for row in rows) else ""
                report.table((">class", ">score", ">probability", label), rows)
        if "boxes" in each:
            _print_boxes(each["boxes"])


def _print_boxes(boxes: Sequence[report.Report]) -> None:
    if not boxes:
        return print("no box reaches --min-score")
    rows = [(b["class"], f"{b['score']:.2f}", *(f"{x:.0f}" for x in b["box"]), b["label"] or "") for b in boxes]
    label = "label" if any(row[-1] for row in rows) else ""
    report.table((">class", ">score", ">left", ">top", ">right", ">bottom", label), rows)
