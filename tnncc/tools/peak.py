"""Measures the most arithmetic that this CPU can do: one register tile, on operands that never leave the cache."""

import importlib.util
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from tnncc.codegen.code import Function, total
from tnncc.codegen.module import Module
from tnncc.codegen.vectors import spell
from tnncc.packaging.extension import build_extension
from tnncc.packaging.toolchain import find_toolchain
from tnncc.targets.isa import ISA, DotStep, host_machine

_STEPS = 32  # their operands fit in the first-level cache
_REPEATS = 2000  # under a millisecond, so that most rounds are not interrupted
_ROUNDS = 200
_BUFFER_BYTES = 1 << 16

_ENTRY = """
def repeat_{kind}(size_t memory, Py_ssize_t repeats):
    with nogil:
        tile_{kind}(<char*>memory, repeats)
"""


def measure_peaks(isa: ISA, threads: int) -> dict[str, float]:
    """Billions of operations a second for "float" and for "int8", with a multiply-add counted as two."""
    dots = {"float": isa.float_dot, "int8": isa.byte_dot}
    headers = [f"{name}.pxi" for name in ("common", *isa.headers)]
    parts = ["# cython: language_level=3", *(f'include "{header}"' for header in headers)]
    for kind, dot in dots.items():
        parts += [_tile(isa, dot).text(f"tile_{kind}"), _ENTRY.format(kind=kind)]
    extension = _load(Module("\n".join(parts), headers, 0, 0, []), isa)
    peaks = {}
    for kind, dot in dots.items():
        rows, vectors = _tile_shape(isa, dot)
        operations = 2 * _REPEATS * _STEPS * rows * vectors * isa.lanes * dot.depth * threads
        peaks[kind] = operations / _nanoseconds(getattr(extension, f"repeat_{kind}"), threads)
    return peaks


def _tile_shape(isa: ISA, dot: DotStep) -> tuple[int, int]:
    vectors = isa.registers // 8
    return (isa.registers - vectors - 1 - dot.scratch_registers) // vectors, vectors


def _tile(isa: ISA, dot: DotStep) -> Function:
    code, (rows, vectors) = Function(), _tile_shape(isa, dot)
    code.parameter("char*", "memory")
    code.parameter("Py_ssize_t", "repeats")
    element = {"f32": "float", "u8": "uint8_t", "i8": "int8_t"}[dot.inputs]
    weight, vector = ("float", isa.float_type) if dot.inputs == "f32" else ("int8_t", isa.int_type)
    code.let(f"{vector}*", "sums", f"<{vector}*>(memory + {_BUFFER_BYTES // 2})")
    sums = [code.let(vector, f"acc{index}", f"sums[{index}]") for index in range(rows * vectors)]
    with code.loop("repeat", "repeats"):
        code.let(f"const {element}*", "x", f"<{element}*>(memory + {_BUFFER_BYTES // 4})")
        code.let(f"const {weight}*", "w", f"<{weight}*>memory")
        with code.loop("step", _STEPS):
            for j in range(vectors):
                code.let(dot.weight_type, f"w{j}", spell(dot.load_weights, total("w", j * isa.lanes * dot.depth)))
            for i in range(rows):
                code.let(dot.input_type, "a", spell(dot.load_input, total("x", i * dot.depth)))
                for j, acc in enumerate(sums[i * vectors : (i + 1) * vectors]):
                    code.line(f"{acc} = {spell(dot.accumulate, acc, 'a', f'w{j}')}")
            code.line(f"x += {rows * dot.depth}")
            code.line(f"w += {vectors * isa.lanes * dot.depth}")
    for index, acc in enumerate(sums):
        code.line(f"sums[{index}] = {acc}")
    return code


def _load(module: Module, isa: ISA) -> Any:
    built = build_extension(module, isa, find_toolchain(host_machine()))
    with tempfile.TemporaryDirectory(prefix="tnncc-") as folder:
        path = Path(folder, f"{built.name}.abi3.so")
        path.write_bytes(built.library)
        spec = importlib.util.spec_from_file_location(built.name, path)
        assert spec and spec.loader
        extension = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(extension)
    return extension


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
