"""How an instruction set and a core are described. Generators and the cost model read these, and never test a name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from tnncc.codegen.emit.spellings import VectorType
from tnncc.errors import UnsupportedError
from tnncc.ir.types import BYTES, QUANTIZED, DType
from tnncc.microkernels.base import Microkernel
from tnncc.microkernels.depthwise import DepthwiseMicrokernel
from tnncc.microkernels.vector import VectorMicrokernel

Machine = Literal["x86_64", "aarch64", "armv7l", "wasm32"]
Named = TypeVar("Named", Microkernel, DepthwiseMicrokernel)


@dataclass(frozen=True, eq=False)
class ISA:
    """What is legal."""

    name: str
    machines: tuple[Machine, ...]
    features: tuple[str, ...]  # as /proc/cpuinfo names them
    flags: tuple[str, ...]
    headers: tuple[str, ...]  # without `.pxi`: names in codegen/include/isa, or whole paths
    registers: int
    vectors: Mapping[DType, VectorType]
    microkernels: tuple[Microkernel, ...]
    depthwise_microkernels: tuple[DepthwiseMicrokernel, ...]
    base: "ISA | None" = None  # the one that is as fast, unless a model has the precision that this adds
    fallback: "ISA | None" = None  # to build beside it, if the system may refuse this one on a CPU that has it
    pays_with: tuple[str, ...] = ()  # the features of the only CPUs on which it is faster than `base`
    release: str = ""  # a statement that ends each forward pass
    # For weights that are downloaded. All panels are one vector wide, so that any tile of any variant can read the same
    # ones, and Winograd's transform waits until the model loads.
    compact_weights: bool = False

    @property
    def lanes(self) -> int:
        return self.vectors["f32"].lanes

    @property
    def byte_type(self) -> DType:
        """The signedness in which its microkernels take bytes."""
        return next(each.inputs for each in self.microkernels if each.inputs in BYTES)

    def held_as(self, dtype: DType) -> DType:
        """The type in which such numbers are added."""
        return dtype if dtype in self.vectors else "f32"

    def converts(self, dtype: DType) -> bool:
        """Whether it can load and store vectors of float32 as this narrower float."""
        return f"load_{dtype}" in self.vectors["f32"].spellings

    def multiplies(self, inputs: DType) -> bool:
        return any(each.inputs == inputs for each in self.microkernels)

    def microkernels_for(self, inputs: DType) -> list[Microkernel]:
        if found := [each for each in self.microkernels if each.inputs == inputs]:
            return found
        raise UnsupportedError(f"it takes {inputs}, which {self.name} cannot multiply: was it lowered for another?")

    def vector_microkernels_for(self, inputs: DType) -> list[VectorMicrokernel]:
        return [each for each in self.microkernels_for(inputs) if isinstance(each, VectorMicrokernel)]

    def microkernel(self, name: str) -> Microkernel:
        return self._named(self.microkernels, name)

    def depthwise_microkernel(self, name: str) -> DepthwiseMicrokernel:
        return self._named(self.depthwise_microkernels, name)

    def _named(self, microkernels: tuple[Named, ...], name: str) -> Named:
        for each in microkernels:
            if each.name == name:
                return each
        raise UnsupportedError(f"it was lowered for another instruction set than {self.name}: start from the model")


@dataclass(frozen=True, eq=False)
class Core:
    """How fast it is. `benchmarks/fit_core.py` measures these on the CPU that it runs on."""

    name: str
    isa: ISA
    per_cycle: Mapping[str, float]  # for each microkernel, how many of its multiplies finish in a cycle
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
