"""Checks the types of a node's attributes against ONNX's schemas, so that a translation can rely on them."""

import functools
from collections import defaultdict

import onnx
from onnx import AttributeProto

from tnncc.errors import FormatError

# Exporters write a whole number where a float is meant.
_WIDENED = {AttributeProto.INT: AttributeProto.FLOAT, AttributeProto.INTS: AttributeProto.FLOATS}

# Those of the ops that the `onnx` package has no schema for, where no standard op has one of that name and type.
_OTHERS = {
    **dict.fromkeys(["activation_alpha", "activation_beta", "activation_gamma"], AttributeProto.FLOAT),
    **dict.fromkeys(["channels_last", "opset", "transBatchA", "transBatchB"], AttributeProto.INT),
    **dict.fromkeys(["activation_params", "bias"], AttributeProto.FLOATS),
    **dict.fromkeys(["border", "scale"], AttributeProto.INTS),
    "activation": AttributeProto.STRING,
}


@functools.cache
def _types() -> dict[tuple[str | None, str], set[int]]:
    """By op and attribute, at any opset. Under the op None, those that the attribute has in any op."""
    types: dict[tuple[str | None, str], set[int]] = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        for name, attribute in schema.attributes.items():
            code = AttributeProto.AttributeType.Value(attribute.type.name)  # type: ignore[attr-defined]
            types[schema.name, name].add(code)
            types[None, name].add(code)
    for name, type in _OTHERS.items():
        types[None, name].add(type)
    return dict(types)


def check_attribute(kind: str, name: str, attribute: AttributeProto) -> None:
    allowed = _types().get((kind, name)) or _types().get((None, name))
    if allowed and attribute.type not in allowed and _WIDENED.get(attribute.type) not in allowed:
        type_name = AttributeProto.AttributeType.Name
        expected = " or ".join(sorted(type_name(each).lower() for each in allowed))
        raise FormatError(f"attribute '{name}' has the type {type_name(attribute.type).lower()}, not {expected}")
