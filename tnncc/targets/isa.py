"""How an instruction set and a core are described. Generators and the cost model read these, and never test a name.

A spelling is a Cython expression with `{0}`, `{1}`... for its operands, or `{*}` for all. What it calls is declared
in the `.pxi` files that the instruction set lists. docs/kernels.md says what each spelling means.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.ir.index import ceil_div, round_up
from tnncc.ir.types import BYTES, DTYPES, QUANTIZED, Array, DType

Machine = Literal["x86_64", "aarch64", "armv7l"]

_PRODUCTS_IN_FLIGHT = 6


@dataclass(frozen=True, eq=False)
class VectorType:
    """Registers that hold one number type, and all that can be done with them."""

    ctype: str
    lanes: int
    spellings: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class MultiplyStep:
    """One step of a matrix product: a register of `m` by `n` sums gains `k` products in each."""

    name: str
    m: int
    n: int
    k: int
    inputs: DType
    weights: DType
    sums: DType
    input_ctype: str
    weight_ctype: str
    load_inputs: str  # `k` in a row, from each of `m` pointers
    load_weights: str  # `k` for each of `n` filters
    accumulate: str  # of sums, inputs, weights and a lane; with `halves`, products take the place of inputs
    spare_registers: int = 0  # that it needs besides its operands
    narrow_sum: int = 0  # this many products are added in 16 bits, so not all weights can take the step
    by_lane: int = 1  # a register can hold the inputs of this many steps,
    load_lanes: str = ""  # which this loads
    halves: tuple[str, ...] = ()  # of products, inputs and weights: an instruction for each half of the `k`
    product_ctype: str = ""
    regroup: tuple[str, ...] = ()  # of two registers: turns `m` by `n` blocks of sums into rows, and back
    stack: str = ""  # of inputs so far, a pointer and a place among the `k`: puts one of `n` channels in each lane
    load_last: str = ""  # the inputs that end a run in mid-step, and zeros: a weight of 0 would not cancel a NaN
    join: str = ""  # of `k` vectors of floats: makes them one register of weights

    @property
    def lanes(self) -> int:
        return self.m * self.n

    @property
    def holds_inputs(self) -> bool:
        """Whether all the rows' inputs stay in registers while the weights pass, and not the reverse."""
        return self.by_lane > 1 or self.m > 1

    def rows_together(self, vectors: int) -> int:
        """With `halves`, enough rows that each product is ready by the time that it is needed."""
        return ceil_div(_PRODUCTS_IN_FLIGHT, vectors)

    def registers(self, rows: int, vectors: int) -> int:
        """That a tile needs."""
        if self.holds_inputs:
            operands = ceil_div(rows, self.m) + (vectors if self.m == 1 else 2)
        elif self.halves:
            operands = vectors + min(rows, self.rows_together(vectors)) * (len(self.halves) + vectors)
        else:
            operands = vectors + 1
        return round_up(rows, self.m) * vectors + operands + self.spare_registers

    def cannot_saturate(self, runs: Array) -> bool:
        """Whether it is exact for any inputs. Each row of `runs` has weights that meet consecutive inputs."""
        if not self.narrow_sum:
            return True
        steps = np.pad(runs, [(0, 0), (0, -runs.shape[1] % self.k)]).reshape(-1, self.k)
        # The products that share 16 bits are neighbours, or else lie at the same place in each half.
        parts = (
            np.split(steps, 2, 1) if self.halves else [steps[:, i :: self.narrow_sum] for i in range(self.narrow_sum)]
        )
        return fits_16_bits(parts, self.inputs)


def fits_16_bits(weights: Sequence[Array], inputs: DType) -> bool:
    """Whether these arrays' products with any inputs can be added up, element by element."""
    above, below = (sum(pick(part.astype(np.int32), 0) for part in weights) for pick in (np.maximum, np.minimum))
    x, limit = np.iinfo(DTYPES[inputs]), np.iinfo(np.int16)
    most, least = np.max(above * x.max + below * x.min), np.min(above * x.min + below * x.max)
    return bool(limit.min <= least and most <= limit.max)


@dataclass(frozen=True, eq=False)
class ChannelStep:
    """One step of a depthwise convolution in integers: each of `lanes` channels gains a few products of bytes."""

    name: str
    lanes: int
    ctype: str
    load: str
    product_ctype: str
    products: tuple[str, ...]  # of the products so far, inputs and weights: one for each cell of the kernel
    accumulate: tuple[str, ...]  # of sums and products: one for each register of sums


@dataclass(frozen=True, eq=False)
class ISA:
    """What is legal."""

    name: str
    machines: tuple[Machine, ...]
    features: tuple[str, ...]  # as /proc/cpuinfo names them
    flags: tuple[str, ...]
    headers: tuple[str, ...]  # without `.pxi`: names in codegen/include, or whole paths
    registers: int
    vectors: Mapping[DType, VectorType]
    steps: tuple[MultiplyStep, ...]
    channel_step: ChannelStep | None = None  # without one, depthwise layers multiply bytes as floats
    base: "ISA | None" = None  # the one that is as fast, unless a build asks for the precision that this adds

    @property
    def lanes(self) -> int:
        return self.vectors["f32"].lanes

    @property
    def byte_type(self) -> DType:
        """The signedness in which its integer steps take their inputs."""
        return next(step.inputs for step in self.steps if step.inputs in BYTES)

    def held_as(self, dtype: DType) -> DType:
        """The type in which such numbers are added."""
        return dtype if dtype in self.vectors else "f32"

    def multiplies(self, inputs: DType) -> bool:
        return any(step.inputs == inputs for step in self.steps)

    def steps_for(self, inputs: DType) -> list[MultiplyStep]:
        if steps := [step for step in self.steps if step.inputs == inputs]:
            return steps
        raise UnsupportedError(f"it takes {inputs}, which {self.name} cannot multiply: was it lowered for another?")

    def step(self, name: str) -> MultiplyStep:
        for step in self.steps:
            if step.name == name:
                return step
        raise UnsupportedError(f"it was lowered for another instruction set than {self.name}: start from the model")


@dataclass(frozen=True, eq=False)
class Core:
    """How fast it is. `benchmarks/fit_core.py` measures these on the CPU that it runs on."""

    name: str
    isa: ISA
    per_cycle: Mapping[str, float]  # for each step, how many finish in a cycle
    loads_per_cycle: float
    cache_bytes: int  # the private cache that a kernel's working set should fit in
    memory_bytes_per_cycle: float
    in_order: bool = False  # it cannot look ahead, so code must load well before it uses, and interleave its chains


def helpers(*names: str) -> dict[str, str]:
    """Spellings that are functions of the same name in a `.pxi`."""
    return {name: f"{name}({{*}})" for name in names}


# What `vector.pxi` and `ieee.pxi` declare. An instruction set may have a better spelling of its own.
FLOAT_HELPERS = {
    **helpers("load_f32", "store_f32", "if_less", "if_equal", "shuffle", "lane", "with_sign"),
    **{"max": "larger({*})", "min": "smaller({*})", "ldexp": "times_power_of_two({*})", "exponent": "exponent_of({*})"},
    "scaled": "times_normal_power({*})",
}
INT_HELPERS = helpers(*(f"{way}_{to}" for way in ("load", "store") for to in ("i32", *QUANTIZED)), "max_bytes")
WIDE_STORES = helpers("store_u8_x2", "store_i8_x2", "store_u8_x4", "store_i8_x4", "store_i16_x2")
