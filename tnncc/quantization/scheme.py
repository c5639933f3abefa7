"""The choices that a quantization is made with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from tnncc.errors import Error
from tnncc.ir.ops.quantized import Rounding

# TNN's numbers for its methods.
BLOB_METHODS = {0: "min_max", 2: "kl", 3: "asy_min_max", 4: "aciq_gaus", 5: "aciq_laplace"}
WEIGHT_METHODS = {0: "min_max", 1: "admm", 3: "asy_min_max"}
MERGE_TYPES = {0: "channel", 1: "mixed", 2: "tensor"}

_ALIASES = {"minmax": "min_max", "kl_divergence": "kl", "asymmetric": "asy_min_max", "aciq_gauss": "aciq_gaus"}

MethodName = int | str | None


@dataclass(frozen=True)
class Destination:
    """What the kernels, or the files, that will get a quantized graph can hold and run correctly."""

    dtype: Literal["i8", "u8"]  # signed values are quantized symmetrically, and unsigned ones have a zero point
    rounding: Rounding
    reciprocal: bool  # values are multiplied by the inverse of their scale, and not divided
    dense_by_channel: bool  # a dense layer's input and result may have a scale for each channel
    float_results: bool  # an int8 layer may give floats. Otherwise each rounds its result, even if that is an output
    exact_functions: bool  # it can evaluate activations to the same bits everywhere
    has_shorts: bool  # a value may have 16 bits
    has_bfloat: bool  # a product of two floats may be marked to round them to bfloat16


OUR_KERNELS = Destination(
    "u8",
    "even",
    reciprocal=True,
    dense_by_channel=True,
    float_results=True,
    exact_functions=True,
    has_shorts=True,
    has_bfloat=True,
)
TNN_FILES = Destination(
    "i8",
    "away",
    reciprocal=False,
    dense_by_channel=False,
    float_results=False,
    exact_functions=False,
    has_shorts=False,
    has_bfloat=False,
)


@dataclass(frozen=True)
class Scheme:
    """By default, our own method with whatever our kernels can run."""

    destination: Destination = OUR_KERNELS
    blobs: str | None = None  # one of TNN's methods, which `weights` and `merge` then complete
    weights: str = "min_max"
    merge: str = "channel"
    exclude: frozenset[str] = frozenset()  # source layers that stay in float
    wide: frozenset[str] = frozenset()  # values that get 16 bits
    may_promote: bool = True  # the noisiest layers may be added to those two

    @classmethod
    def choose(
        cls,
        destination: Destination,
        blobs: MethodName = None,
        weights: MethodName = None,
        merge: MethodName = None,
        exclude: Iterable[str] = (),
        all_int8: bool = False,
    ) -> "Scheme":
        """Naming any of TNN's three options selects TNN's algorithm, with its defaults for the others."""
        excluded = frozenset([exclude] if isinstance(exclude, str) else exclude)
        if blobs is None and weights is None and merge is None:
            return cls(destination, exclude=excluded, may_promote=not all_int8)
        return cls(
            TNN_FILES,
            _named("blob method", BLOB_METHODS, blobs),
            _named("weight method", WEIGHT_METHODS, weights),
            _named("merge type", MERGE_TYPES, merge),
            excluded,
            may_promote=False,
        )

    @property
    def is_tnn_method(self) -> bool:
        return self.blobs is not None

    @property
    def is_asymmetric(self) -> bool:
        return "asy_min_max" in (self.blobs, self.weights)


def _named(what: str, names: Mapping[int, str], choice: MethodName) -> str:
    spelled = str(choice or 0).strip().lower().replace("-", "_")
    for number, name in names.items():
        if _ALIASES.get(spelled, spelled) in (str(number), name):
            return name
    options = ", ".join(f"{number} or {name}" for number, name in names.items())
    raise Error(f"there is no {what} '{choice}': choose from {options}")
