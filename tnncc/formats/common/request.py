"""What the user asks of a reader besides the file: input shapes, inputs to fix, and tensors to stop at."""

import difflib
import math
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from tnncc import limits
from tnncc.errors import Error, ShapeError, located
from tnncc.formats.common.unsupported import flag
from tnncc.ir.extents import Extent, input_shape
from tnncc.ir.sizes import sizes_in
from tnncc.ir.types import Array, Shape

Declared = Sequence[int | str] | None  # a string is a dynamic dimension's name; None, an unknown rank


@dataclass(frozen=True)
class Request:
    """A reader asks for its `outputs`, drops what they do not need, and then asks for its `inputs`."""

    shapes: Mapping[str, Sequence[Extent]] = field(default_factory=dict)
    fixed: Mapping[str, npt.ArrayLike] = field(default_factory=dict)  # inputs that become constants
    stop_at: tuple[str, ...] = ()  # the outputs, in place of the file's own
    dynamic_batch: bool = True  # otherwise a dynamic first axis is 1, unless a shape is given
    least_size: int = 0  # of a dynamic axis for which no range is given

    def outputs(self, own: Sequence[str], tensors: Collection[str]) -> list[str]:
        """The names of the outputs, given the file's `own` and the names of all its `tensors`."""
        for name in self.stop_at:
            if name not in tensors:
                close = ", ".join(f"'{match}'" for match in difflib.get_close_matches(name, tensors))
                advice = f"did you mean {close}?" if close else "name the output of a layer"
                raise Error(f"there is no tensor '{name}' to stop at: {advice}")
        return list(dict.fromkeys(self.stop_at) or own)

    def keeps(self, name: str, needed: Container[str]) -> bool:
        """An input that is not `needed` goes only with `stop_at`: otherwise callers still pass it."""
        return name in needed or not self.stop_at

    def inputs(
        self, declared: Mapping[str, Declared], dtypes: Mapping[str, npt.DTypeLike], needed: Container[str]
    ) -> tuple[dict[str, Shape], dict[str, Array]]:
        """The shapes of the inputs that remain, and the values of those that are fixed.

        An input that goes may still be named. Only the fixed ones need `dtypes`.
        """
        _check_names(self.shapes, declared, "give a shape to")
        _check_names(self.fixed, declared, "fix")
        kept = {name: dims for name, dims in declared.items() if self.keeps(name, needed)}
        given = {name: shape for name, shape in self.shapes.items() if name in kept}
        values = {}
        for name in filter(self.fixed.__contains__, kept):
            with located(f"cannot fix input '{name}'"):
                values[name] = _converted(self.fixed[name], np.dtype(dtypes[name]))
                if name not in given and (shape := _settled_shape(kept[name], values[name])) is not None:
                    given[name] = shape

        def may_be_dynamic(name: str, axis: int) -> bool:
            return name not in values and (axis > 0 or self.dynamic_batch)

        shapes = resolve_shapes(kept, given, may_be_dynamic, self.least_size)
        for name, value in values.items():
            with located(f"cannot fix input '{name}'"):
                values[name] = _filled(shapes.pop(name), value)
        return shapes, values


def resolve_shapes(
    declared: Mapping[str, Declared],
    given: Mapping[str, Sequence[Extent]],
    may_be_dynamic: Callable[[str, int], bool],
    least_size: int,
) -> dict[str, Shape]:
    """A dynamic size that is not given stays so, if it may. If not, a batch is 1, and any other is an error."""
    shapes: dict[str, Shape] = {}
    missing = []
    for name, dims in declared.items():
        if name in given and dims is not None and len(dims) != len(given[name]):
            raise ShapeError(f"input '{name}' is declared as {dims}, so it cannot have shape {list(given[name])}")
        if name in given:
            extents = given[name]
        elif dims is None or not all(axis == 0 or may_be_dynamic(name, axis) for axis in _dynamic_axes(dims)):
            problem = "has no declared shape" if dims is None else f"has the dynamic shape {dims}"
            pattern = flag("--input-shape", f"{name}:{_placeholders(dims)}")
            missing.append(f"input '{name}' {problem}: give it as {pattern}")
            continue
        else:
            extents = [
                dim if isinstance(dim, int) else None if may_be_dynamic(name, i) else 1 for i, dim in enumerate(dims)
            ]
        extents = [(least_size, limits.DYNAMIC_SIZE) if extent is None else extent for extent in extents]
        with located(f"input '{name}'"):
            shapes[name] = input_shape(extents, sizes_in(*shapes.values()), dims or ())
    if missing:
        raise ShapeError("; ".join(missing))
    return shapes


def _check_names(names: Collection[str], declared: Collection[str], purpose: str) -> None:
    for name in names:
        if name not in declared:
            raise ShapeError(f"there is no input '{name}' to {purpose}; the inputs are {list(declared)}")


def _dynamic_axes(dims: Sequence[int | str]) -> list[int]:
    return [axis for axis, dim in enumerate(dims) if isinstance(dim, str)]


def _placeholders(dims: Declared) -> str:
    """For the user to fill in. Any numbers of ours would be a guess, which the model might refuse."""
    if dims is None:
        return "SIZE,SIZE,..."
    return ",".join("SIZE" if isinstance(dim, str) else str(dim) for dim in dims)


def _converted(value: npt.ArrayLike, dtype: np.dtype[np.generic]) -> Array:
    """`value` in `dtype`. A float may be rounded, but no number may turn into another."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ShapeError("the rows of its value differ in length") from None
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise Error(f"its value must be one or more numbers, not {value!r:.60}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    changed = np.isinf(result) != np.isinf(array) if dtype.kind == "f" else result != array
    if changed.any():
        raise Error(f"it holds {dtype.name}, and {array[changed][0]} does not fit in that")
    return result


def _settled_shape(dims: Declared, value: Array) -> Shape | None:
    """The one shape within `dims` that `value` can have, if there is such a one. A single number fits them all."""
    if dims is None:
        return value.shape
    if value.ndim == len(dims):
        return tuple(size if isinstance(dim, str) else dim for dim, size in zip(dims, value.shape))
    dynamic = _dynamic_axes(dims)
    if len(dynamic) == 2 and dynamic[0] == 0:
        dynamic = dynamic[1:]  # the batch is 1
    sizes = [1 if isinstance(dim, str) else dim for dim in dims]
    if len(dynamic) != 1 or value.size == 1 or 0 in sizes:
        return None
    sizes[dynamic[0]] = max(value.size // math.prod(sizes), 1)
    return tuple(sizes)


def _filled(shape: Shape, value: Array) -> Array:
    """A single number fills `shape`, and a flat list is laid out in it row by row."""
    size = math.prod(shape)
    limits.check("its size in bytes", size * value.itemsize, limits.TENSOR_BYTES)
    if value.size == 1:
        return np.full(shape, value.item(), value.dtype)
    if value.shape not in (shape, (size,)):
        raise ShapeError(f"its shape is {list(shape)}, so it takes one number or {size}, not {list(value.shape)}")
    return value.reshape(shape)
