"""Quantize a model to TNN's int8 files, in place of TNN's quantization_cmd.

examples:
  tnncc quantize resnet50.onnx -i photos -o resnet50 -n 123.675,116.28,103.53 -s 0.017125,0.017507,0.017429
  tnncc quantize -p net.tnnproto -m net.tnnmodel -i photos -b kl -w admm -t 1
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

from tnncc import api
from tnncc.cli import options, values
from tnncc.quantization.scheme import BLOB_METHODS, MERGE_TYPES, WEIGHT_METHODS


def _listed(names: Mapping[int, str]) -> str:
    return ", ".join(f"{number} or {name}" for number, name in names.items())


def declare(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("source", nargs="?", type=Path, metavar="MODEL", help="a float .onnx, .tnnproto or .tnnir file")
    source.add_argument("-p", "--proto", type=Path, metavar="FILE", help="the .tnnproto, in place of MODEL")
    add = parser.add_argument
    add("-m", "--model", type=Path, metavar="FILE", help="the .tnnmodel (default: the one beside the .tnnproto)")
    add("-i", "--input_path", type=Path, required=True, metavar="DIR", help="pictures, .npy or .txt to calibrate on")
    add("-o", "--output", default="model", metavar="NAME", help="writes NAME.quantized.tnnproto and .tnnmodel")
    help = "pictures become (x - mean) * scale, on 0..255"
    add("-n", "--bias", "--mean", dest="mean", type=values.numbers, metavar="A,B,C", help=help)
    add("-s", "--scale", type=values.numbers, metavar="A,B,C", help="see -n")
    add("-r", "--reverse_channel", type=int, choices=(0, 1), default=0, help="1 if the model takes blue first")
    add("--bgr", action="store_const", const=1, dest="reverse_channel", help="the same as -r 1")
    options.add_resize(parser)
    options.add_request(parser)
    options.add_layer_types(parser)
    options.add_min_sqnr(parser)
    summary = "Any of these selects TNN's algorithm, with 0 for the others."
    add = parser.add_argument_group("TNN's methods", summary).add_argument
    add("-b", "--blob_method", metavar="METHOD", help=_listed(BLOB_METHODS))
    add("-w", "--weight_method", metavar="METHOD", help=_listed(WEIGHT_METHODS))
    add("-t", "--merge_type", metavar="TYPE", help=_listed(MERGE_TYPES))


def _output(name: str) -> Path:
    """A name that has its extensions already does not get them twice, and a folder gets TNN's default name."""
    if not name or name.endswith("/"):
        name += "model"
    return Path(name.removesuffix(".tnnproto").removesuffix(".quantized") + ".quantized.tnnproto")


def run(arguments: argparse.Namespace) -> None:
    graph = options.load(arguments.source or arguments.proto, options.only_request(arguments), weights=arguments.model)
    shared = ("blob_method", "weight_method", "merge_type", "mean", "scale", "resize", "fill")
    choices = {name: getattr(arguments, name) for name in (*shared, "exclude", "min_sqnr", "all_int8")}
    graph = api.quantize(graph, arguments.input_path, bgr=bool(arguments.reverse_channel), **choices)
    print(*api.save(graph, _output(arguments.output)), sep="\n")
