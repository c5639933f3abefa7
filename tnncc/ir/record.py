"""Records: the named, immutable values that ops and their attributes are made of.

One printer and one parser serve every record, so a new op needs no syntax of its own.
"""

import dataclasses
import functools
import numbers
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self, dataclass_transform

import numpy as np

from tnncc.errors import ShapeError
from tnncc.ir.index import Index, Sum

RECORDS: dict[str, type["Record"]] = {}


@dataclass_transform(frozen_default=True)
class Record:
    """A frozen dataclass whose fields are checked against their annotations.

    Lists become tuples and floats are rounded to float32, so a record equals its printed and parsed self.
    """

    mnemonic: ClassVar[str] = ""

    def __init_subclass__(cls, name: str = "") -> None:
        dataclasses.dataclass(frozen=True)(cls)
        cls.mnemonic = name
        if name:
            RECORDS[name] = cls

    def __post_init__(self) -> None:
        for field, convert in _converters(type(self)).items():  # type: ignore[arg-type]
            value = getattr(self, field)
            try:
                object.__setattr__(self, field, convert(value))
            except (TypeError, ValueError, OverflowError):
                raise ShapeError(f"{self.mnemonic} cannot have {field} = {str(value)[:80]}") from None

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def attributes(self) -> Iterator[tuple[str, Any]]:
        """The fields that differ from their defaults."""
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if (value := getattr(self, field.name)) != field.default:
                yield field.name, value


@functools.cache
def _converters(record: Any) -> dict[str, Callable[[Any], Any]]:
    hints = typing.get_type_hints(record)
    return {field.name: _converter(hints[field.name]) for field in dataclasses.fields(record)}


def _converter(hint: Any) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint == Index:
        return lambda value: value if isinstance(value, Sum) else _to_int(value)
    if origin in (types.UnionType, typing.Union):
        inner = _converter(arguments[0])
        return lambda value: None if value is None else inner(value)
    if origin is Literal:
        return lambda value: arguments[arguments.index(value)]
    if origin is tuple:
        return functools.partial(_to_tuple, _converter(arguments[0]), None if ... in arguments else len(arguments))
    return {int: _to_int, float: _to_float, bool: _to_bool}.get(hint) or functools.partial(_expect, hint)


def _expect(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value


def _to_int(value: Any) -> int:
    number = value if type(value) is int else int(_expect(numbers.Integral, value))
    if abs(number) > 1 << 63:
        raise OverflowError
    return number


def _to_float(value: Any) -> float:
    number = float(_expect(numbers.Real, value))
    return number * np.inf if abs(number) > 3.4028235e38 else float(np.float32(number))


def _to_bool(value: Any) -> bool:
    return bool(_expect((numbers.Integral, np.bool_), value))


def _to_tuple(convert: Callable[[Any], Any], length: int | None, value: Any) -> tuple[Any, ...]:
    items = tuple(map(convert, _expect((tuple, list, range, np.ndarray), value)))
    if length is not None and len(items) != length:
        raise ValueError
    return items
