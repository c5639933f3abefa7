"""Run a model on pictures or arrays, and print or save its outputs.

examples:
  tnncc run resnet50.onnx cat.png --mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429 --labels labels.txt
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
from tnncc.formats.pictures import PICTURES
from tnncc.formats.samples import InputReader
from tnncc.ir.graph import Preprocessing
from tnncc.runtime.package import read_manifest
from tnncc.tools import run as tool
from tnncc.tools.labels import read_labels

_DEFAULT_TOP = 5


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
    options.add_target(parser)
    options.add_threads(parser)
    options.add_int8(parser)
    report.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    for word in arguments.inputs:  # before the build, which takes a while
        if "=" not in word and not Path(word).exists():
            raise Error(f"{word} does not exist")
    options.runnable_target(arguments)
    with packages.package_of(arguments) as folder:
        top, labels = _classes(arguments, folder)
        readers, declared = tool.input_readers(folder), tool.declared_preprocessing(folder)
        steps = api.updated_preprocessing(declared, readers[0].inputs, arguments.mean, arguments.scale, arguments.bgr)
        readers = [replace(reader, preprocessing=steps, crop=arguments.crop) for reader in readers]
        named, samples = itertools.tee(tool.read_inputs(arguments.inputs, readers))
        outputs = tool.run_package(folder, (sample for _, sample in samples), arguments.threads)
        results: list[report.Report] = []
        kept = []
        for (name, _), ys in progress.track(zip(named, outputs), "Running"):
            summaries = {key: tool.summarise(y, top.get(key), labels) for key, y in ys.items()}
            results.append({"input": name, "outputs": summaries})
            if arguments.output:
                kept.append(ys)
    if arguments.mean is None and arguments.scale is None:
        _warn_of_raw_pictures([result["input"] for result in results], readers[0])
    if arguments.output:
        tool.save_outputs(kept, arguments.output)
    report.emit(arguments, {"results": results}, _print)


def _warn_of_raw_pictures(files: Sequence[str], reader: InputReader) -> None:
    """Few float models take 0..255, and the others answer it with plausible nonsense."""
    is_raw = (reader.preprocessing or Preprocessing()).replace(bgr=False) == Preprocessing()
    takes_floats = [type.dtype for type in reader.inputs.values()] in (["f32"], ["f16"])
    if is_raw and takes_floats and any(file.lower().endswith(PICTURES) for file in files):
        warnings.warn(
            "no --mean or --scale is given, so pictures go in as 0..255: give those that the model was trained with, "
            "or --scale 1 if this is right",
            TnnccWarning,
            stacklevel=2,
        )


def _classes(arguments: argparse.Namespace, folder: Path) -> tuple[dict[str, int], list[str] | None]:
    """How many classes to print for the output that holds class scores, and their names."""
    outputs = read_manifest(folder)["variants"][0]["outputs"]
    scores = [(y["name"], classes) for y in outputs if (classes := tool.class_count(y["shape"]))]
    fixed = {y["name"]: y.get("sizes", y["shape"]) for y in outputs}
    scores = [(name, classes) for name, classes in scores if classes in fixed[name]]
    is_asked = arguments.top or arguments.labels
    if is_asked and not scores:
        shapes = ", ".join(f"{y['name']!r}: {y['shape']}" for y in outputs)
        raise Error(f"--top and --labels need an output with one score for each class, and the outputs are {shapes}")
    if not (is_asked or len(scores) == len(outputs) == 1):
        return {}, None
    name, classes = scores[0]
    return {name: arguments.top or _DEFAULT_TOP}, arguments.labels and read_labels(arguments.labels, classes)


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
