"""Whether products of bytes can be added in 16 bits, whatever the inputs are."""

from collections.abc import Sequence

import numpy as np

from tnncc.ir.schedule import Gemm
from tnncc.ir.types import DTYPES, Array, DType


def weights_by_step(layout: Gemm, weights: Array) -> Array:
    """A row for each step of each filter, as `layout` packs them."""
    runs = layout.as_runs(weights)
    return np.pad(runs, [(0, 0), (0, -runs.shape[1] % layout.depth)]).reshape(-1, layout.depth)


def fits_16_bits(weights: Sequence[Array], inputs: DType) -> bool:
    """Whether these arrays' products with any inputs can be added up, element by element."""
    positive = sum(np.maximum(part.astype(np.int32), 0) for part in weights)
    negative = sum(np.minimum(part.astype(np.int32), 0) for part in weights)
    x, limit = np.iinfo(DTYPES[inputs]), np.iinfo(np.int16)
    most, least = np.max(positive * x.max + negative * x.min), np.min(positive * x.min + negative * x.max)
    return bool(limit.min <= least and most <= limit.max)
