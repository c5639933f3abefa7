"""Reads the inner loops of a model's arm64 kernels: do they spill, and how busy does llvm-mca find the multiply pipes?

    python benchmarks/arm_loops.py resnet50.onnx [-v]

It needs the cross compiler and Debian's llvm-19. The result is a model of each core, not a measurement: it assumes
that every load hits the first-level cache.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tnncc


class Core(NamedTuple):
    cpu: str
    isa: str
    multiply: str
    per_cycle: int  # 128-bit multiplies


CORES = [Core("cortex-a72", "neon", "fmla", 1), *(Core("neoverse-n1", "dotprod", op, 2) for op in ("fmla", "sdot"))]
GEMM = "conv|winograd_multiply"
OTHERS = "depthwise|strips|stage"  # the last two have kernels of either kind inlined into them
MCA = shutil.which("llvm-mca-19") or shutil.which("llvm-mca")
ITERATIONS = 200


def inner_loops(library: Path, kernels: str) -> Iterator[tuple[str, list[list[str]]]]:
    """For each kernel, its name and its innermost loops that multiply."""
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", library], text=True)
    for name, body in re.findall(rf"(?s)<\w*?((?:{kernels})_\d+)>:\n(.*?)\n\n", listing):
        code = {int(at, 16): text for at, text in re.findall(r"(\w+):\t(.*?)\s*(?://.*)?$", body, re.MULTILINE)}
        jumps = {at: int(found[1], 16) for at, text in code.items() if (found := re.search(r"(\w+) <", text))}
        loops = [
            [re.sub(r"\w+ <.*", ".", code[at]) for at in range(start, end + 4, 4)]
            for end, start in jumps.items()
            if start in code and start < end and not any(start <= other < end for other in jumps)
        ]
        yield name, [loop for loop in loops if count(loop, "fmla") or count(loop, "sdot")]


def count(loop: list[str], mnemonic: str) -> int:
    return sum(line.startswith(mnemonic) for line in loop)


def spills(loop: list[str]) -> int:
    return sum(bool(re.match(r"(ld|st)\w*\s+[qdsv{].*\[(sp|x29)", line)) for line in loop)


def share_of_peak(loop: list[str], core: Core) -> float:
    command = [str(MCA), "-mtriple=aarch64", f"-mcpu={core.cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=True).stdout
    cycles = int(report.partition("Total Cycles:")[2].split()[0]) / ITERATIONS
    return count(loop, core.multiply) / core.per_cycle / cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("-v", "--verbose", action="store_true", help="list each loop")
    arguments = parser.parse_args()
    if not MCA:
        sys.exit("llvm-mca is missing: on Debian, run `apt install llvm-19`")
    graph = tnncc.load(arguments.model)
    samples = np.random.default_rng(0).random((2, *graph.inputs[0].shape), np.float32)
    for core in CORES:
        with tempfile.TemporaryDirectory() as folder:
            int8 = samples if core.multiply == "sdot" else None
            [library] = tnncc.compile(graph, f"{folder}/net", target="arm64", isa=core.isa, int8=int8).glob("*.so")
            gemms, others = dict(inner_loops(library, GEMM)), dict(inner_loops(library, OTHERS))
        full_tiles = {
            name: max(loops, key=lambda loop: count(loop, core.multiply)) for name, loops in gemms.items() if loops
        }
        shares = {name: share_of_peak(loop, core) for name, loop in full_tiles.items() if count(loop, core.multiply)}
        everything = [(name, loop) for name, loops in (gemms | others).items() for loop in loops]
        for name, loop in everything if arguments.verbose else ():
            share = f"{shares[name]:.0%}" if name in shares and loop is full_tiles[name] else ""
            print(f"  {name:24}{len(loop):4} instructions {spills(loop):3} spills  {share}")
        print(
            f"{core.cpu} {core.multiply}: {sum(spills(loop) for _, loop in everything)} spills in "
            f"{len(everything)} loops; the full tiles of {len(shares)} GEMM kernels reach "
            f"{np.median(list(shares.values())):.0%} of peak (median), and the least {min(shares.values()):.0%}"
        )


if __name__ == "__main__":
    main()
