"""Runs a compiled package under hostile conditions: `python run_package.py PACKAGE INPUTS.npz OUTPUTS.npz`.

It needs only numpy, so that it also runs in an emulated Python. Inputs and outputs go by position.
"""

import ctypes
import importlib
import itertools
import json
import mmap
import sys
from pathlib import Path

import numpy as np

# Threads, and the byte that fills the arena and the outputs. As floats these are NaN, 3e38 and -2e38: a maximum
# or a clamp can hide any one of them, but not all three.
RUNS = [(1, 0xFF), (2, 0x7F), (3, 0xFE)]


def fenced(shape, dtype, at_end, fill):
    """An array that ends, or starts, right at a page that may not be touched."""
    page, size = mmap.PAGESIZE, int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = size + -size % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = fill
    for fence in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page), 0) == 0
    start = page + (room - size if at_end else 0)
    return memory[start : start + size].view(dtype).reshape(shape)


class Fencer:
    """Stands in for what makes an output's arrays."""

    def __init__(self, at_end, fill):
        self.empty = lambda shape, dtype: fenced(shape, dtype, at_end, fill)


def tell_sanitizer(action, regions):
    for region in regions:
        function = getattr(ctypes.CDLL(None), f"__asan_{action}_memory_region")
        function(ctypes.c_void_p(region.ctypes.data), ctypes.c_size_t(region.size))


def run(package, samples, threads, poison):
    model = package.Model(seed=0)
    model._threads = threads  # the public argument is capped at the number of CPUs
    if threads == 3:  # its workers never come, so the caller takes their shares, from the end
        sys.modules[f"{package.__name__}._runtime.workers"]._serve = lambda *_: None
    return [y for inputs in samples for y in call_once(package, model, inputs, poison)]


def guard_space(package, call):
    """The parts of the arena that nothing may touch. A sanitized build lists them, or the words that say where."""
    listed = Path(package.__file__).with_name("guards.json")
    guards = json.loads(listed.read_text()) if listed.exists() else []
    if isinstance(guards, list):
        return guards
    starts = [call.sizes[0], *call.table[guards["words"]]]  # of the scratch, and of each buffer
    return [(start - guards["bytes"], start) for start in starts if start]


def call_once(package, model, inputs, poison):
    words = model._package.variants[0].capacity_words
    if words.start < words.stop:  # so that the call below keeps the arena that it starts with
        model(*inputs)
    model._calls = itertools.count()  # the references give the random numbers of a first call
    (call, _), at_end = model._prepare(inputs), model._threads % 2 == 1
    arena_bytes, scratch_bytes = call.sizes[:2].tolist()
    address, room = model._arenas.reserve(arena_bytes + model._threads * scratch_bytes)
    arena = np.frombuffer((ctypes.c_uint8 * (room + mmap.PAGESIZE // 2)).from_address(address), np.uint8)
    arena[:] = poison
    guards = [arena[start:end] for start, end in guard_space(package, call)]
    tell_sanitizer("poison", guards)
    arguments = [fenced(x.shape, x.dtype, at_end, poison) for x in inputs]
    for argument, x in zip(arguments, inputs):
        argument[...] = x
    model._recyclers = [Fencer(at_end, poison)] * len(model.outputs)
    outputs = model.run({tensor.name: x for tensor, x in zip(model.inputs, arguments)})
    tell_sanitizer("unpoison", guards)
    assert all((guard == poison).all() for guard in guards), "a masked store, which the sanitizer misses, overran"
    for tensor, argument, x in zip(model.inputs, arguments, inputs):
        assert argument.tobytes() == x.tobytes(), f"input {tensor} was overwritten"
    return list(outputs.values())


def main(folder, inputs_path, outputs_path):
    sys.path.insert(0, str(folder.parent))
    package, stored = importlib.import_module(folder.name), np.load(inputs_path)
    arrays, count = [stored[f"arr_{index}"] for index in range(len(stored))], len(package.Model().inputs)
    samples = [arrays[start : start + count] for start in range(0, len(arrays), count)] if count else [[]]
    np.savez(outputs_path, *map(np.stack, zip(*(run(package, samples, *settings) for settings in RUNS))))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
