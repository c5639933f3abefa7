"""What the user asks of a reader besides the file: input shapes, inputs to fix, and tensors to stop at."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy.typing as npt

from tnncc.errors import ShapeError
from tnncc.ir.types import Shape

Declared = Sequence[int | str] | None  # a string is a dynamic dimension's name; None, an unknown rank


@dataclass(frozen=True)
class Request:
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    fixed: Mapping[str, npt.ArrayLike] = field(default_factory=dict)  # inputs that become constants
    stop_at: tuple[str, ...] = ()  # the outputs, in place of the file's own


def resolve_shapes(declared: Mapping[str, Declared], given: Mapping[str, Sequence[int]]) -> dict[str, Shape]:
    """A dynamic batch is 1 unless it is given. Any other dynamic dimension must be given."""
    for name in given.keys() - declared.keys():
        raise ShapeError(f"there is no input '{name}' to give a shape to; the inputs are {list(declared)}")
    shapes, missing = {}, []
    for name, dims in declared.items():
        if name in given:
            shapes[name] = tuple(given[name])
            if (dims is not None and len(dims) != len(shapes[name])) or min(shapes[name], default=1) < 1:
                raise ShapeError(f"input '{name}' is declared as {dims}, so it cannot have shape {list(given[name])}")
            continue
        known = [1 if axis == 0 and isinstance(dim, str) else dim for axis, dim in enumerate(dims or ())]
        if dims is None or any(isinstance(dim, str) for dim in known):
            example = ",".join("224" if isinstance(dim, str) else str(dim) for dim in known or (1, 3, 224, 224))
            flag = f"--input-shape {shlex.quote(f'{name}:{example}')}"
            missing.append(f"input '{name}' has the dynamic shape {dims}: give it with a flag such as {flag}")
        else:
            shapes[name] = tuple(map(int, known))
    if missing:
        raise ShapeError("; ".join(missing))
    return shapes
