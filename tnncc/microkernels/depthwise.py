"""Microkernels for depthwise convolution. Each lane is a channel, and a tile is a few pixels of one row."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tnncc.codegen.emit.spellings import spell
from tnncc.codegen.emit.tensors import Pointer
from tnncc.codegen.emit.vectors import Vectors
from tnncc.ir.ops.conv import Conv
from tnncc.ir.schedule import EXACT_IN_FLOAT32, Depthwise
from tnncc.ir.types import BYTES, QUANTIZED, WIDE_LIMIT, Array, DType, dtype_of
from tnncc.microkernels.base import Rates
from tnncc.microkernels.saturation import fits_16_bits


class DepthwiseLayer(NamedTuple):
    conv: Conv
    inputs: DType
    weights: Array
    bias: Array


class DepthwiseStep(NamedTuple):
    """The operands for a few rows of the filter."""

    sums: list[list[str]]  # each pixel's registers
    rows: Sequence[Pointer]  # of the input
    offsets: list[list[int]]  # for each pixel, and each weight of a row: where its input is in that row
    weights: Pointer
    channels: int

    def products(self) -> list[tuple[int, int, int]]:
        """Each one's offset, pixel and weight."""
        return [(offset, i, j) for i, pixel in enumerate(self.offsets) for j, offset in enumerate(pixel)]


@dataclass(frozen=True, eq=False, kw_only=True)
class DepthwiseMicrokernel(ABC):
    name: str
    lanes: int
    sums: DType
    depth: int = 1  # rows of the filter that one step multiplies

    @property
    def cost(self) -> float:
        """Multiplies for each product."""
        return 1 / (self.lanes * self.depth)

    @abstractmethod
    def schedule_for(self, layer: DepthwiseLayer) -> Depthwise | None:
        """None, if it cannot compute this layer, or not exactly. The schedule has no tile yet."""

    @abstractmethod
    def most_pixels(self, core: Rates, registers: int, width: int, inputs_per_pixel: int) -> int:
        """For a filter of this `width`, where each further pixel of a tile needs so many more inputs."""

    @abstractmethod
    def emit(self, core: Rates, v: Vectors, step: DepthwiseStep) -> None:
        """`v` has the registers of the sums."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatChannels(DepthwiseMicrokernel):
    """Multiplies floats. In float32 it also takes integers, while their sums are exact there."""

    def schedule_for(self, layer: DepthwiseLayer) -> Depthwise | None:
        if layer.inputs not in QUANTIZED:
            is_own = dtype_of(layer.bias.dtype) == self.sums
            return Depthwise(self.name, lanes=self.lanes, weights=self.sums) if is_own else None
        reach = 2 * 255 if layer.inputs in BYTES else WIDE_LIMIT  # a zero point's term may be as large as the sum
        largest_sum = reach * int(np.abs(layer.conv.centred(layer.weights)).reshape(layer.conv.groups, -1).sum(1).max())
        largest_bias = int(np.abs(layer.bias.astype(np.int64)).max())
        if self.sums != "f32" or largest_sum >= EXACT_IN_FLOAT32:
            return None
        return Depthwise(self.name, lanes=self.lanes, split_bias=largest_bias + largest_sum > EXACT_IN_FLOAT32)

    def most_pixels(self, core: Rates, registers: int, width: int, inputs_per_pixel: int) -> int:
        if core.in_order:  # all of a row's inputs are loaded first
            return (registers - 2 * width) // (1 + inputs_per_pixel)
        return registers - width - 3

    def emit(self, core: Rates, v: Vectors, step: DepthwiseStep) -> None:
        """Each input is loaded once: just before its use or, for an in-order core, well ahead."""
        weights = [v.let(f"w{j}", v.load(step.weights + j * v.lanes, v.lanes)) for j in range(len(step.offsets[0]))]
        inputs: dict[int, str] = {}

        def loaded(offset: int) -> str:
            if offset not in inputs:
                inputs[offset] = v.let(f"a{len(inputs)}", v.load_once(step.rows[0] + offset, step.channels))
            return inputs[offset]

        if core.in_order:
            products = sorted(step.products(), key=lambda product: product[2])
            for offset, _, _ in products:
                loaded(offset)
        else:
            products = sorted(step.products())
        for offset, i, j in products:
            (acc,) = step.sums[i]
            v.let(acc, v("fma", loaded(offset), weights[j], acc))


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedRows(DepthwiseMicrokernel):
    """Gives each lane a column of one channel's inputs, which a dot product takes in one step (vpdpbusd)."""

    inputs: DType
    weights: DType
    stack: str  # of the column so far, a pointer to a row, and that row's place in the column
    load_weights: str
    multiply_add: str

    def schedule_for(self, layer: DepthwiseLayer) -> Depthwise | None:
        if layer.inputs != self.inputs or any(layer.conv.weight_zero):
            return None
        return Depthwise(self.name, lanes=self.lanes, weights=self.weights, depth=self.depth)

    def most_pixels(self, core: Rates, registers: int, width: int, inputs_per_pixel: int) -> int:
        return registers - width - 4

    def emit(self, core: Rates, v: Vectors, step: DepthwiseStep) -> None:
        places = (step.weights + j * self.lanes * self.depth for j in range(len(step.offsets[0])))
        weights = [v.let(f"w{j}", spell(self.load_weights, place)) for j, place in enumerate(places)]
        for offset, uses in itertools.groupby(sorted(step.products()), lambda product: product[0]):
            column = v.constant(0)
            for k, row in enumerate(step.rows):
                column = v.let("stacked", spell(self.stack, column, row + offset, k))
            for _, i, j in uses:
                (acc,) = step.sums[i]
                v.let(acc, spell(self.multiply_add, acc, column, weights[j]))


@dataclass(frozen=True, eq=False, kw_only=True)
class WideningChannels(DepthwiseMicrokernel):
    """Adds a few neighbouring products of bytes in 16 bits, and then widens them (smull, smlal, saddw)."""

    ctype: str
    load: str
    product_ctype: str
    products: tuple[str, ...]  # of the products so far, inputs and weights: one for each of those neighbours
    widen_add: tuple[str, ...]  # of sums and products: one for each register of a pixel's sums

    def schedule_for(self, layer: DepthwiseLayer) -> Depthwise | None:
        if layer.inputs not in BYTES or any(layer.conv.weight_zero):
            return None
        together, weights = len(self.products), layer.weights
        rows = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % together)])
        if not fits_16_bits([rows[..., i::together] for i in range(together)], layer.inputs):
            return None
        return Depthwise(self.name, lanes=self.lanes, weights=dtype_of(weights.dtype))

    def most_pixels(self, core: Rates, registers: int, width: int, inputs_per_pixel: int) -> int:
        return (registers - 2 * width) // (len(self.widen_add) + 1 + inputs_per_pixel)

    def emit(self, core: Rates, v: Vectors, step: DepthwiseStep) -> None:
        code, width = v.code, len(step.offsets[0])
        weights = [code.let(self.ctype, f"w{j}", spell(self.load, step.weights + j * self.lanes)) for j in range(width)]
        offsets = sorted({offset for pixel in step.offsets for offset in pixel})
        inputs = {
            at: code.let(self.ctype, f"a{i}", spell(self.load, step.rows[0] + at)) for i, at in enumerate(offsets)
        }
        for first in range(0, width, len(self.products)):
            for j, product in zip(range(first, width), self.products):
                for i, pixel in enumerate(step.offsets):
                    code.let(self.product_ctype, f"p{i}", spell(product, f"p{i}", inputs[pixel[j]], weights[j]))
            for i, sums in enumerate(step.sums):
                for acc, widen_add in zip(sums, self.widen_add):
                    v.let(acc, spell(widen_add, acc, f"p{i}"))
