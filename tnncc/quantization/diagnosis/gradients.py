"""Carries a change in the outputs back through a float graph, to learn how much each element of each value matters.

It is only for estimates, so it needs no rule for every op: what it cannot follow counts as an output.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tnncc.ir import ops
from tnncc.ir.control import Shared
from tnncc.ir.graph import Graph, Value
from tnncc.ir.op import Movement, Op
from tnncc.ir.ops.conv import as_image
from tnncc.ir.ops.window import Window, pad_widths
from tnncc.ir.types import Array, along

_NUDGE = 1e-3  # of an operand's typical size, for a slope by differences


def gradients(
    graph: Graph,
    outputs: Sequence[Value],
    values: Mapping[Value, Array],
    op_of: Callable[[Value], Op],
    probe: Callable[[Value], Array],
) -> Iterator[tuple[Value, Array]]:
    """From the last value to the first, the gradient of the sum of the `outputs`, each weighted by its `probe`."""
    found = {y: probe(y) for y in outputs if _varies(y)}
    needed = graph.upstream(outputs)
    for node in reversed(list(graph)):
        if not (_varies(node) and node in needed and node in values):  # a branch may not have been taken
            continue
        gradient = found.pop(node) if node in found else probe(node)
        yield node, gradient
        if not gradient.size or isinstance(node.op, Shared):  # each body's results are probed as outputs are
            continue
        operands = [values[x] for x in node.operands]
        for index, x in enumerate(node.operands):
            with np.errstate(all="ignore"):
                part = pull_back(op_of(node), gradient, values[node], operands, index) if _varies(x) else None
            if part is not None:
                part = _summed_to(np.asarray(part, np.float32), values[x].shape)
                part = part if np.isfinite(part.sum()) else np.nan_to_num(part, posinf=0, neginf=0)
                found[x] = found[x] + part if x in found else part


def _varies(node: Value) -> bool:
    return node.type.dtype == "f32" and not node.is_constant


def _summed_to(gradient: Array, shape: Sequence[int]) -> Array:
    """Undoes a broadcast."""
    padded = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, extent in enumerate(padded) if extent != gradient.shape[axis])
    return gradient.sum(axes).reshape(shape) if axes else gradient.reshape(shape)


@functools.singledispatch
def pull_back(op: Op, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array | None:
    """The gradient of one operand, given that of the result `y`. It may still be broadcast."""
    return None


@pull_back.register
def _(op: ops.Elementwise, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    x = operands[index]
    nudged = x + np.float32(_NUDGE) * (np.abs(x) + np.abs(x).mean())
    slope = (op.reference(*operands[:index], nudged, *operands[index + 1 :]) - y) / (nudged - x)
    return gradient * slope


@pull_back.register
def _(op: ops.Add, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    return gradient


@pull_back.register
def _(op: ops.Relu | ops.Clip, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    return gradient * (y == operands[0])


@pull_back.register
def _(op: ops.BatchNorm, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array | None:
    return None if index else gradient * along(operands[1], 1, y.ndim)


@pull_back.register
def _(op: Movement, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    """The op moves the elements' numbers in place of their values."""
    x = operands[index]
    if isinstance(op, ops.Reshape):
        return gradient.reshape(x.shape)
    blanks = [np.zeros(each.shape) if each.dtype == np.float32 else each for each in operands]
    numbers = np.arange(1.0, x.size + 1).reshape(x.shape)
    moved = op.reference(*blanks[:index], numbers, *blanks[index + 1 :]) - op.reference(*blanks)
    return np.bincount(moved.astype(np.intp).ravel(), gradient.ravel(), x.size + 1)[1:].reshape(x.shape)


def _scattered(window: Window, shape: Sequence[int], share: Callable[[int, int], Array]) -> Array:
    """An image to which each cell of the window has added its `share`."""
    padded = np.pad(np.zeros(shape, np.float32), pad_widths(window.pads))
    for i, j, cells in window.taps(padded):
        cells += share(i, j).reshape(cells.shape)
    top, left = window.pads[:2]
    return padded[..., top : top + shape[2], left : left + shape[3]]


@pull_back.register
def _(op: ops.Conv, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array | None:
    x, weights = operands[:2]
    if index or op.epilogue:
        return None
    filters = weights.reshape(op.groups, -1, *as_image(weights.shape)[1:]).swapaxes(1, 2)
    rows = gradient.reshape(len(y), op.groups, filters.shape[2], -1)
    multiply = np.multiply if filters.shape[2] == 1 else np.matmul
    window, shape = op.window(weights.shape), as_image(x.shape)
    return _scattered(window, shape, lambda i, j: multiply(filters[..., i, j].copy(), rows)).reshape(x.shape)


@pull_back.register
def _(op: ops.ConvTranspose, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array | None:
    x, weights, _ = operands
    if index:
        return None
    full = np.pad(gradient, pad_widths([max(pad, 0) for pad in op.pads]))[..., max(-op.pads[0], 0) :, :]
    conv = ops.Conv(op.stride, dilation=op.dilation, groups=op.groups)
    found = conv.reference(full[..., max(-op.pads[1], 0) :], weights, np.zeros(len(weights), np.float32))
    return found[..., : x.shape[2], : x.shape[3]]


@pull_back.register
def _(op: ops.MatMul, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    left, right = operands
    return left.swapaxes(-1, -2) @ gradient if index else gradient @ right.swapaxes(-1, -2)


@pull_back.register
def _(op: ops.AveragePool, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    shape = operands[0].shape
    share = gradient / np.maximum(np.outer(*(op.cells(shape[2:], axis, op.count_pads) for axis in range(2))), 1)
    if tuple(op.kernel) == shape[2:] and not any(op.window.pads):
        return np.broadcast_to(share, shape)
    return _scattered(op.window, shape, lambda i, j: share)


@pull_back.register
def _(op: ops.MaxPool, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    padded = np.pad(operands[0], pad_widths(op.window.pads), constant_values=-np.inf)
    wins = {(i, j): cells == y for i, j, cells in op.window.taps(padded)}
    share = gradient / np.maximum(sum(wins.values()), 1).astype(np.float32)
    return _scattered(op.window, operands[0].shape, lambda i, j: share * wins[i, j])


@pull_back.register
def _(op: ops.Resize, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    shape = operands[0].shape
    for axis, (indices, weights) in op.tables(shape).items():
        matrix = np.zeros((len(indices), shape[axis]), np.float32)
        np.add.at(matrix, (np.arange(len(indices))[:, None], indices), weights)
        gradient = np.moveaxis(np.tensordot(gradient, matrix, (axis, 0)), -1, axis)
    return gradient


@pull_back.register
def _(op: ops.Reduce | ops.Statistic, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array | None:
    x = operands[0]
    slopes = {
        **dict.fromkeys(("max", "min"), lambda: x == y),
        "sum": lambda: np.ones_like(x),
        "mean": lambda: np.full_like(x, y.size / x.size),
        "l2": lambda: x / y,
        "sum_square": lambda: 2 * x,
    }
    return gradient * slopes[op.kind]() if op.kind in slopes else None


@pull_back.register
def _(op: ops.Standardize, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    mean = functools.partial(np.mean, axis=op.axes, keepdims=True)
    spread = np.sqrt(operands[0].var(op.axes, keepdims=True) + op.epsilon)
    return (gradient - mean(gradient) - y * mean(gradient * y)) / spread


@pull_back.register
def _(op: ops.Softmax, gradient: Array, y: Array, operands: Sequence[Array], index: int) -> Array:
    if op.log:
        return gradient - np.exp(y) * gradient.sum(op.axis, keepdims=True)
    return y * (gradient - (gradient * y).sum(op.axis, keepdims=True))
