"""How an instruction set and a core are described. Generators and the cost model read these, and never test a name.

A spelling is a Cython expression with `{0}`, `{1}`... for its operands, or `{*}` for all. What it calls is declared
in the `.pxi` files that the instruction set lists. docs/kernels.md says what each spelling means.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.ir.types import BYTES, DTYPES, Array, DType

Machine = Literal["x86_64", "aarch64"]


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
    load_inputs: str  # `k` in a row, for all of the sums
    load_weights: str  # `k` for each of `n` filters
    accumulate: str  # of sums, inputs and weights
    spare_registers: int = 0  # that it needs besides its operands
    narrow_sum: int = 0  # this many neighbouring products are added in 16 bits, so not all weights can take the step

    def cannot_saturate(self, runs: Array) -> bool:
        """Whether it is exact for any inputs. Each row of `runs` has weights that meet consecutive inputs."""
        if not self.narrow_sum:
            return True
        padded = np.pad(runs, [(0, 0), (0, -runs.shape[1] % self.narrow_sum)]).astype(np.int32)
        parts = [padded[:, i :: self.narrow_sum] for i in range(self.narrow_sum)]
        above, below = (sum(pick(part, 0) for part in parts) for pick in (np.maximum, np.minimum))
        x, limit = np.iinfo(DTYPES[self.inputs]), np.iinfo(np.int16)
        most, least = np.max(above * x.max + below * x.min), np.min(above * x.min + below * x.max)
        return bool(limit.min <= least and most <= limit.max)


@dataclass(frozen=True, eq=False)
class ISA:
    """What is legal."""

    name: str
    machines: tuple[Machine, ...]
    features: tuple[str, ...]  # as /proc/cpuinfo names them
    flags: tuple[str, ...]
    headers: tuple[str, ...]
    registers: int
    vectors: Mapping[DType, VectorType]
    steps: tuple[MultiplyStep, ...]

    @property
    def lanes(self) -> int:
        return self.vectors["f32"].lanes

    @property
    def byte_type(self) -> DType:
        """The signedness in which its integer steps take their inputs."""
        return next(step.inputs for step in self.steps if step.inputs in BYTES)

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


def helpers(*names: str) -> dict[str, str]:
    """Spellings that are functions of the same name in a `.pxi`."""
    return {name: f"{name}({{*}})" for name in names}


# What `vector.pxi` and `ieee.pxi` declare. An instruction set may have a better spelling of its own.
FLOAT_HELPERS = {
    **helpers("load_f32", "store_f32", "if_less", "if_equal", "shuffle", "lane", "with_sign"),
    **{"max": "larger({*})", "min": "smaller({*})", "ldexp": "times_power_of_two({*})", "exponent": "exponent_of({*})"},
}
INT_HELPERS = helpers("load_i32", "store_i32", "load_u8", "load_i8", "store_u8", "store_i8", "max_bytes")
WIDE_STORES = helpers("store_u8_x2", "store_i8_x2", "store_u8_x4", "store_i8_x4")
