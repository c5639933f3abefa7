"""Run passes on a model, and print its IR.

examples:
  tnncc opt model.onnx --passes infer-shapes,fuse-conv-bias,dce
  tnncc opt model.onnx --passes all --isa avx2 --dump-ir
"""

import argparse
import sys
from pathlib import Path

from tnncc import api
from tnncc.cli import options
from tnncc.formats.tnnir import to_text
from tnncc.passes import pipeline


def declare(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--passes", default="", metavar="A,B,C", help="the passes to run, or `all` (default: none)")
    parser.add_argument("-o", "--output", type=Path, metavar="X.tnnir", help="save the result, with its weights")
    options.add_target(parser)
    options.add_preprocessing(parser)
    options.add_int8(parser)
    options.add_pass_reports(parser)
    parser.add_argument("--trace", action="store_true", help="print each pattern that fires, or why it does not")
    listing = [f"  {name:18} {step.summary}" for name, step in pipeline.PASSES.items()]
    parser.epilog = "\n".join(["passes:", *listing, "", parser.epilog or ""])


def run(arguments: argparse.Namespace) -> None:
    passes = options.whole_pipeline(arguments) if arguments.passes == "all" else pipeline.named(arguments.passes)
    graph = options.load_preprocessed(arguments)
    manager = options.pass_manager(arguments, graph)
    if arguments.trace:
        manager.context.trace = lambda line: print(line, file=sys.stderr)
    with options.pass_reports(arguments):
        manager.run(graph, passes)
    if arguments.output:
        print(*api.save(graph, arguments.output), sep="\n")
    else:
        print(to_text(graph), end="")
