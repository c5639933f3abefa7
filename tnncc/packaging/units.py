"""Splits a long generated module into translation units, so that Cython and the C compiler can use several cores.

The main unit keeps whatever deals with threads. Each kernel goes, with the helpers that it calls, to the unit that
has least to do. Only the main unit is ever imported, so the others' headers may hold no statement that must be run.
"""

import re
from collections.abc import Iterable

from tnncc.codegen.module import Module

# A unit costs about as much as 500 lines of kernels. Their number ignores the host's CPUs, so that the bytes do too.
_UNITS_FROM_LINES = {1: 0, 2: 1_500, 4: 16_000, 8: 64_000}
_MAIN_ONLY = re.compile(r'^(include "team\.pxi"|cdef .*=.*)$\n?', re.MULTILINE)


def split_module(module: Module) -> list[str]:
    """The sources of the units, the main one first."""
    count = max(count for count, lines in _UNITS_FROM_LINES.items() if module.source.count("\n") >= lines)
    if count == 1:
        return [module.source]
    preamble, *texts = re.split(r"\n\n\n(?=cdef )", module.source)
    functions = {text.partition("(")[0].split()[-1]: text for text in texts}
    needs: dict[str, set[str]] = {}  # each function, and all that it calls; those are defined before it
    for name, text in functions.items():
        needs[name] = {name}.union(*(needs[word] for word in set(re.findall(r"\w+", text)) if word in needs))

    def size(names: Iterable[str]) -> int:
        return sum(len(functions[name]) for name in names)

    drivers = {name for name, text in functions.items() if re.search(r"\bThread\b", text)}
    kernels = {word for name in drivers for word in re.findall(r"\w+", functions[name]) if word in functions} - drivers
    units = [set(drivers), *(set[str]() for _ in range(count - 1))]
    homes = {}
    for name in sorted(kernels, key=lambda name: (-size(needs[name]), name)):
        is_inline = functions[name].startswith("cdef inline")
        homes[name] = 0 if is_inline else min(range(count), key=lambda index: size(units[index] | needs[name]))
        units[homes[name]] |= needs[name]

    exported = {name: home for name, home in homes.items() if name not in units[0]}
    sources = []
    for index, unit in enumerate(units):
        parts = [_MAIN_ONLY.sub("", preamble) if index else preamble]
        for name, text in functions.items():
            if name in unit:
                parts.append(text.replace("cdef", "cdef public", 1) if exported.get(name) == index else text)
            elif index == 0 and name in exported:
                parts.append(text.partition(":\n")[0].replace("cdef", "cdef extern", 1))
        sources.append("\n\n\n".join(parts) + "\n")
    return sources
