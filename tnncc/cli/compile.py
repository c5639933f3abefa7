"""Compile a model into a Python package that needs only numpy, or into an npm package.

examples:
  tnncc compile resnet50.onnx --mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429
  tnncc compile model.tnnproto --cpu pi5 --precision fp16 --wheel
  tnncc compile mobilenet.onnx --target wasm --resize crop
"""

import argparse
from pathlib import Path

from tnncc import api
from tnncc.cli import options


def declare(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="the package (default: the model's stem)")
    options.add_target(parser)
    options.add_preprocessing(parser)
    options.add_int8(parser)
    options.add_min_sqnr(parser)
    parser.add_argument("--wheel", action="store_true", help="also write a wheel, beside DIR")
    parser.add_argument("--library", action="store_true", help="also write a C library and its header, inside DIR")
    options.add_pass_reports(parser)


def run(arguments: argparse.Namespace) -> None:
    shared = ("target", "isa", "cpu", "precision", "int8", "exclude", "min_sqnr", "all_int8")
    flags = {name: getattr(arguments, name) for name in shared} | options.preprocessing(arguments)
    output = arguments.output or api.package_name(arguments.model)
    with options.pass_reports(arguments):
        graphs = options.load_variants(arguments)
        print(api.compile(graphs, output, wheel=arguments.wheel, library=arguments.library, **flags))
