"""The options that several subcommands share."""

import argparse
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tnncc import api, driver, progress
from tnncc.errors import Error
from tnncc.formats.samples import InputReader, Samples
from tnncc.ir.graph import Graph
from tnncc.passes import pipeline
from tnncc.passes.manager import Context, Pass, PassManager, watcher
from tnncc.quantization.scheme import Scheme
from tnncc.targets.isa import ISAS, TARGETS, host_machine, runs_here
from tnncc.tools.emulator import arm64_root


def numbers(text: str) -> list[float]:
    """Numbers with commas or spaces between them, in brackets or not. `1/255` is one too."""
    try:
        fractions = [word.partition("/") for word in re.findall(r"[^\s,;()\[\]]+", text)] or [("", "", "")]
        return [float(above) / float(below or 1) for above, _, below in fractions]
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"expected numbers such as 127.5,127.5,127.5, not {text!r}") from None


def positive(text: str) -> float:
    number, *others = numbers(text)
    if others or not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"expected one positive number, not {text!r}")
    return number


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def ending(*suffixes: str) -> Callable[[str], Path]:
    """The type of a file to write, whose name chooses its format."""

    def file_name(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"expected a name that ends in {' or '.join(suffixes)}, not {text!r}")
        return Path(text)

    return file_name


def input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = text.rpartition(":")
    sizes = re.findall(r"[^\s,x()\[\]]+", shape)
    if not name or not sizes or not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"expected a name and positive sizes, such as input:1,3,224,224, not {text!r}")
    return name, tuple(map(int, sizes))


def add_model(parser: argparse.ArgumentParser, help: str = "a .onnx, .tnnproto or .tnnir file") -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help=help)
    add_input_shape(parser)
    parser.add_argument("--random-weights", action="store_true", help="invent the weights of a bare .tnnproto")


def add_input_shape(parser: argparse.ArgumentParser) -> None:
    help = "the shape of an input; repeat it for other inputs"
    parser.add_argument("--input-shape", type=input_shape, action="append", default=[], metavar="NAME:SHAPE", help=help)


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", choices=TARGETS, default="native", help="the machine to build for (default: native)"
    )
    add_isa(parser)


def add_isa(parser: argparse.ArgumentParser) -> None:
    help = f"instruction sets, with commas between them: {', '.join(ISAS)}"
    parser.add_argument("--isa", action="append", default=[], metavar="NAME", help=help)


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=count, metavar="N", help="default: all the CPUs that the process may use")


def add_preprocessing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mean", type=numbers, metavar="A,B,C", help="pictures become (x - mean) * scale, on 0..255")
    parser.add_argument("--scale", type=numbers, metavar="A,B,C", help="see --mean")
    parser.add_argument(
        "--bgr", action="store_true", help="the model takes blue first; mean and scale are in that order"
    )


def add_crop(parser: argparse.ArgumentParser) -> None:
    help = "cut pictures to the input's proportions at their centre (default: stretch them)"
    parser.add_argument("--crop", action="store_true", help=help)


def add_int8(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--int8", type=Path, metavar="DIR", help="quantize, calibrating on the samples in this folder")
    add_exclude(parser)


def add_exclude(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exclude", action="append", default=[], metavar="LAYER", help="keep a layer in float")


def add_min_sqnr(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min-sqnr", type=float, metavar="DB", help="keep layers in float until the outputs reach this"
    )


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
    for name, took in seconds.items() if arguments.time_passes else ():
        print(f"{took * 1000:9.1f} ms  {name}", file=sys.stderr)


def load_variants(arguments: argparse.Namespace) -> list[Graph]:
    """The model once for each set of shapes. The n-th shapes of all inputs go together; a single one goes with all."""
    shapes = defaultdict(list)
    for name, shape in arguments.input_shape:
        shapes[name].append(shape)
    most = max(map(len, shapes.values()), default=1)
    if any(len(given) not in (1, most) for given in shapes.values()):
        raise Error(f"give each input either one shape or {most}")
    sets = dict.fromkeys(tuple((name, given[i % len(given)]) for name, given in shapes.items()) for i in range(most))
    with progress.stage(f"Reading {arguments.model.name}"):
        return [
            api.load(arguments.model, input_shapes=dict(each), random_weights=arguments.random_weights) for each in sets
        ]


def load_model(arguments: argparse.Namespace) -> Graph:
    graph, *others = load_variants(arguments)
    if others:
        raise Error("only `tnncc compile` takes several shapes for one input")
    return graph


def load_preprocessed(arguments: argparse.Namespace) -> Graph:
    return api.declare_preprocessing(load_model(arguments), arguments.mean, arguments.scale, arguments.bgr)


def whole_pipeline(arguments: argparse.Namespace) -> list[Pass]:
    return [*pipeline.SIMPLIFY, *(pipeline.QUANTIZE if arguments.int8 else []), *pipeline.LOWER]


def pass_manager(arguments: argparse.Namespace, graph: Graph) -> PassManager:
    """One that runs passes on `graph` as the target and int8 options ask."""
    isa = api.chosen_target(arguments.target, arguments.isa)[1][0]
    context = Context(isa, Scheme.choose(False, exclude=arguments.exclude))
    if arguments.int8:
        context.observer = driver.compiled_observer(Samples(arguments.int8, InputReader.of(graph)))
    return PassManager(context)


def check_runnable(arguments: argparse.Namespace) -> None:
    """Refuse, before a build, a target that runs neither natively nor emulated."""
    machine, isas = api.chosen_target(arguments.target, arguments.isa)
    if machine == "aarch64" != host_machine():
        arm64_root()
    elif unusable := [isa.name for isa in isas if machine != host_machine() or not runs_here(isa)]:
        raise Error(f"this CPU cannot run {', '.join(unusable)} for {machine}")
