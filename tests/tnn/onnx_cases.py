"""ONNX models with the ops that TNN has a layer for, and that `convert` spells with simpler ones."""

import numpy as np
from layer_cases import noise

from onnx_models import write_onnx

_LSTM = {"w": noise(2, 12, 4) / 2, "r": noise(2, 12, 3) / 2, "bias": noise(2, 24) / 2}

# The graph in ONNX's text form, and its initializers.
MODELS = {
    "LSTM": (
        """(float[5,2,4] x) => (float[] y, float[] h, float[] c) {
            y, h, c = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, bias) }""",
        _LSTM,
    ),
    "GRU": (
        "(float[5,2,4] x) => (float[] y) { y = GRU<hidden_size=3>(x, w, r) }",
        {"w": noise(1, 9, 4) / 2, "r": noise(1, 9, 3) / 2},
    ),
    **{
        f"GridSample {mode} {padding}": (
            f"""(float[2,3,4,5] x, float[2,3,2,2] near) => (float[] y) {{
                grid = Mul(near, reach)
                y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid) }}""",
            {"reach": np.array(1.5, np.float32)},
        )
        for mode, padding in (("bilinear", "zeros"), ("bilinear", "reflection"), ("nearest", "border"))
    },
    "TopK": (
        "(float[2,7,3] x) => (float[] y, int32[] z) { y, i = TopK<axis=1>(x, k)  z = Cast<to=6>(i) }",
        {"k": np.array([3])},
    ),
    "Einsum": ('(float[2,3,4] x, float[2,5,4] z) => (float[] y) { y = Einsum<equation="bij,bkj->ik">(x, z) }', {}),
    "GatherND": (
        """(float[2,3,4] x, int32[5,2] z) => (float[] y) {
            wide = Cast<to=7>(z)  back = Neg(wide)  y = GatherND(x, back) }""",
        {},
    ),
    "GatherElements": ("(float[2,3] x, int32[2,4] z) => (float[] y) { y = GatherElements<axis=1>(x, z) }", {}),
    "ScatterND": (
        "(float[4,3] x, float[2,3] z) => (float[] y) { y = ScatterND(x, rows, z) }",
        {"rows": np.array([[3], [1]])},
    ),
    "ScatterElements": (
        "(float[2,4] x, float[2,2] z) => (float[] y) { y = ScatterElements<axis=1>(x, places, z) }",
        {"places": np.array([[3, 0], [-2, 1]])},
    ),
    "OneHot": (
        "(int32[2,3] x) => (float[] y) { wide = Cast<to=7>(x)  y = OneHot<axis=1>(wide, depth, values) }",
        {"depth": np.array(3), "values": np.array([-1, 5], np.float32)},
    ),
    "Range and Size": (
        """(float[6] x) => (float[] y) {
            size = Size(x)  steps = Range(zero, size, one)  real = Cast<to=1>(steps)  y = Add(x, real) }""",
        {"zero": np.array(0), "one": np.array(1)},
    ),
    "Pad of a mask": (
        "(float[2,3] x) => (float[] y) { mask = Greater(x, zero)  wide = Pad(mask, pads)  y = Cast<to=1>(wide) }",
        {"zero": np.array(0, np.float32), "pads": np.array([1, 0, 0, 2])},
    ),
}


def write_model(name, folder):
    text, weights = MODELS[name]
    return write_onnx(folder / "m.onnx", text, **weights)
