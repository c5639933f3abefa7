"""Follows one element of a small tensor, such as a shape, back to the node that computes it."""

import itertools
from typing import NamedTuple

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.sizes import sizes_in

MOST_ELEMENTS = 64  # of a tensor that could be part of a shape
MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Concat)


class Element(NamedTuple):
    value: Value
    place: int  # in C order

    @property
    def source(self) -> "Element":
        """The same number, before the ops that only move it."""
        element = self
        while (earlier := element._before_move()) is not None:
            element = earlier
        return element

    @property
    def operands(self) -> list["Element"]:
        """Those that an element-wise op computes it from."""
        places = (np.arange(x.type.size).reshape(x.shape) for x in self.value.operands)
        picked = (int(np.broadcast_to(each, self.value.shape).flat[self.place]) for each in places)
        return list(map(Element, self.value.operands, picked))

    def _before_move(self) -> "Element | None":
        op, operands = self.value.op, self.value.operands
        if not operands or sizes_in(op) or not all(map(is_small, operands)):
            return None
        if op == ops.Cast("i64") and operands[0].type.dtype in ("i32", "i64"):
            return Element(operands[0], self.place)
        starts = list(itertools.accumulate((x.type.size for x in operands), initial=0))
        labels = [np.arange(start, start + x.type.size).reshape(x.shape) for x, start in zip(operands, starts)]
        if isinstance(op, ops.Gather) and operands[1].is_constant and operands[0].type.size:
            labels[1] = operands[1].data
        elif not isinstance(op, MOVES):
            return None
        label = int(np.ravel(op.reference(*labels))[self.place])
        index = next(index for index, stop in enumerate(starts[1:]) if label < stop)
        return Element(operands[index], label - starts[index])


def is_small(x: Value) -> bool:
    return not x.type.is_symbolic and x.type.size <= MOST_ELEMENTS
