"""Why a node is refused, and what its user can try."""

import onnx

from tnncc.errors import UnsupportedError
from tnncc.formats.common.advice import UnsupportedFormError
from tnncc.formats.common.unsupported import Refusal
from tnncc.formats.onnx.walk import DEFAULT_DOMAINS, kind_of, name_of, text


class LostValueError(Exception):
    """A node reads what a refused node would have made, so it cannot be translated either."""


def refused_form(node: onnx.NodeProto, layer: str, error: UnsupportedError) -> Refusal:
    advice = error.advice if isinstance(error, UnsupportedFormError) else "export the model without this form of the op"
    return Refusal(f"{kind_of(node)} ({error})", layer, advice)


def unknown_op(node: onnx.NodeProto) -> Refusal:
    if node.domain in DEFAULT_DOMAINS:
        advice = "spell it with other ops when you export the model"
    elif text(node.domain).startswith("com.microsoft"):
        advice = "start from the model as it was before ONNX Runtime optimized it"
    else:
        advice = "export the model with ONNX's standard ops only"
    return Refusal(kind_of(node), name_of(node), advice)
