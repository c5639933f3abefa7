"""Time a model, as a whole or layer by layer.

examples:
  tnncc bench resnet50.onnx --threads 1
  tnncc bench resnet50.onnx --int8 photos --layers --json
  tnncc bench detector/ --input-shape images:1,3,480,640
  tnncc bench mobilenet.onnx --target wasm
"""

import argparse

from tnncc import api, progress
from tnncc.cli import options, packages, report, values
from tnncc.errors import Error
from tnncc.packaging.package import is_package
from tnncc.targets.catalog import TYPICAL, runs_here
from tnncc.tools.bench import benchmark


def declare(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, packages.MODEL_OR_PACKAGE)
    parser.add_argument("--layers", action="store_true", help="time each step, and compare it with the CPU's peak")
    parser.add_argument("--seconds", type=values.positive, default=1, help="how long to measure for (default: 1)")
    options.add_threads(parser)
    options.add_target(parser)
    options.add_preprocessing(parser)
    options.add_int8(parser)
    report.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    _check_timeable(arguments)
    shapes: api.Shapes = {}
    if is_package(arguments.model):  # then --input-shape chooses among the shapes that it takes
        shapes, arguments.input_shape = options.only_request(arguments).shapes, []
    with packages.package_of(arguments) as folder, progress.stage("Measuring"):
        result = benchmark(folder, arguments.threads, arguments.seconds, arguments.layers, shapes)
    report.emit(arguments, result, _print)


def _check_timeable(arguments: argparse.Namespace) -> None:
    if arguments.target == "wasm":
        options.runnable_target(arguments)
        return
    asked = list(filter(None, map(TYPICAL.get, arguments.isa)))
    if arguments.target != "native" or arguments.cpu:  # the variant that its packages can always fall back on
        asked += options.target(arguments).cores_for()[-1:]
    for core in asked:
        if "wasm32" in core.isa.machines:
            raise Error(f"{core.name} is an instruction set of WebAssembly: add --target wasm")
        if not runs_here(core.isa):
            raise Error(f"this CPU cannot run {core.name}, and emulated times mean nothing: bench on a CPU that has it")
    if arguments.target != "native":
        options.runnable_target(arguments)


def _print(result: report.Report) -> None:
    if "layers" in result:
        headings = ("layers", "op", "reads", "result", ">ms", ">share", ">GFLOP/s", ">of peak", "kernel")
        report.table(headings, [_row(step) for step in result["layers"]])
        peaks = ", ".join(f"{rate:.1f} in {kind}" for kind, rate in result["peak_gflops"].items())
        print(f"\nMeasured peak, in GFLOP/s: {peaks}" if peaks else "")
    if "sizes" in result:
        print("At", ", ".join(f"{name} = {size}" for name, size in result["sizes"].items()))
    print(
        "{median_ms:.3f} ms a run, {gflops:.1f} GFLOP/s (median of {runs}; fastest {min_ms:.3f}, "
        "90% within {p90_ms:.3f}; {isa}, threads: {threads})".format(**result)
    )


def _row(step: report.Report) -> list[str]:
    what = [report.layer_names(step["layers"]), step["op"], step["dtype"], report.shape(step)]
    of_peak = "" if step["of_peak"] is None else f"{step['of_peak']:.0%}"
    speed = [f"{step['gflops']:.1f}", of_peak] if step["operations"] else ["", ""]
    return [*what, f"{step['ms']:.3f}", f"{step['share']:.1%}", *speed, step["kernel"]]
