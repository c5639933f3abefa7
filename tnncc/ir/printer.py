"""The words of the text form: names, types, attributes and constants. docs/ir.md has the grammar."""

import json
import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from tnncc.ir.expression import Apply, Argument, Number
from tnncc.ir.index import Condition, Size, Sum, is_symbolic
from tnncc.ir.record import Record
from tnncc.ir.sizes import typical
from tnncc.ir.types import Array, Shape, TensorType

PLAIN_NAME = r"[A-Za-z0-9_./]+"
INLINE_ELEMENTS = 32


def print_attribute(value: Any) -> str:
    match value:
        case Argument():
            return f"${value.index}"
        case Number():
            return print_attribute(value.value)
        case Apply():
            return f"{print_attribute(value.op)}({', '.join(map(print_attribute, value.operands))})"
        case Record():
            return value.mnemonic + print_fields(value)
        case Sum():
            return _print_sizes(value)
        case tuple():
            return f"[{', '.join(map(print_attribute, value))}]"
        case float():
            return str(np.float32(value))
    return json.dumps(value)


def print_fields(record: Record) -> str:
    fields = ", ".join(f"{name} = {print_attribute(value)}" for name, value in record.attributes())
    return fields and f"{{{fields}}}"


def print_type(type: TensorType) -> str:
    details = ", ".join(print_attribute(detail) for detail in (type.quant, type.layout) if detail)
    plain = f"{type.dtype}[{','.join(map(_print_sizes, type.shape))}]"
    return f"{plain}<{details}>" if details else plain


def print_size(size: Size) -> str:
    if size.bound is not None:
        return f"size {size} {'grows to' if size.grows else '<='} {_print_sizes(size.bound)}"
    return f"size {size} from {size.least} to {size.most} typically {size.typical}"


def print_condition(condition: Condition, layer: str) -> str:
    return f"require {_print_sizes(condition)} from {print_attribute(layer)}"


def shape_fields(shape: Shape) -> dict[str, Any]:
    """For JSON. The `shape` is always numbers, and where any is symbolic, `sizes` has the expressions."""
    words = [_print_sizes(extent) if is_symbolic(extent) else extent for extent in shape]
    return {"shape": list(typical(shape)), **({"sizes": words} if is_symbolic(*shape) else {})}


def _print_sizes(value: object) -> str:
    return str(value).replace("//", "/")  # which would start a comment


def print_name(name: str) -> str:
    return "%" + (name if re.fullmatch(PLAIN_NAME, name) else json.dumps(name))


class ConstantPrinter:
    """Large constants are printed as `@offset`, and their bytes are appended to `weights` if it is given."""

    def __init__(self, weights: bytearray | None) -> None:
        self.weights, self.size = weights, 0
        self.offsets: dict[Hashable, int] = {}

    def __call__(self, key: Hashable, type: TensorType, data: Array) -> str:
        if type.size <= INLINE_ELEMENTS:
            return f"{print_type(type)}{{{', '.join(map(print_attribute, data.ravel().tolist()))}}}"
        if key not in self.offsets:
            self.offsets[key] = self.size
            self.size += type.nbytes
            if self.weights is not None:
                self.weights += data.tobytes()
        return f"{print_type(type)}@{self.offsets[key]}"
