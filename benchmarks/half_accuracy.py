"""Measure how close fp16 stays to float32, on a classifier and a folder of photos, with no Arm hardware.

    python benchmarks/half_accuracy.py resnet50.onnx evaluation/ [--emulated 3]

Emulation takes a minute a photo, and the interpreter does not round as it sums. So an x86 build stands in: the kernels
that `--cpu cortex-a76` gets, built for x86 with every operation rounded to a half. `--emulated` runs the first few
photos through the real package too, and through ncnn's fp16, to show that the x86 build errs as much as it does.
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import wheels
from accuracy import PREPROCESSING, report
from arm_cycles import set_up
from arm_model.cores import A76
from arm_model.emulator import WHEEL_OPTIONS
from peers import NCNN
from workload import Workload

import tnncc
from tnncc import driver
from tnncc.codegen.emit.spellings import VectorType
from tnncc.formats.inputs.samples import InputReader, Samples
from tnncc.ir.pixels import Preprocessing
from tnncc.microkernels.broadcast import Broadcast
from tnncc.microkernels.depthwise import FloatChannels
from tnncc.microkernels.half_sums import HalfSums
from tnncc.packaging.toolchain import find_toolchain
from tnncc.passes.manager import Context, PassManager
from tnncc.targets.catalog import CPUS
from tnncc.targets.generic import GENERIC

CORE = CPUS["cortex-a76"]

_NAMES = {name: name for name in ("splat", "add", "sub", "mul", "fma", "max", "min", "if_less", "shuffle")}
_NAMES |= {"at_least": "max", "at_most": "min", "load_f16": "load", "store_f16": "store", "splat_f16": "one"}
_WIDENING = {
    "load_f16": "widened(half_load({*}), 0)",
    "store_f16": "store_narrowed({*})",
    "splat_f16": "widened(half_one({0}), 0)",
    "from_f16": "widened({*})",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class _HalfBroadcast(HalfSums, Broadcast):
    pass


_FMA = _HalfBroadcast(
    name="fma16",
    inputs="f16",
    weights="f16",
    sums="f16",
    lanes=8,
    input_ctype="__m256",
    weight_ctype="__m256",
    load_inputs="half_one({0})",
    load_weights="half_load({0}, 8)",
    multiply_add="half_fma({1}, {2}, {0})",
)
EMULATED = replace(
    GENERIC,
    features=("avx2", "fma", "f16c"),
    flags=("-mavx2", "-mfma", "-mf16c"),
    headers=(*GENERIC.headers, str(Path(__file__).resolve().with_name("half_on_x86"))),
    vectors={
        **GENERIC.vectors,
        "f32": replace(GENERIC.vectors["f32"], spellings={**GENERIC.vectors["f32"].spellings, **_WIDENING}),
        "f16": VectorType("__m256", 8, {ours: f"half_{name}({{*}})" for ours, name in _NAMES.items()}),
    },
    microkernels=(*GENERIC.microkernels, _FMA),
    depthwise_microkernels=(*GENERIC.depthwise_microkernels, FloatChannels(name="fma16", lanes=8, sums="f16")),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--emulated", type=int, default=0, metavar="N")
    parser.add_argument("--work", type=Path, default=Path("build/arm_cycles"), help="as for arm_cycles.py")
    arguments = parser.parse_args()
    graph = driver.simplified(tnncc.load(arguments.model))
    graph.preprocessing = Preprocessing(**PREPROCESSING)
    samples = list(Samples(arguments.evaluation, InputReader.of(graph)))
    halves = driver.lowered(graph, CORE, PassManager(Context(precision="f16")))
    with tempfile.TemporaryDirectory() as scratch:
        on_x86 = driver.build_package(
            [(halves, replace(CORE, isa=EMULATED))], find_toolchain("x86_64"), Path(scratch, "x86")
        )
        models = driver.native_model(graph), tnncc.load_package(on_x86).Model()
        exact, found = ([model(*sample.values()) for sample in samples] for model in models)
        report("x86", found, exact)
        if few := samples[: arguments.emulated]:
            report("x86", found[: len(few)], exact)
            real = driver.build_package([(halves, CORE)], find_toolchain("aarch64"), Path(scratch, "real"))
            work = arguments.work.resolve()
            emulator, wheel = set_up(work), work / "aarch64" / NCNN.distribution
            wheels.unpack(NCNN.distribution, wheel, WHEEL_OPTIONS)
            source = Path(shutil.copy(arguments.model, scratch))  # it is converted where it lies
            theirs = NCNN.convert(Workload(source.stem, source, graph), "fp16")
            for engine, model in (("tnncc", real), ("ncnn", theirs)):
                runs = (emulator.trace(A76, engine, model, "fp16", *sample.values(), wheel) for sample in few)
                report(f"{engine}, emulated", [y for _, y in runs], exact)


if __name__ == "__main__":
    main()
