"""Convert a model to TNN's files, or to a .tnnir.

examples:
  tnncc convert resnet50.onnx
  tnncc convert detector.onnx -o tnn/detector.tnnproto --input-shape images:1,3,640,640 --half
"""

import argparse
from pathlib import Path

from tnncc import api, progress
from tnncc.cli import options
from tnncc.errors import Error


def declare(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    help = "a .tnnproto, which gets a .tnnmodel beside it, or a .tnnir (default: the model's stem and .tnnproto)"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=help)
    parser.add_argument("--half", action="store_true", help="store the weights in half precision")


def run(arguments: argparse.Namespace) -> None:
    model = arguments.model
    output = arguments.output or Path(f"{model.stem}.tnnproto")
    if not arguments.output and model.suffix.lower().startswith(".tnn") and model.suffix.lower() != ".tnnir":
        raise Error(f"{model} is a TNN model already: name the new one with -o")
    if output.is_dir():
        output /= f"{model.stem}.tnnproto"
    graph = options.load_model(arguments)
    with progress.stage(f"Writing {output.name}"):
        written = api.save(graph, output, half=arguments.half)
    print(*written, sep="\n")
