"""What ONNX Runtime's optimizer writes, against ONNX Runtime."""

import itertools

import onnx
import onnxruntime
import pytest

import tnncc
from onnx_models import assert_matches_onnx_runtime, compiled_results, noise, write_onnx


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def test_a_model_saved_by_the_optimizer(path, tmp_path):
    text = """(float[1,3,6,6] x) => (float[5,5] y) {
        c = Conv(x, w)  r = LeakyRelu<alpha = 0.2>(c)  s = Sigmoid(r)  swish = Mul(r, s)
        f = Flatten<axis = 2>(swish)  g = Gemm(f, dense)  h = Tanh(g)  t = Transpose<perm = [1, 0]>(h)  y = MatMul(t, h)
    }"""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(saved := tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(write_onnx(path, text, w=noise(4, 3, 3, 3), dense=noise(16, 5)), options)
    kinds = {node.op_type for node in onnx.load(saved).graph.node}
    assert kinds >= {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"}
    assert_matches_onnx_runtime(saved, compiled_results)


@pytest.mark.parametrize("residual", ["", ", z"])
@pytest.mark.parametrize(
    ("activation", "values"),
    [
        ("Relu", ""),
        ("Tanh", ""),
        ("Sigmoid", ""),
        ("LeakyRelu", "0.3"),
        ("Clip", "-0.2, 0.4"),
        ("HardSigmoid", "0.3, 0.4"),
    ],
)
def test_fused_conv(path, activation, values, residual):
    parameters = f", activation_params = [{values}]" if values else ""
    conv = f'com.microsoft.FusedConv<pads = [1, 1, 1, 1], activation = "{activation}"{parameters}>'
    text = f"(float[1,3,5,5] x, float[1,4,5,5] z) => (float[1,4,5,5] y) {{ y = {conv}(x, w, bias{residual}) }}"
    assert_matches_onnx_runtime(write_onnx(path, text, w=noise(4, 3, 3, 3), bias=noise(4)))


@pytest.mark.parametrize(
    "activation",
    [
        *(f'"{kind}"' for kind in ("Relu", "Softplus", "Softsign")),
        *(f'"{kind}", activation_alpha = 0.3' for kind in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        '"HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4',
        '"Selu", activation_alpha = 0.3, activation_gamma = 1.4',
    ],
)
def test_fused_gemm(path, activation):
    gemm = f"com.microsoft.FusedGemm<transB = 1, alpha = 0.5, beta = 2.0, activation = {activation}>"
    text = f"(float[6,3] x) => (float[6,4] y) {{ y = {gemm}(x, w, bias) }}"
    assert_matches_onnx_runtime(write_onnx(path, text, w=noise(4, 3), bias=noise(4)))


def test_an_unknown_activation_is_refused(path):
    text = '(float[3,3] x) => (float[3,3] y) { y = com.microsoft.FusedGemm<activation = "ScaledTanh">(x, x) }'
    with pytest.raises(tnncc.UnsupportedError, match="activation ScaledTanh"):
        tnncc.load(write_onnx(path, text))


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=4)))
def test_fused_matmul(path, flags):
    attributes = "transA = {}, transB = {}, transBatchA = {}, transBatchB = {}".format(*flags)
    product = f"com.microsoft.FusedMatMul<alpha = 0.5, {attributes}>"
    text = f"(float[3,3,3,3] a, float[3,3,3,3] b) => (float[3,3,3,3] y) {{ y = {product}(a, b) }}"
    assert_matches_onnx_runtime(write_onnx(path, text))


@pytest.mark.parametrize(
    "call",
    [
        "QuickGelu(x)",
        "QuickGelu<alpha = 1.0>(x)",
        "FastGelu(x)",
        "FastGelu(x, bias)",
        "BiasGelu(x, bias)",
        "SkipLayerNormalization(x, skip, gain)",
        "SkipLayerNormalization<epsilon = 0.1>(x, skip, gain, shift, bias)",
    ],
)
def test_the_ops_of_transformers(path, call):
    text = f"(float[2,3,8] x, float[1,3,8] skip) => (float[2,3,8] y) {{ y = com.microsoft.{call} }}"
    gain, shift, bias = noise(3, 8)
    assert_matches_onnx_runtime(write_onnx(path, text, gain=gain, shift=shift, bias=bias))


def test_skip_layer_normalization_also_gives_its_sum(path):
    text = """(float[2,3,8] x, float[2,3,8] skip) => (float[2,3,8] y, float[2,3,8] sum) {
        y, , , sum = com.microsoft.SkipLayerNormalization(x, skip, gain, , bias)
    }"""
    gain, bias = noise(2, 8)
    assert_matches_onnx_runtime(write_onnx(path, text, gain=gain, bias=bias))
