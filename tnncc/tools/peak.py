"""Measures the most arithmetic that this CPU can do: one register tile, on operands that never leave the cache."""

import ctypes
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tnncc.codegen.emit.functions import INDEX, Function, Library
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.codegen.program.module import assemble
from tnncc.generated import Module
from tnncc.host import HOST
from tnncc.ir.index import variable
from tnncc.ir.types import BYTES
from tnncc.microkernels.base import Microkernel, Rows
from tnncc.packaging.linker import link_shared
from tnncc.packaging.objects import compile_kernels
from tnncc.packaging.toolchain import find_toolchain
from tnncc.packaging.workspace import workspace
from tnncc.schedules.tiles import best_tile
from tnncc.targets.catalog import host_platform
from tnncc.targets.isa import Core

_STEPS = 32  # their operands fit in the first-level cache
_REPEATS = 2000  # under a millisecond, so that most rounds are not interrupted
_ROUNDS = 200
_BUFFER_BYTES = 1 << 16


def kind_of(dtype: str) -> str:
    return "int8" if dtype in BYTES else {"i16": "int16", "f16": "half", "bf16": "bf16"}.get(dtype, "float")


def measure_peaks(core: Core, threads: int) -> dict[str, float]:
    """Billions of operations a second for each kind of number, by its fastest microkernel."""
    peaks: dict[str, float] = {}
    for microkernel, rate in multiply_rates(core, threads).items():
        kind = kind_of(microkernel.inputs)
        peaks[kind] = max(peaks.get(kind, 0), 2 * microkernel.products_per_multiply * rate * threads)
    return peaks


def multiply_rates(core: Core, threads: int) -> dict[Microkernel, float]:
    """How many of each microkernel's multiplies a thread finishes in a nanosecond."""
    library, counts = Library(core.isa.vectors), []
    root = Function(library, "run_tile")
    arguments = [root.parameter(*each) for each in (("int", "which"), ("uint8_t*", "memory"), (INDEX, "repeats"))]
    for index, microkernel in enumerate(core.isa.microkernels):
        _, rows, cols = best_tile(core, microkernel, 1 << 12, 1 << 12, 1 << 12)
        counts.append(_REPEATS * _STEPS * microkernel.instructions(rows, cols // microkernel.lanes)[0])
        with root.block(f"if which == {index}"):
            root.line(root.call(_tile(library, microkernel, rows, cols), *arguments[1:]))
    if core.isa.release:
        root.line(core.isa.release)
    repeat = _load(assemble(library, core, root.finished("run_tile")), core)
    times = (_nanoseconds(functools.partial(repeat, index), threads) for index in range(len(counts)))
    return {microkernel: count / time for microkernel, count, time in zip(core.isa.microkernels, counts, times)}


def _tile(library: Library, microkernel: Microkernel, rows: int, cols: int) -> Function:
    code = Function(library, microkernel.name)
    memory, v = code.pointer_parameter("memory", Pointer("", "u8", writable=True)), Vectors(code, microkernel.sums)
    columns, length = range(0, cols, microkernel.lanes), _STEPS * microkernel.depth
    microkernel = microkernel.configured(code, rows)
    tile = microkernel.start(code, rows, len(columns), length)
    with code.loop("repeat", variable(code.parameter(INDEX, "repeats"))):
        w = code.pointer("w", memory.cast(microkernel.weights))
        x = code.pointer("x", (memory + _BUFFER_BYTES // 2).cast(microkernel.inputs))
        tile.multiply(Rows(x, length, length, may_overread=True), microkernel.packed(w, cols, columns))
    for row, sums in enumerate(tile.results()[1]):  # so that none is dead; they are all zero, as is the memory
        v.store(memory.cast(microkernel.sums) + row * cols, sums, cols)
    return code


def _load(module: Module, core: Core) -> Any:
    """The module's `run_tile`, as a function that releases the GIL."""
    toolchain = find_toolchain(*host_platform())
    objects = compile_kernels(module, core, toolchain)
    # The function is hidden, like all that a module exports, so a variable holds its address.
    function, exported = f"{objects.prefix}_run_tile", '__attribute__((visibility("default")))'
    pointer = f"void {function}(void); {exported} void (*run_tile)(void) = {function};"
    with workspace("the measure of the peak", objects.files | {"pointer.c": pointer.encode()}) as place:
        library = HOST.load_library(link_shared(place, toolchain, ["pointer.c", *objects.files], "peak.bin"))
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_ssize_t)
    return prototype.in_dll(library, "run_tile")


def _nanoseconds(repeat: Any, threads: int) -> float:
    """The time of an undisturbed round, while all the threads are at work."""

    def rounds(_: int) -> float:
        buffer, times = np.full(_BUFFER_BYTES + 64, 0, np.uint8), []
        address = buffer.ctypes.data + -buffer.ctypes.data % 64
        for _ in range(_ROUNDS):
            start = time.perf_counter_ns()
            repeat(address, _REPEATS)
            times.append(time.perf_counter_ns() - start)
        return float(np.percentile(times, 10))

    with ThreadPoolExecutor(threads) as pool:
        return float(np.mean(list(pool.map(rounds, range(threads)))))
