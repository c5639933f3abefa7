"""Follows a value's channels, through the ops that only pick or move elements, to those that compute with them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.sizes import typical
from tnncc.ir.types import Array, along

_ELSEWHERE = -1  # the tag of an element that came from another value
_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Concat)


class Use(NamedTuple):
    """Where some of a value's channels end up. Each path ends in one use, so no channel is lost track of."""

    user: Value | None  # none for an output of the graph
    present: Array  # [the value's channels]: whether each gets there
    sources: Array | None  # [the user's channels]: which of the value's each is, or -1; none if they are mixed


def uses(value: Value) -> Iterator[Use]:
    channels = value.shape[1]
    tags = {
        value: np.broadcast_to(along(np.arange(channels, dtype=np.int32), 1, value.type.rank), typical(value.shape))
    }
    waiting = set(value.users)
    while waiting:
        # An operand's tags must be complete before its user's are made from them.
        node = next(node for node in value.graph if node in waiting)
        waiting.remove(node)
        if (moved := _moved_tags(node, tags)) is not None:
            tags[node] = moved
            waiting.update(node.users)
        else:
            yield from (_use(node, tags[x], channels) for x in dict.fromkeys(node.operands) if x in tags)
    yield from (_use(None, each, channels) for node, each in tags.items() if node.is_output)


def _moved_tags(node: Value, tags: dict[Value, Array]) -> Array | None:
    """For each element of the result, the channel that it came from. None if the op does more than pick elements."""
    if isinstance(node.op, _MOVES):
        others = {x: np.broadcast_to(np.int32(_ELSEWHERE), typical(x.shape)) for x in node.operands}
        return typical(node.op).reference(*(tags.get(x, others[x]) for x in node.operands))
    (x, *_), op = node.operands, node.op
    picks = isinstance(op, ops.MaxPool | ops.Relu) or (isinstance(op, ops.Resize) and op.mode == "nearest")
    if picks and x in tags and node.shape[:2] == x.shape[:2] and (sources := _sources(tags[x])) is not None:
        return np.broadcast_to(along(sources, 1, node.type.rank), typical(node.shape))
    return None


def _sources(tags: Array) -> Array | None:
    if tags.ndim < 2 or not tags.size:
        return None
    others = tuple(axis for axis in range(tags.ndim) if axis != 1)
    least, most = tags.min(others), tags.max(others)
    return most if (least == most).all() else None


def _use(user: Value | None, tags: Array, channels: int) -> Use:
    sources = _sources(tags)
    return Use(user, np.isin(np.arange(channels), tags if sources is None else sources), sources)
