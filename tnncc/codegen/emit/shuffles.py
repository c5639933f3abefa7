"""Vectors whose lanes lie anywhere in memory, at offsets that are known now, or that differ by symbolic strides."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.tensors import C_TYPES, Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.index import Index, Sum

Offsets = Sequence[Index]  # one for each lane in use


class Run(NamedTuple):
    """Consecutive elements."""

    start: Index
    length: int


def windows(vectors: Sequence[Offsets], lanes: int) -> dict[Index, Run]:
    """For each offset, the run of at most `lanes` elements that is loaded to get it. No run overreaches."""
    families: dict[Index, set[int]] = defaultdict(set)  # of the offsets that differ by a known amount
    for offset in itertools.chain(*vectors):
        known = offset.constant if isinstance(offset, Sum) else offset
        families[offset - known].add(known)
    found: dict[Index, Run] = {}
    for base, knowns in families.items():
        runs: list[list[int]] = []
        for known in sorted(knowns):
            if not runs or known >= runs[-1][0] + lanes:
                runs.append([])
            runs[-1].append(known)
        found |= {base + known: Run(base + run[0], run[-1] + 1 - run[0]) for run in runs for known in run}
    return found


def is_run(offsets: Offsets) -> bool:
    return all(offset == offsets[0] + lane for lane, offset in enumerate(offsets))


def _is_direct(offsets: Offsets) -> bool:
    return is_run(offsets) or len(set(offsets)) == 1


def shuffle_count(vectors: Sequence[Offsets], lanes: int) -> int:
    """How many shuffles `gather` needs."""
    scattered = {tuple(offsets) for offsets in vectors if not _is_direct(offsets)}
    found = windows(list(scattered), lanes)
    return sum(max(len({found[offset] for offset in offsets}) - 1, 1) for offsets in scattered)


def gather(v: Vectors, x: Pointer, vectors: Sequence[Offsets]) -> list[str]:
    """Variables that hold the elements at these offsets. Runs of memory are loaded once, and shuffled together."""
    found = windows([offsets for offsets in vectors if not _is_direct(offsets)], v.lanes)
    loads: dict[Run, str] = {}
    results: dict[tuple[int, ...], str] = {}

    def load(run: Run) -> str:
        if run not in loads:
            loads[run] = v.let(f"{x.base}_run{len(loads)}", v.load(x + run.start, run.length))
        return loads[run]

    def shuffled(offsets: Offsets, result: str) -> str:
        first, *others = runs = list(dict.fromkeys(found[offset] for offset in offsets))
        value, picks = load(first), [offset - first.start if found[offset] == first else 0 for offset in offsets]
        for run in others or runs:
            for lane, offset in enumerate(offsets):
                if found[offset] == run:
                    picks[lane] = v.lanes + (offset - run.start if run.length > 1 else lane)
            value = v.let(result, v("shuffle", value, load(run), *picks, *range(len(picks), v.lanes)))
            picks = list(range(len(offsets)))
        return value

    for offsets in dict.fromkeys(map(tuple, vectors)):
        if _is_direct(offsets):
            results[offsets] = load(Run(offsets[0], offsets[-1] + 1 - offsets[0]))
        else:
            results[offsets] = shuffled(offsets, f"{x.base}_{len(results)}")
    return [results[tuple(offsets)] for offsets in vectors]


def scatter(v: Vectors, y: Pointer, values: Sequence[str], places: Offsets, offset: int = 0) -> None:
    """Store the lanes of `values` at `places` in `y`. `offset` is as for `Vectors.store`."""
    if is_run(places):
        return v.store(y + places[0], values, len(places), offset)
    for value, (first, count) in zip(values, v.chunks(len(places))):
        part = places[first : first + count]
        if is_run(part):
            v.store(y + part[0], [value], count, offset)
            continue
        staged = Pointer(v.code.array(C_TYPES[y.dtype], "y_lanes", v.lanes), y.dtype, writable=True)
        v.store(staged, [value], v.lanes, offset)
        starts = [lane for lane in range(count) if lane == 0 or part[lane] != part[lane - 1] + 1]
        for start, stop in zip(starts, [*starts[1:], count]):
            v.code.line(f"memcpy({y + part[start]}, {staged + start}, {(stop - start) * y.itemsize})")


def across_lanes(v: Vectors, primitive: str, accumulator: str) -> None:
    """Combines the lanes of a variable in a butterfly, which leaves the result in every lane."""
    for shift in range(1, v.lanes.bit_length()):
        partners = (lane ^ (v.lanes >> shift) for lane in range(v.lanes))
        v.update(accumulator, primitive, v("shuffle", accumulator, accumulator, *partners))


def transpose_function(like: Vectors) -> Function:
    """Transposes an array of as many vectors as each has lanes."""
    code = Function(like.code.library, "transpose")
    code.summary = "Each round zips the first half of the rows with the second."
    v, half = Vectors(code, like.dtype), like.lanes // 2
    code.parameter(f"{v.ctype}*", "block")
    rows = [v.let(f"a{i}", f"block[{i}]") for i in range(v.lanes)]
    for turn in range(half.bit_length()):
        zipped = []
        for i in range(v.lanes):
            picks = (i % 2 * half + lane // 2 + lane % 2 * v.lanes for lane in range(v.lanes))
            zipped.append(v.let(f"{'ba'[turn % 2]}{i}", v("shuffle", rows[i // 2], rows[half + i // 2], *picks)))
        rows = zipped
    for i, row in enumerate(rows):
        code.line(f"block[{i}] = {row}")
    return code
