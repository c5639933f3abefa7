"""ONNX's Fourier transforms, as products with a matrix of sines and cosines. A complex number is a last axis of 2."""

import math

import numpy as np

from tnncc.formats.onnx.node import OnnxNode, defined_by_function, translates
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Value
from tnncc.ir.index import Index, is_symbolic, minimum
from tnncc.ir.ops.reals import Real
from tnncc.ir.sizes import require
from tnncc.ir.types import TensorType

defined_by_function("BlackmanWindow", "HammingWindow", "HannWindow")


def _waves(b: Builder, samples: Index, bins: Index, length: Index) -> tuple[Value, Value]:
    """The cosines and the sines of 2 * pi * sample * bin / length, each [samples, bins]."""
    if not is_symbolic(samples, bins, length):
        TensorType((samples, bins, 4))  # within the limits
        angles = np.outer(np.arange(samples), np.arange(bins)) % length * (2 * math.pi / length)
        cosines, sines = (b.constant(np.round(wave(angles), 12)) for wave in (np.cos, np.sin))  # zeros are exact
        return cosines, sines
    products = b(ops.Mul(), ops.positions(b, samples, 0, 2), ops.positions(b, bins, 1, 2))
    turns = Real(b, b(ops.Mod(), products, ops.size_tensor(b, length))).apply(ops.Cast("f32")) / Real.of_size(b, length)
    return (turns * (2 * math.pi)).apply(ops.Cos()).node, (turns * (2 * math.pi)).apply(ops.Sin()).node


def _basis(b: Builder, samples: Index, parts: int, bins: Index, length: Index, inverse: bool = False) -> Value:
    """[samples, parts, bins, 2]: what each part of each sample adds to each part of each bin."""
    require(parts in (1, 2), f"the last axis must hold a real or a complex number, not {parts!r} parts")
    require(length > 0, f"it cannot have a length of {length!r}")
    cosines, sines = _waves(b, samples, bins, length)
    sines = sines if inverse else b(ops.Neg(), sines)
    rows = [ops.stack(b, [cosines, sines], 2), ops.stack(b, [b(ops.Neg(), sines), cosines], 2)]
    return ops.stack(b, rows[:parts], 1)


@translates("DFT")
def _dft(n: OnnxNode) -> Value:
    b, x = n.b, n.ranked(0, 2)
    inverse, is_one_sided = n.attribute("inverse", 0), n.attribute("onesided", 0)
    rank = x.type.rank
    axis = ops.positive_axis(n.number("axis", 2, 1 if n.opset < 20 else -2), rank)
    require(axis < rank - 1, "the last axis holds the parts of a number, so it cannot be transformed")
    gives_reals = inverse and is_one_sided
    length = n.size("", 1, 2 * (x.shape[axis] - 1) if gives_reals else x.shape[axis])
    samples = minimum(x.shape[axis], length // 2 + 1 if gives_reals else length)  # those beyond are zeros
    bins = length // 2 + 1 if is_one_sided and not inverse else length
    basis = _basis(b, samples, x.shape[-1], bins, length, inverse)
    if gives_reals:  # each frequency stands for its mirror image too, unless it is that itself
        doubled = b(ops.Mul(), ops.positions(b, samples, 0, 4), np.int64(2))
        is_own = b(ops.Equal(), b(ops.Mod(), doubled, ops.size_tensor(b, length)), np.int64(0))
        basis = b(ops.Mul(), ops.take(b, basis, {3: range(1)}), b(ops.Where(), is_own, 1.0, 2.0))
    to_end = ops.Transpose((*(i for i in range(rank - 1) if i != axis), axis, rank - 1))
    x = b(to_end, ops.take(b, x, {axis: ops.Steps(0, samples)}))
    y = b(ops.MatMul(), ops.flatten(b, x, rank - 2), ops.flatten(b, basis, 2))
    y = b(ops.Div(), y, Real.of_size(b, length).node) if inverse else y
    return b(to_end.inverse, ops.reshape(b, y, (*x.shape[:-2], *basis.shape[2:])))


@translates("STFT", exceptions="a step or a frame length that is only known at run time")
def _stft(n: OnnxNode) -> Value:
    """A strided convolution, whose filters are the basis times the window."""
    b, x, window = n.b, n.ranked(0, 2, 3), n.optional(2)
    x = ops.unsqueeze(b, x, [2]) if x.type.rank == 2 else x
    step, length = n.number("", 1), n.number("", 3, window.type.size if window else x.shape[1])
    bins = length // 2 + 1 if n.attribute("onesided", 1) else length
    basis = _basis(b, length, x.shape[2], bins, length)
    if window:
        basis = b(ops.Mul(), basis, ops.reshape(b, window, (length, 1, 1, 1)))
    filters = ops.reshape(b, b(ops.Transpose((2, 3, 1, 0)), basis), (2 * bins, x.shape[2], 1, length))
    signal = ops.unsqueeze(b, b(ops.Transpose((0, 2, 1)), x), [2])
    y = b(ops.Conv(stride=(1, step)), signal, filters, np.zeros(2 * bins, np.float32))
    return ops.reshape(b, b(ops.Transpose((0, 2, 3, 1)), y), (y.shape[0], y.shape[3], bins, 2))
