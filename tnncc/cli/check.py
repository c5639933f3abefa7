"""Compare compiled code with the reference, and int8 with float. The exit status says whether they agree.

examples:
  tnncc check model.onnx --isa avx2
  tnncc check model.onnx --int8 photos --mean 127.5 --scale 1/127.5 --plot check.png
  tnncc check model.quantized.tnnproto --float model.tnnproto --input photos --mean 127.5 --scale 1/127.5
"""

import argparse
import itertools
import shlex
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from tnncc import api, driver, progress
from tnncc.cli import options, report, values
from tnncc.errors import Error, TnnccWarning
from tnncc.formats.common.request import Request
from tnncc.formats.inputs.samples import InputReader, Sample, Samples
from tnncc.ir.fitting import other_sizes
from tnncc.ir.graph import Graph
from tnncc.ir.index import least, most
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.packaging.toolchain import find_toolchain
from tnncc.passes.infer_shapes import infer_shapes
from tnncc.passes.manager import Context, PassManager
from tnncc.quantization.diagnosis.choices import before_choices
from tnncc.quantization.diagnosis.sensitivity import evenly
from tnncc.quantization.scheme import OUR_KERNELS, Scheme
from tnncc.quantization.selection import check_excluded
from tnncc.targets.catalog import runs_here
from tnncc.targets.isa import Core
from tnncc.targets.systems import WEB
from tnncc.targets.target import Target
from tnncc.tools import float_pairing, plot
from tnncc.tools.check import CompiledCheck, without_bfloat
from tnncc.tools.emulator import is_emulated
from tnncc.tools.half import compare_half
from tnncc.tools.int8 import check_input_ranges, compare_int8
from tnncc.tools.onnx_runtime import OnnxRuntimeCheck

_LEAST_INT8_SQNR = 10
_KERNEL_SAMPLES = 2  # a wrong kernel shows on any
_HALVES = ("fp16", "bf16")
_HALF_TOLERANCE = 0.05  # an error past this, in a layer, is more than a half's rounding
_RANKED = 5


def declare(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    help = "a file or folder of samples to run (default: those of --int8, or else noise)"
    parser.add_argument("--input", type=Path, metavar="PATH", help=help)
    help = "use at most this many of them (default: 16)"
    parser.add_argument("--samples", type=values.count, default=16, metavar="N", help=help)
    help = "the largest error allowed, as a share of an output's largest magnitude (default: 1e-4)"
    parser.add_argument("--tolerance", type=values.positive, default=1e-4, metavar="X", help=help)
    options.add_target(parser)
    options.add_preprocessing(parser)
    options.add_int8(parser)
    help = "the float model that a quantized MODEL was made from, to compare it with"
    parser.add_argument("--float", type=Path, metavar="MODEL", help=help)
    help = "the least that each output must reach against float32 (default: 10 for int8, 20 for fp16 and bf16)"
    parser.add_argument("--min-sqnr", type=float, metavar="DB", help=help)
    help = "draw the int8 error by layer, and the worst layers' histograms"
    parser.add_argument("--plot", type=values.ending(*plot.PLOTTED_FORMATS), metavar="FILE.png", help=help)
    report.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    target = options.runnable_target(arguments)
    request = _own_request(arguments)
    graph = options.load(arguments.model, request, random_weights=arguments.random_weights)
    graph = PassManager().run(graph, [infer_shapes])  # IR text may leave its types out
    graph = api.declare_preprocessing(graph, **options.preprocessing(arguments))
    samples = _samples(arguments, graph)
    floats, built = _float_and_built(arguments, graph)
    if api.is_quantized(graph) and arguments.model.suffix.lower() == ".onnx":
        built = driver.simplified(built)  # its QDQ pairs stand for integer layers, which round a few values otherwise
    few = samples[:_KERNEL_SAMPLES]

    def reference(graph: Graph) -> list[Sample]:
        return [interpret(graph, sample) for sample in progress.track(few, "Running the reference", len(few))]

    result: dict[str, Any] = {"samples": len(samples), "tolerance": arguments.tolerance, "compiled": []}
    expected, scheme = reference(built), Scheme.choose(OUR_KERNELS, exclude=arguments.exclude)
    if (half := arguments.precision) != "fp32":
        simplified = driver.simplified(built)
        check_excluded(floats or simplified, scheme)
        context = Context(target.core, target.precision, scheme)
        result[half] = _judged(compare_half(simplified, context, samples), arguments, 20)
    for core in _runnable_variants(target, built):
        in_half = half in result and core.isa.multiplies(target.precision)
        if in_half and not result[half]["passed"]:
            continue  # the interpreter has found the cause already
        tolerance = max(arguments.tolerance, _HALF_TOLERANCE) if in_half else arguments.tolerance
        checked = before_choices(driver.simplified(built)) if in_half and result[half]["judged_before"] else built
        wanted = expected if checked is built else reference(checked)
        context = Context(core, target.precision, scheme)
        rounds = not in_half and "bf16" in driver.multiplied_types(built) and core.isa.multiplies("bf16")
        check = CompiledCheck(without_bfloat(checked) if rounds else checked, target.platform, context, tolerance)
        result["compiled"].append(check.run(few, wanted, result[half]["min_sqnr"] if in_half else None))
        if rounds:  # the bytes after such a product are rounded anew, so no tolerance could hold
            check = CompiledCheck(checked, target.platform, context, _HALF_TOLERANCE)
            least = _least_sqnr(arguments, _LEAST_INT8_SQNR)
            result["compiled"].append(check.run(few, wanted, least) | {"with": "products in bf16"})
    if arguments.model.suffix.lower() == ".onnx":
        expected = expected if built is graph else reference(graph)
        result["onnxruntime"] = OnnxRuntimeCheck(arguments.model, request, graph, arguments.tolerance).run(
            few, expected
        )
    if arguments.input or arguments.int8:
        result["input_ranges"] = check_input_ranges(driver.simplified(built), samples)
    if floats:
        comparison, usages = compare_int8(floats, driver.simplified(built), samples)
        result["int8"] = _judged(comparison, arguments, _LEAST_INT8_SQNR)
        if arguments.plot:
            plot.plot_int8(result["int8"], usages, arguments.plot)
    failures = _failures(result)
    report.emit(arguments, {"passed": not failures, **result}, _print)
    if failures:
        raise Error("; ".join(failures))


def _runnable_variants(target: Target, graph: Graph) -> list[Core]:
    cores = driver.variants(target, [graph], find_toolchain(*target.platform))
    runs_any = is_emulated(target.machine) or target.platform.system is WEB
    runnable = [core for core in cores if runs_any or runs_here(core.isa)]
    if target.core in cores and target.core not in runnable:
        warnings.warn(f"this CPU cannot run {target.core.isa.name}, so that is not checked", TnnccWarning, stacklevel=2)
    if not runnable:
        raise Error(f"this CPU cannot run {cores[-1].name} for {target.machine}")
    return runnable


def _least_sqnr(arguments: argparse.Namespace, default: float) -> float:
    return default if arguments.min_sqnr is None else arguments.min_sqnr


def _judged(comparison: report.Report, arguments: argparse.Namespace, least: float) -> report.Report:
    least = _least_sqnr(arguments, least)
    return {**comparison, "min_sqnr": least, "passed": min(comparison["outputs"].values()) >= least}


def _own_request(arguments: argparse.Namespace) -> Request:
    """With --float, an input that is fixed in the float model may be gone from MODEL, or have TNN's spelling."""
    request = options.only_request(arguments)
    if not (arguments.float and request.fixed):
        return request
    own = float_pairing.input_names(arguments.model)
    spelled = float_pairing.spellings(float_pairing.input_names(arguments.float), own, is_input=True)
    fixed = {spelled.get(name, name): value for name, value in request.fixed.items()}
    return replace(request, fixed={name: value for name, value in fixed.items() if name in own})


def _float_model(arguments: argparse.Namespace, graph: Graph) -> Graph:
    """The model of --float, simplified, with the shapes and the names that `graph` has."""
    shapes = {x.name: [(least(size), most(size)) for size in x.shape] for x in graph.inputs}
    spelled = float_pairing.spellings(float_pairing.input_names(arguments.float), shapes, is_input=True)
    sources = {spelling: name for name, spelling in spelled.items()}
    shapes = {sources.get(name, name): shape for name, shape in shapes.items()}
    floats = options.load(arguments.float, replace(options.only_request(arguments), shapes=shapes))
    float_pairing.rename_like(floats, graph)
    return driver.simplified(floats)


def _samples(arguments: argparse.Namespace, graph: Graph) -> list[Sample]:
    if not (place := arguments.input or arguments.int8):
        if arguments.float:
            raise Error("int8 can be judged only on real samples: add --input DIR")
        others = [random_inputs(graph, 1, other_sizes(graph))] if graph.input_sizes else []
        return [random_inputs(graph), *others]
    samples = Samples(place, InputReader.of(graph))
    samples.items = evenly(samples.items, arguments.samples)
    return list(itertools.islice(samples, arguments.samples))


def _float_and_built(arguments: argparse.Namespace, graph: Graph) -> tuple[Graph | None, Graph]:
    """The simplified float graph to compare int8 with, if there is one, and the graph to compile."""
    if arguments.plot:
        plot.require_matplotlib()
    if arguments.float:
        floats = _float_model(arguments, graph)
        if api.is_quantized(floats) or not api.is_quantized(graph):
            raise Error(f"with --float, {arguments.model} must be the quantized model and {arguments.float} the float")
        return floats, graph
    if arguments.int8 and not api.is_quantized(graph):
        floats = driver.simplified(graph)
        choices = {"exclude": arguments.exclude, "all_int8": arguments.all_int8}
        return floats, api.quantize(floats, arguments.int8, for_tnn=False, **choices)
    if arguments.plot or (arguments.precision == "fp32" and (arguments.min_sqnr is not None or arguments.exclude)):
        raise Error("there is no int8 to compare with float: add --int8 DIR, or --float MODEL for a quantized model")
    return None, graph


def _comparisons(result: report.Report) -> dict[str, report.Report]:
    found = {}
    for each in result["compiled"]:
        build = f"{each['isa']} with {each['with']}" if "with" in each else each["isa"]
        found[f"compiled for {build} against the reference"] = each
    return found | ({"the reference against ONNX Runtime": result["onnxruntime"]} if "onnxruntime" in result else {})


def _failures(result: report.Report) -> list[str]:
    failures = [
        f"{title}: {_fault(each)}"
        for title, each in _comparisons(result).items()
        if not (each.get("passed", True) or each.get("advisory"))
    ]
    if "int8" in result and not (int8 := result["int8"])["passed"]:
        failures.append(f"int8 reaches {min(int8['outputs'].values()):.1f} dB, less than {int8['min_sqnr']:g}")
    for kind, half in ((kind, result[kind]) for kind in _HALVES if kind in result and not result[kind]["passed"]):
        layers = half["overflowing"] or half["worst"]
        low = f"reaches {min(half['outputs'].values()):.1f} dB, less than {half['min_sqnr']:g}, and loses most"
        fault = "overflows" if half["overflowing"] else low
        failures.append(f"{kind} {fault} in {', '.join(map(repr, layers))}: add {_excluding(layers)}")
    return failures


def _excluding(layers: list[str]) -> str:
    return " ".join(f"--exclude {shlex.quote(layer)}" for layer in layers)


def _fault(comparison: report.Report) -> str:
    text = "the outputs differ"
    if first := comparison.get("first_difference"):
        text = f"the first layer that differs is {', '.join(map(repr, first['layers']))}, by {first['error']:.2g}"
        if "with" in comparison:
            return f"{text}; it loses too much: add {_excluding(first['layers'][:1])}"
        if "sqnr" in comparison:
            return f"{text}; its sums overflow in fp16, or lose too much: add {_excluding(first['layers'][:1])}"
    return text + (f"; the fault is in {comparison['cause']}" if "cause" in comparison else "")


def _print(result: report.Report) -> None:
    if "int8" in result:
        _print_int8(result["int8"])
    for kind in filter(result.__contains__, _HALVES):
        rows = result[kind]["layers"]
        cells = [[report.layer_names(row["layers"]), f"{row['sqnr']:.1f}", f"{row['largest']:.4g}"] for row in rows]
        report.table((f"layers in {kind}", ">SQNR dB", ">largest value"), cells)
        print()
    for title, each in _comparisons(result).items():
        if "skipped" in each:
            print(f"skipped  {title}: {each['skipped']}")
            continue
        verdict = "ok" if each["passed"] else "note" if each.get("advisory") else "FAILED"
        sqnr = f", at an SQNR of {each['sqnr']:.1f} dB" if "sqnr" in each else ""
        print(f"{verdict:9}{title}: off by {max(each['errors'].values()):.2g} of the largest output{sqnr}")
        for swap in each.get("swapped", ()):
            layers = ", ".join(map(repr, swap["layers"]))
            print(f"{'':9}{swap['rows']} rows swapped in {layers}, among scores that tie within the tolerance")
        if not each["passed"]:
            excuse = "; engines round this model at different places" if each.get("advisory") else ""
            print(f"{'':9}{_fault(each)}{excuse}")
    for kind in [kind for kind in ("int8", *_HALVES) if kind in result]:
        for name, sqnr in result[kind]["outputs"].items():
            verdict = "ok" if sqnr >= result[kind]["min_sqnr"] else "FAILED"
            what = f"what {name!r} is chosen from" if name in result[kind]["judged_before"] else repr(name)
            figure = f"an SQNR of {sqnr:.1f} dB on {result['samples']} samples"
            print(f"{verdict:9}{kind} against float: {what} has {figure}")


def _print_int8(int8: report.Report) -> None:
    def share(number: float | None, digits: int) -> str:
        return "" if number is None else f"{number:.{digits}%}"

    def sqnr(number: float) -> str:
        return f"{number:.1f}" if number < float("inf") else ""

    report.table(
        ("layers", "type", ">SQNR dB", ">worst channel", ">its SQNR", ">clipped", ">range used"),
        [
            [
                *(report.layer_names(row["layers"]), row["dtype"], sqnr(row["sqnr"]), row["worst_channel"]),
                *(sqnr(row["worst_channel_sqnr"]), share(row["clipped"], 3), share(row["range_used"], 0)),
            ]
            for row in int8["layers"]
        ],
    )
    print("\nThe layers that hurt most, with the outputs' SQNR if only their weights or their result were rounded:")
    report.table(
        ("layers", ">share of noise", ">weights dB", ">result dB"),
        [
            [
                report.layer_names(row["layers"]),
                share(row["share"], 1),
                sqnr(row["weights_sqnr"]),
                sqnr(row["result_sqnr"]),
            ]
            for row in int8["ranking"][:_RANKED]
        ],
    )
    print()
