"""Where a call's results go: into new arrays, or into those that the caller gives as `out`."""

from __future__ import annotations

import collections
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .calls import Call
from .tensors import CACHE_LINE, Array, Shape, TensorInfo, address_of

_RECYCLED_BYTES = 1 << 18  # the C library reuses the memory of smaller arrays itself
_IDLE_BLOCKS = 2  # for each output. A decoder's last result is still in use while the next is computed


class Recycler:
    """Gives one output its arrays. A large one gets the memory of an earlier one that the caller has dropped.

    Fresh memory costs a page fault for every 4 KB, which would take longer than a decoder's whole step.
    """

    def __init__(self) -> None:
        self._idle: collections.deque[Array] = collections.deque(maxlen=_IDLE_BLOCKS)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _RECYCLED_BYTES:
            return np.empty(shape, dtype)
        try:
            block = self._idle.pop()
        except IndexError:
            block = np.empty(size + CACHE_LINE, np.uint8)
        if not size <= block.size - CACHE_LINE <= 2 * size:  # one that has grown is likely to grow again
            block = np.empty(size + size // 4 + CACHE_LINE, np.uint8)
        # Every view of the result keeps `lease` alive, so its end is the end of them all.
        lease = np.frombuffer(block.data, np.uint8, size, -address_of(block) % CACHE_LINE)
        weakref.finalize(lease, self._idle.append, block).atexit = False
        return lease.view(dtype).reshape(shape)


def written_part(vector: Array, shape: Shape) -> Array:
    """A small part is copied, so that it does not keep the rest alive."""
    front = vector[: math.prod(shape)].reshape(shape)
    return front if front.size == vector.size else front.copy()


def checked_buffers(out: Mapping[str, Array], call: Call) -> dict[int, Array]:
    """The caller's arrays, by the place of their output."""
    tensors = call.variant.outputs
    places = {y.name: index for index, y in enumerate(tensors)}
    if not isinstance(out, Mapping):
        raise TypeError(f"`out` must be a dict with some of the keys {list(places)}")
    buffers: dict[int, Array] = {}
    for name, buffer in out.items():
        if name not in places:
            raise ValueError(f"the model's outputs are {list(places)}, but `out` has {name!r}")
        index = places[name]
        shape, dtype = call.outputs[index]
        if not isinstance(buffer, np.ndarray) or buffer.dtype != dtype:
            raise TypeError(f"the buffer for output {tensors[index]} must be a numpy array of {dtype}")
        if not (buffer.flags.writeable and buffer.flags.c_contiguous and buffer.flags.aligned):
            raise ValueError(f"the buffer for output {name!r} must be writable, aligned and in C order")
        if buffer.shape != shape and not call.variant.counted[index]:
            raise ValueError(f"output {name!r} has shape {list(shape)}, but its buffer has {list(buffer.shape)}")
        if any(np.may_share_memory(buffer, other) for other in buffers.values()):
            raise ValueError(f"the buffer for output {name!r} overlaps that of another")
        buffers[index] = buffer
    return buffers


def written_directly(buffers: Mapping[int, Array], call: Call, inputs: Sequence[Array]) -> dict[int, Array]:
    """The others get a copy after the pass. So a state may be both an input and the buffer for an output."""
    return {
        index: buffer
        for index, buffer in buffers.items()
        if not call.variant.counted[index] and not any(np.may_share_memory(buffer, x) for x in inputs)
    }


def deliver(results: list[Array], buffers: Mapping[int, Array], tensors: Sequence[TensorInfo]) -> None:
    """Replaces each result that has a buffer by that buffer, or by its front if the result is smaller."""
    for index, buffer in buffers.items():
        if buffer.size < results[index].size:
            name, shape = tensors[index].name, list(results[index].shape)
            raise ValueError(f"output {name!r} has shape {shape}, but its buffer has only {buffer.size} elements")
    for index, buffer in buffers.items():
        result = results[index]
        if result is not buffer:
            front = buffer if buffer.shape == result.shape else buffer.reshape(-1)[: result.size].reshape(result.shape)
            front[...] = result
            results[index] = front
