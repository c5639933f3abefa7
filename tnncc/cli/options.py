"""The options that several subcommands share."""

import argparse
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tnncc import api, driver, progress
from tnncc.cli import values
from tnncc.errors import Error
from tnncc.formats.common.request import Request
from tnncc.formats.inputs.samples import InputReader, Samples
from tnncc.ir.graph import Graph
from tnncc.ir.pixels import RESIZES
from tnncc.passes import pipeline
from tnncc.passes.manager import Context, Pass, PassManager, watcher
from tnncc.quantization.scheme import OUR_KERNELS, Scheme
from tnncc.targets.catalog import CPUS, ISAS, TARGETS, host_platform, runs_here
from tnncc.targets.systems import WEB
from tnncc.targets.target import PRECISIONS, Target
from tnncc.tools.emulator import emulated_root, is_emulated
from tnncc.tools.node import find_node


def add_model(parser: argparse.ArgumentParser, help: str = "a .onnx, .tnnproto or .tnnir file") -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help=help)
    add_request(parser)
    parser.add_argument("--random-weights", action="store_true", help="invent the weights of a bare .tnnproto")


def add_request(parser: argparse.ArgumentParser) -> None:
    add = functools.partial(parser.add_argument, action="append", default=[])
    help = "the shape of an input; repeat it for other inputs"
    add("--input-shape", type=values.input_shape, metavar="NAME:SHAPE", help=help)
    help = "make this tensor an output, and drop what follows; repeat it for other outputs"
    add("--stop-at", metavar="TENSOR", help=help)
    help = "turn an input into a constant: one number, or a list; repeat it for other inputs"
    add("--fix", type=values.fixed_input, metavar="NAME=VALUE", help=help)


def add_target(parser: argparse.ArgumentParser) -> None:
    help = f"the machine and system to build for: {', '.join(TARGETS)} (default: native)"
    parser.add_argument("--target", choices=TARGETS, default="native", metavar="NAME", help=help)
    help = f"instruction sets, with commas between them: {', '.join(ISAS)}"
    parser.add_argument("--isa", action="append", default=[], metavar="NAME", help=help)
    help = f"choose the instruction set for a core or a board, and tune for it: {', '.join(CPUS)}"
    parser.add_argument("--cpu", metavar="NAME", help=help)
    help = "the type that float layers compute in (default: fp32)"
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32", help=help)


def target(arguments: argparse.Namespace) -> Target:
    return api.chosen_target(arguments.target, arguments.isa, arguments.cpu, arguments.precision)


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=values.count, metavar="N", help="default: all the CPUs that the process may use"
    )


def add_preprocessing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mean", type=values.numbers, metavar="A,B,C", help="pictures become (x - mean) * scale, on 0..255"
    )
    parser.add_argument("--scale", type=values.numbers, metavar="A,B,C", help="see --mean")
    parser.add_argument(
        "--bgr", action="store_true", help="the model takes blue first; mean and scale are in that order"
    )
    add_resize(parser)


def add_resize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--resize", choices=RESIZES, help="how a picture of another size is fitted")
    help = "the colour around a letterboxed picture (default: 114)"
    parser.add_argument("--fill", type=values.numbers, metavar="A,B,C", help=help)


def preprocessing(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("mean", "scale", "bgr", "resize", "fill")}


def add_crop(parser: argparse.ArgumentParser) -> None:
    help = "cut pictures to the input's proportions at their centre (default: stretch them)"
    parser.add_argument("--crop", action="store_true", help=help)


def add_int8(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--int8", type=Path, metavar="DIR", help="quantize, calibrating on the samples in this folder")
    add_layer_types(parser)


def add_layer_types(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exclude", action="append", default=[], metavar="LAYER", help="keep a layer in float32")
    parser.add_argument("--all-int8", action="store_true", help="do not give the noisiest layers more bits")


def add_min_sqnr(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--min-sqnr", type=float, metavar="DB", help="give layers more bits until outputs reach this")


def add_pass_reports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dump-ir", action="store_true", help="print the IR after each pass, on standard error")
    parser.add_argument("--time-passes", action="store_true", help="print the time of each pass, on standard error")


@contextmanager
def pass_reports(arguments: argparse.Namespace) -> Iterator[None]:
    seconds: dict[str, float] = defaultdict(float)

    def watch(name: str, graph: Graph, took: float) -> None:
        seconds[name] += took
        if arguments.dump_ir:
            print(f"// after {name}\n{graph}", file=sys.stderr)

    token = watcher.set(watch)
    try:
        yield
    finally:
        watcher.reset(token)
    if arguments.time_passes:
        for name, took in seconds.items():
            print(f"{took * 1000:9.1f} ms  {name}", file=sys.stderr)


def requests(arguments: argparse.Namespace) -> list[Request]:
    """One for each set of shapes. The n-th shapes of all inputs go together; a single one goes with all."""
    shapes = defaultdict(list)
    for name, shape in arguments.input_shape:
        shapes[name].append(shape)
    most = max(map(len, shapes.values()), default=1)
    if any(len(given) not in (1, most) for given in shapes.values()):
        raise Error(f"give each input either one shape or {most}")
    sets = dict.fromkeys(tuple((name, given[i % len(given)]) for name, given in shapes.items()) for i in range(most))
    fixed = {}
    for name, value in arguments.fix:
        if name in fixed:
            raise Error(f"--fix gives '{name}' two values: for a list, write {name}=1,2")
        fixed[name] = value
    return [Request(dict(each), fixed, tuple(arguments.stop_at)) for each in sets]


def only_request(arguments: argparse.Namespace) -> Request:
    request, *others = requests(arguments)
    if others:
        raise Error("only `tnncc compile` takes several shapes for one input")
    return request


def load(path: Path, request: Request, weights: Path | None = None, random_weights: bool = False) -> Graph:
    with progress.stage(f"Reading {path.name}"):
        return api.load(
            path,
            input_shapes=request.shapes,
            weights=weights,
            random_weights=random_weights,
            stop_at=request.stop_at,
            fix=request.fixed,
        )


def load_variants(arguments: argparse.Namespace) -> list[Graph]:
    return [load(arguments.model, each, random_weights=arguments.random_weights) for each in requests(arguments)]


def load_model(arguments: argparse.Namespace) -> Graph:
    return load(arguments.model, only_request(arguments), random_weights=arguments.random_weights)


def load_preprocessed(arguments: argparse.Namespace) -> Graph:
    return api.declare_preprocessing(load_model(arguments), **preprocessing(arguments))


def whole_pipeline(arguments: argparse.Namespace) -> list[Pass]:
    return [*pipeline.SIMPLIFY, *(pipeline.QUANTIZE if arguments.int8 else []), *pipeline.LOWER]


def pass_manager(arguments: argparse.Namespace, graph: Graph) -> PassManager:
    """One that runs passes on `graph` as the target and int8 options ask."""
    chosen = target(arguments)
    scheme = Scheme.choose(OUR_KERNELS, exclude=arguments.exclude, all_int8=arguments.all_int8)
    context = Context(chosen.core, chosen.precision, scheme)
    if arguments.int8:
        context.observer = driver.compiled_observer(Samples(arguments.int8, InputReader.of(graph)))
    return PassManager(context)


def runnable_target(arguments: argparse.Namespace) -> Target:
    """Refuse, before a build, a target that runs neither natively, nor emulated, nor in Node."""
    chosen = target(arguments)
    if chosen.platform.system is WEB:
        find_node()
        return chosen
    if (system := chosen.platform.system) is not host_platform().system:
        advice = "a build for it carries a self-test" if system.has_self_test else "run tnncc there"
        raise Error(f"this computer cannot run code for {system.title}: leave out --target; {advice}")
    if is_emulated(chosen.machine):
        emulated_root(chosen.machine)
        return chosen
    required = chosen.cores_for()[-1:] if chosen.has_choice else chosen.cores
    if unusable := [core.name for core in required if not runs_here(core.isa)]:
        raise Error(f"this CPU cannot run {', '.join(unusable)} for {chosen.machine}")
    return chosen
