"""How an instruction set writes its operations.

A spelling is a Cython expression with `{0}`, `{1}`... for its operands, or `{*}` for all of them. What it calls is
declared in the `.pxi` files that the instruction set lists. docs/kernels.md says what each operation means.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class VectorType:
    """Registers that hold one number type, and all that can be done with them."""

    ctype: str
    lanes: int
    spellings: Mapping[str, str]


def spell(template: str, *operands: object) -> str:
    return template.replace("{*}", ", ".join(f"{{{i}}}" for i in range(len(operands)))).format(*operands)
