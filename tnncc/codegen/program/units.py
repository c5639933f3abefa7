"""Splits a long module into translation units, so that Cython and the C compiler can use several cores.

The main unit keeps the forward pass. Each kernel goes, with the helpers that it calls, to the unit that has least to
do.
"""

from collections.abc import Iterable, Sequence

from tnncc.codegen.emit.functions import Definition

# A unit costs about as much as 25 kB of kernels. Their number ignores the host's CPUs, so that the bytes do too.
_UNITS_FROM_SIZE = {1: 0, 2: 75_000, 4: 800_000, 8: 3_200_000}


def _size(definitions: Iterable[Definition]) -> int:
    return sum(len(definition.body) for definition in definitions)


def split_into_units(definitions: Sequence[Definition]) -> list[list[str]]:
    """The functions of each unit, the main one first. Callees come before their callers, and the root is last."""
    count = max(count for count, size in _UNITS_FROM_SIZE.items() if _size(definitions) >= size)
    needs: dict[Definition, set[Definition]] = {}  # each function, and all that it calls
    for definition in definitions:
        needs[definition] = {definition}.union(*(needs[callee] for callee in definition.callees))
    stages = {each for each in definitions if each.name.startswith("stage_")} | set(definitions[-1].callees)
    kernels = {kernel for stage in stages for kernel in stage.callees} - stages
    units = [{definitions[-1], *stages}, *(set[Definition]() for _ in range(count - 1))]
    homes = {}
    for kernel in sorted(kernels, key=lambda kernel: (-_size(needs[kernel]), kernel.name)):
        homes[kernel] = min(units, key=lambda unit: _size(unit | needs[kernel]))
        homes[kernel] |= needs[kernel]

    imported = [kernel for kernel in homes if kernel not in units[0]]
    exporters = {definitions[-1]: units[0]} | {kernel: homes[kernel] for kernel in imported}
    texts = [
        [f.exported_text() if exporters.get(f) is unit else f.text() for f in definitions if f in unit]
        for unit in units
    ]
    texts[0][:0] = [kernel.imported_text() for kernel in imported]
    return texts
