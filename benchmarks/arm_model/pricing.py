"""Turns counts of blocks into cycles on a core, with llvm-mca."""

import re
import subprocess
from collections import Counter
from typing import NamedTuple

from arm_model.cores import Core

DISASSEMBLER, MCA = "llvm-mc-19", "llvm-mca-19"
MODELLED_SHARE = 0.998  # of the instructions run; the rest count as one cycle each
ITERATIONS = 30
JOINED_BLOCKS = 200  # the most frequent
BRANCH = re.compile(r"(b|bl|br|blr|ret|cbn?z|tbn?z)\b")
UNPRICED = re.compile(r"(blr?|svc|mrs|msr|bti|pac\w+|aut\w+)\b")  # calls and system instructions


class Block(NamedTuple):
    runs: int
    cycles: float  # in each
    listing: list[str]


class Estimate(NamedTuple):
    cycles: float
    blocks: list[Block]  # costliest first


def disassemble(blocks: list[bytes]) -> list[list[str]]:
    source = "\n".join(" ".join(map(hex, code)) for code in blocks)
    command = [DISASSEMBLER, "--disassemble", "-triple=aarch64", "-mattr=+all"]
    text = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    lines = [line.split("//")[0].strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(".")]
    if len(lines) != sum(map(len, blocks)) // 4:
        raise RuntimeError(f"{DISASSEMBLER} did not understand some instructions")
    remaining = iter(lines)
    return [[next(remaining) for _ in range(len(code) // 4)] for code in blocks]


def block_cycles(listings: list[list[str]], core: Core) -> list[float]:
    """A loop, or any block on an in-order core, is simulated. Elsewhere blocks overlap, so only throughput counts."""
    source = []
    for listing in listings:
        body = [line for line in listing if not UNPRICED.match(line)]
        source += ["# LLVM-MCA-BEGIN", *(body or ["nop"]), "# LLVM-MCA-END"]
    command = [MCA, "-mtriple=aarch64", f"-mcpu={core.priced_as}", f"-iterations={ITERATIONS}"]
    command += ["-all-views=false", "-summary-view", "-skip-unsupported-instructions=any"]
    report = subprocess.run(command, input="\n".join([*source, ""]), capture_output=True, text=True, check=True).stdout
    totals, bounds = re.findall(r"Total Cycles: +(\d+)", report), re.findall(r"RThroughput: +([\d.]+)", report)
    cycles = []
    for listing, total, bound in zip(listings, totals, bounds, strict=True):
        is_loop = listing[-1].endswith(f"#-{4 * len(listing) - 4}")
        cycles.append(int(total) / ITERATIONS if is_loop or core.in_order else float(bound))
    return cycles


def with_whole_loops(counts: Counter[bytes]) -> Counter[bytes]:
    """qemu ends a block at the end of a page. A loop that it cut there would be priced as two that cannot overlap."""
    joined, hottest = counts.copy(), [code for code, _ in counts.most_common(JOINED_BLOCKS)]
    listings = dict(zip(hottest, disassemble(hottest)))
    heads = [code for code in hottest if not BRANCH.match(listings[code][-1])]
    for tail in hottest:
        if not (BRANCH.match(last := listings[tail][-1]) and (back := re.search(r"#-(\d+)$", last))):
            continue
        for head in heads:
            is_its_start = len(head) + len(tail) == int(back[1]) + 4 and counts[tail] / 2 < joined[head] <= joined[tail]
            if is_its_start:
                runs = joined[head]
                joined.update({head + tail: runs, head: -runs, tail: -runs})
    return +joined


def estimate(counts: Counter[bytes], core: Core) -> Estimate:
    counts = with_whole_loops(counts)
    work = Counter({code: count * len(code) // 4 for code, count in counts.items()})
    instructions = rest = work.total()
    hot = []
    for code, amount in work.most_common():
        if rest > instructions * (1 - MODELLED_SHARE):
            hot.append(code)
            rest -= amount
    listings = disassemble(hot)
    blocks = list(map(Block, (counts[code] for code in hot), block_cycles(listings, core), listings))
    blocks.sort(key=lambda block: block.runs * block.cycles, reverse=True)
    return Estimate(sum(block.runs * block.cycles for block in blocks) + rest, blocks)
