"""Refusals that say what to try."""

from tnncc.errors import UnsupportedError
from tnncc.formats.common.unsupported import flag
from tnncc.ir.graph import Value
from tnncc.ir.index import most

_SMALL = 64  # an input of more elements is data, and not a setting that one would fix


class UnsupportedFormError(UnsupportedError):
    """A form of a known op that we lack, and for which there is particular advice."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem)
        self.advice = advice


def _is_setting(x: Value) -> bool:
    is_list_of_integers = x.type.rank == 1 and x.type.is_symbolic and x.type.dtype in ("i32", "i64")
    return is_list_of_integers or most(x.type.size) <= _SMALL


def not_constant(what: str, value: Value) -> UnsupportedFormError:
    upstream = value.graph.upstream([value])
    sources = [x for x in value.graph.inputs if x in upstream]
    if sources and all(map(_is_setting, sources)):
        flags = " ".join(flag("--fix", f"{x.name}=VALUE") for x in sources)
        advice = f"if what it depends on never changes, add {flags}"
    else:
        advice = "it depends on the data, so export the model without this step"
    return UnsupportedFormError(f"{what} must be a constant, but is only known at run time", advice)
