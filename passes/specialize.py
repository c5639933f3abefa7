"""Rewrites ops that have a kernel into ones whose kernel is faster for these shapes."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Node, Value
from tnncc.ir.index import ceil_div, is_symbolic, most, surely
from tnncc.ir.rewrite import Pattern, Rewriter, apply_patterns, pattern
from tnncc.ir.sizes import typical
from tnncc.passes.canonicalize import scalar, small_power
from tnncc.passes.decompose import FEW_CHANNELS
from tnncc.passes.manager import Context, graph_pass
from tnncc.schedules.problem import Problem
from tnncc.schedules.search import least_cycles
from tnncc.targets.isa import Core

_LONG_REDUCTION = 256
_SPARSE = 0.6  # the share of taps that meet the image, below which bands repay their own copies of the weights,
_BAND_PIXELS = 48  # if each has this many pixels to use them on
_CYCLES_TO_MOVE = 4  # an element, through a padding and a transposition


@pattern(ops.Conv)
def channel_multiplier(node: Node[ops.Conv], rw: Rewriter) -> None:
    """A few filters for each channel would leave most lanes idle. Repeating the channels makes it depthwise."""
    op, (x, *others) = node.op, node.operands
    filters = node.shape[1]
    if 1 < op.groups == x.shape[1] < filters <= 8 * op.groups:
        source = np.repeat(np.arange(op.groups), filters // op.groups)
        zeros = op.input_zero if len(op.input_zero) == 1 else np.take(op.input_zero, source)
        rw.replace(node, rw(op.replace(groups=filters, input_zero=zeros), rw(ops.Gather(1), x, source), *others))


def _bands(node: Node[ops.Conv], axis: int) -> list[tuple[range, range]]:
    """Along an axis of the image, each run of results whose windows have the same taps inside it, with those taps."""
    op, (x, weights, *_) = node.op, node.operands
    starts = np.arange(node.shape[2 + axis]) * op.stride[axis] - op.pads[axis]
    firsts, stops = (
        np.clip(-((starts - edge) // op.dilation[axis]), 0, weights.shape[2 + axis]) for edge in (0, x.shape[2 + axis])
    )
    cuts = [0, *(np.flatnonzero(np.diff(firsts) | np.diff(stops)) + 1).tolist(), len(starts)]
    return [(range(start, stop), range(firsts[start], stops[start])) for start, stop in itertools.pairwise(cuts)]


@pattern(ops.Conv)
def skip_padded_taps(node: Node[ops.Conv], rw: Rewriter) -> None:
    """A filter that is wide for its image meets mostly padding. Each band of the result gets only the taps it needs."""
    op, (x, weights, bias, *_) = node.op, node.operands
    if x.type.rank != 4 or not any(op.pads) or op.epilogue:
        return
    for axis in range(2):
        if is_symbolic(x.shape[2 + axis], *op.pads):
            continue
        bands, kernel = _bands(node, axis), weights.shape[2 + axis]
        share = sum(len(results) * len(taps) for results, taps in bands) / (node.shape[2 + axis] * kernel)
        pixels = min(len(results) for results, _ in bands) * typical(node.shape[0] * node.shape[3 - axis])
        splits_well = len(bands) <= 3 and share <= _SPARSE and pixels >= _BAND_PIXELS and weights.shape[1] > 1
        if not all(taps for _, taps in bands) or not (splits_well or (len(bands) == 1 and share < 1)):
            continue
        pads, parts = [0 if side % 2 == axis else pad for side, pad in enumerate(op.pads)], []
        for results, taps in bands:
            first, last = (results[i] * op.stride[axis] + taps[i] * op.dilation[axis] - op.pads[axis] for i in (0, -1))
            inside = ops.take(rw, x, {2 + axis: range(first, last + 1)})
            parts.append(rw(op.replace(pads=pads), inside, ops.take(rw, weights, {2 + axis: taps}), bias))
        return rw.replace(node, ops.concat(rw, parts, 2 + axis))


def _undilating(core: Core) -> Pattern:
    @pattern(ops.Conv)
    def undilate(node: Node[ops.Conv], rw: Rewriter) -> None:
        """The pixels that a dilated filter joins form small images. As a batch, those can take Winograd's algorithm."""
        op, (x, weights, *_) = node.op, node.operands
        is_plain = op == ops.Conv(pads=op.dilation * 2, dilation=op.dilation) and weights.shape[2:] == (3, 3)
        if not is_plain or max(op.dilation) == 1 or x.type.dtype != "f32" or is_symbolic(*x.shape[2:]):
            return
        dilated = Problem.of(op, node.operand_types, node.type)
        batch, filters, *size = dilated.result
        result = (batch * math.prod(op.dilation), filters, *map(ceil_div, size, op.dilation))
        moving = typical(x.type.size + node.type.size) * _CYCLES_TO_MOVE
        if least_cycles(core, replace(dilated, result=result, dilation=(1, 1))) + moving > least_cycles(core, dilated):
            return rw.decline("it would save too few multiplies to repay moving the pixels")
        _as_small_images(node, rw)

    return undilate


def _as_small_images(node: Node[ops.Conv], rw: Rewriter) -> None:
    op, (x, weights, bias, *_) = node.op, node.operands
    (batch, channels, *size), (down, across) = x.shape, op.dilation
    rows, columns = map(ceil_div, size, op.dilation)
    x = ops.Pad((0,) * 4, (0, 0, rows * down - size[0], columns * across - size[1])).expand(rw, x)
    apart = ops.Transpose((0, 3, 5, 1, 2, 4))
    x = rw(apart, ops.reshape(rw, x, (batch, channels, rows, down, columns, across)))
    y = rw(ops.Conv(pads=(1,) * 4), ops.reshape(rw, x, (batch * down * across, channels, rows, columns)), weights, bias)
    y = rw(apart.inverse, ops.reshape(rw, y, (batch, down, across, node.shape[1], rows, columns)))
    y = ops.reshape(rw, y, (*node.shape[:2], rows * down, columns * across))
    rw.replace(node, ops.take(rw, y, {2: range(size[0]), 3: range(size[1])}))


@pattern(ops.Gather)
def gather_from_concat(node: Node[ops.Gather], rw: Rewriter) -> None:
    """Exporters stack the indices for each axis, and then `GatherND` or `ScatterND` takes them apart again."""
    x, index = node.operands
    if isinstance(x.op, ops.Transpose) and isinstance(x.operands[0].op, ops.Concat) and x.type.rank == 2:
        x, axis = x.operands[0], x.op.order[node.op.axis]
    else:
        axis = node.op.axis
    is_stack = x.op == ops.Concat(axis) and all(part.shape[axis] == 1 for part in x.operands)
    takes_one = index.is_constant and not index.shape and 0 <= index.data.item() < len(x.operands)
    if is_stack and takes_one and x.type.dtype == "i64":
        rw.replace(node, ops.reshape(rw, x.operands[index.data.item()], node.shape))


@pattern(ops.Gather)
def constant_gather(node: Node[ops.Gather], rw: Rewriter) -> None:
    """Evenly spaced indices are a slice, which is free. Others become a table."""
    (x, indices), axis = node.operands, node.op.axis
    if not indices.is_constant:
        return
    if is_symbolic(extent := x.shape[axis]):
        if indices.type.size == 1 and surely(-extent <= (index := indices.data.item())) and surely(index < extent):
            y = ops.take(rw, x, {axis: ops.Steps(index + extent if index < 0 else index, 1)})
            rw.replace(node, ops.reshape(rw, y, node.shape))
        return
    picks = ops.Gather().reference(np.arange(x.shape[axis]), indices.data.ravel())
    steps = set(np.diff(picks).tolist()) or {1}
    if len(steps) == 1 and (step := steps.pop()):
        y = ops.take(rw, x, {axis: range(picks[0], picks[-1] + step, step)})
    else:
        y = rw(ops.Resample((axis,)), x, picks.astype(np.int32)[:, None])
    rw.replace(node, ops.reshape(rw, y, node.shape))


def _is_narrow(node: Value) -> bool:
    """Whether the channels of an image cannot fill vectors: they are few, or an output has them in planes."""
    return node.type.rank == 4 and (typical(node.shape[1]) < FEW_CHANNELS or node.is_output)


@pattern(ops.Resample)
def resample_rows_last(node: Node[ops.Resample], rw: Rewriter) -> None:
    """Then only the pass along the columns, which sees the fewer rows, works a pixel at a time."""
    x, *tables = node.operands
    if node.op.axes == (2, 3) and _is_narrow(node) and typical(node.shape[2] - x.shape[2]) > 0:
        wide = rw(ops.Resample((3,)), x, *tables[1::2])
        wide = rw(ops.Copy((0, 1, 2, 3)), wide) if node.is_output and node.shape[1] != 1 else wide
        rw.replace(node, rw(ops.Resample((2,)), wide, *tables[::2]))


@pattern(ops.Resample)
def join_gathers(node: Node[ops.Resample], rw: Rewriter) -> None:
    """A reflecting pad, say, moves its pixels once and not once for each axis."""
    inner, *tables = node.operands
    if (inner.op, node.op) == (ops.Resample((2,)), ops.Resample((3,))) and len(tables) == len(inner.operands) - 1 == 1:
        if not inner.only_user or _is_narrow(node):
            return rw.decline("the rows are needed as they are, or are quicker to move whole")
        rw.replace(node, rw(ops.Resample((2, 3)), *inner.operands, *tables))


@pattern(ops.Reduce)
def split_long_reduction(node: Node[ops.Reduce], rw: Rewriter) -> None:
    """Row by row first, float32 sums stay accurate and threads have rows to share."""
    x = node.operands[0]
    axes = [axis for axis in node.op.axes if x.shape[axis] != 1]
    if (
        len(axes) < 2
        or most(math.prod(x.shape[axis] for axis in axes)) <= _LONG_REDUCTION
        or node.op.term
        or node.op.finish
    ):
        return
    if math.prod(x.shape[axes[-2] + 1 : axes[-1]]) != 1:
        return rw.decline("it is row by row already")
    rows = axes[:-2] + axes[-1:] if node.type.size == 1 else axes[-1:]
    rest = [axis for axis in axes if axis not in rows]
    rw.replace(node, rw(node.op.replace(axes=rest), rw(node.op.replace(axes=rows), x)))


def _factors(node: Value, reach: int = 2) -> list[Value]:
    is_product = reach and isinstance(node.op, ops.Mul)
    return [each for x in node.operands for each in _factors(x, reach - 1)] if is_product else [node]


def _is_gelu_gate(gate: Value, x: Value) -> bool:
    """Whether it is erf(x / sqrt(2)) + 1."""
    if not (isinstance(gate.op, ops.Add) and scalar(gate) == 1 and isinstance(gate.operands[0].op, ops.Erf)):
        return False
    (inner,) = gate.operands[0].operands
    root = {ops.Div(): math.sqrt(2), ops.Mul(): math.sqrt(0.5)}.get(inner.op)
    return bool(root and inner.operands[0] is x and math.isclose(scalar(inner) or 0, root, rel_tol=2e-7))


@pattern(ops.Mul)
def spelled_out_gelu(node: Value, rw: Rewriter) -> None:
    """x * (erf(x / sqrt(2)) + 1) * 0.5, in any order, takes twice the instructions of gelu(x)."""
    if len(factors := _factors(node)) != 3:
        return
    for x, gate, half in itertools.permutations(factors):
        if x.shape == node.shape and half.is_constant and (half.data == 0.5).all() and _is_gelu_gate(gate, x):
            rw.absorb(gate.operands[0], gate)
            return rw.replace(node, rw(ops.Gelu(), x))


@pattern(ops.Cast)
def cast_halves_in_vectors(node: Node[ops.Cast], rw: Rewriter) -> None:
    """`convert` works in vectors, and fuses. It rounds only what is stored, so it can narrow only an output."""
    types = (node.operands[0].type.dtype, node.op.to)
    if types == ("f16", "f32"):
        rw.replace(node, rw(ops.Convert("f32"), *node.operands))
    elif types == ("f32", "f16") and not node.users:
        rw.replace(node, rw(ops.Convert("f16"), *node.operands))


@graph_pass("specialize")
def specialize(graph: Graph, context: Context) -> None:
    """Rewrite ops into ones whose kernel is faster for these shapes."""
    isa = context.core.isa
    patterns = [
        channel_multiplier,
        skip_padded_taps,
        _undilating(context.core),
        gather_from_concat,
        constant_gather,
        resample_rows_last,
        join_gathers,
        split_long_reduction,
        small_power,
        spelled_out_gelu,
    ]
    if isa.converts("f16") and not isa.multiplies("f16"):  # or what lies between two casts could fuse into halves
        patterns.append(cast_halves_in_vectors)
    apply_patterns(graph, patterns, context.trace)
