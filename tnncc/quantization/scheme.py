"""The choices that a quantization is made with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tnncc.errors import Error

# TNN's numbers for its methods.
BLOB_METHODS = {0: "min_max", 2: "kl", 3: "asy_min_max", 4: "aciq_gaus", 5: "aciq_laplace"}
WEIGHT_METHODS = {0: "min_max", 1: "admm", 3: "asy_min_max"}
MERGE_TYPES = {0: "channel", 1: "mixed", 2: "tensor"}

_ALIASES = {"minmax": "min_max", "kl_divergence": "kl", "asymmetric": "asy_min_max", "aciq_gauss": "aciq_gaus"}

Choice = int | str | None


@dataclass(frozen=True)
class Scheme:
    """By default, our own method with whatever our kernels can run."""

    for_tnn: bool = False  # use only what TNN's files can hold and its back ends run correctly
    blobs: str | None = None  # one of TNN's methods, which `weights` and `merge` then complete
    weights: str = "min_max"
    merge: str = "channel"
    exclude: frozenset[str] = frozenset()  # source layers that stay in float

    @classmethod
    def choose(
        cls,
        for_tnn: bool,
        blobs: Choice = None,
        weights: Choice = None,
        merge: Choice = None,
        exclude: Iterable[str] = (),
    ) -> "Scheme":
        """Naming any of TNN's three options selects TNN's algorithm, with its defaults for the others."""
        excluded = frozenset([exclude] if isinstance(exclude, str) else exclude)
        if blobs is None and weights is None and merge is None:
            return cls(for_tnn, exclude=excluded)
        return cls(
            True,
            _named("blob method", BLOB_METHODS, blobs),
            _named("weight method", WEIGHT_METHODS, weights),
            _named("merge type", MERGE_TYPES, merge),
            excluded,
        )

    @property
    def is_tnn_method(self) -> bool:
        return self.blobs is not None

    @property
    def is_asymmetric(self) -> bool:
        return "asy_min_max" in (self.blobs, self.weights)


def _named(what: str, names: Mapping[int, str], choice: Choice) -> str:
    spelled = str(choice or 0).strip().lower().replace("-", "_")
    for number, name in names.items():
        if _ALIASES.get(spelled, spelled) in (str(number), name):
            return name
    options = ", ".join(f"{number} or {name}" for number, name in names.items())
    raise Error(f"there is no {what} '{choice}': choose from {options}")
