"""Whole networks, compiled, against ONNX Runtime."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import tnncc
from harness import ROOT
from nets import Net
from onnx_models import assert_matches_onnx_runtime, compiled_results, noise, onnx_runtime, write_onnx
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import random_inputs
from tnncc.passes.integer_products import multiplies_bytes

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
TINY = ROOT / "tests/fixtures/quantizer/tiny.onnx"


def with_random_weights(source, target):
    """The light models make each weight with ConstantOfShape. A final softmax would hide errors, so it goes."""
    model, rng = onnx.load(source), np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = stored[node.input[0]].tolist()
        if sum(extent > 1 for extent in shape) > 1:
            data = rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
        else:  # a bias, a scale or a variance
            data = rng.uniform(0.5, 1, shape)
        graph.initializer.append(numpy_helper.from_array(data.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    if (last := graph.node[-1]).op_type == "Softmax":
        last.CopyFrom(onnx.helper.make_node("Identity", last.input, last.output))
    model.ir_version = 8
    onnx.save(model, target)
    return target


def test_the_nine_light_networks_are_there():
    assert len(LIGHT) == 9


@pytest.mark.parametrize(
    "source",
    [pytest.param(p, id=p.stem, marks=[] if "shuffle" in p.stem else pytest.mark.slow) for p in LIGHT],
)
def test_a_light_network(source, tmp_path):
    (y,) = assert_matches_onnx_runtime(
        with_random_weights(source, tmp_path / "m.onnx"), compiled_results, 1e-4
    ).values()
    assert y.std() > 1e-3 * np.abs(y).max()


def test_a_vision_transformer(tmp_path):
    net, weights = Net(0), {}

    def linear(name, x, inputs, outputs):
        weights.update({f"{name}_w": net.noise(inputs, outputs) / inputs**0.5, f"{name}_b": net.noise(outputs)})
        return f"{name}_m = MatMul({x}, {name}_w)  {name} = Add({name}_m, {name}_b)"

    def block(i):
        return f"""
            n{i} = LayerNormalization(h{i}, gain, shift)  {linear(f"qkv{i}", f"n{i}", 48, 144)}
            r{i} = Reshape(qkv{i}, heads)  t{i} = Transpose<perm = [2, 0, 3, 1, 4]>(r{i})
            q{i} = Gather(t{i}, i0)  k{i} = Gather(t{i}, i1)  v{i} = Gather(t{i}, i2)
            kt{i} = Transpose<perm = [0, 1, 3, 2]>(k{i})  s{i} = MatMul(q{i}, kt{i})  z{i} = Mul(s{i}, quarter)
            p{i} = Softmax(z{i})  a{i} = MatMul(p{i}, v{i})  at{i} = Transpose<perm = [0, 2, 1, 3]>(a{i})
            j{i} = Reshape(at{i}, tokens)  {linear(f"o{i}", f"j{i}", 48, 48)}  g{i} = Add(h{i}, o{i})
            m{i} = LayerNormalization(g{i}, gain, shift)  {linear(f"up{i}", f"m{i}", 48, 96)}
            e{i} = Gelu(up{i})  {linear(f"down{i}", f"e{i}", 96, 48)}  h{i + 1} = Add(g{i}, down{i})"""

    text = f"""(float[1,3,32,32] x) => (float[1,10] y) {{
        c = Conv<strides = [8, 8]>(x, embed)  f = Reshape(c, flat)  patches = Transpose<perm = [0, 2, 1]>(f)
        all = Concat<axis = 1>(token, patches)  h0 = Add(all, places)  {block(0)}  {block(1)}
        first = Gather<axis = 1>(h2, i0)  {linear("y", "first", 48, 10)}
    }}"""
    shapes = {"embed": (48, 3, 8, 8), "token": (1, 1, 48), "places": (1, 17, 48), "gain": (48,), "shift": (48,)}
    integers = {"flat": [1, 48, 16], "heads": [1, 17, 3, 3, 16], "tokens": [1, 17, 48], "i0": 0, "i1": 1, "i2": 2}
    weights |= {name: net.noise(*shape) for name, shape in shapes.items()} | {"quarter": np.array(0.25, "f4")}
    weights |= {name: np.array(values, np.int64) for name, values in integers.items()}
    assert_matches_onnx_runtime(write_onnx(tmp_path / "vit.onnx", text, 20, **weights), compiled_results, 1e-4)


@pytest.mark.parametrize("form", ["QOperator", "QDQ", "dynamic"])
def test_what_onnx_runtimes_quantizer_writes(form, tmp_path):
    """Engines may round a tie differently, so they agree only far more closely than either does with float."""
    path, net = tmp_path / "int8.onnx", Net(0)
    samples = [{"input": net.noise(1, 3, 48, 48)} for _ in range(8)]
    # Small weights, as ONNX Runtime's own sums saturate on AVX2.
    options = {"weight_type": quantization.QuantType.QInt8, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(TINY, path, **options | {"weight_type": quantization.QuantType.QUInt8})
    else:
        reader = type("Reader", (), {"get_next": lambda _, feed=iter(samples): next(feed, None)})()  # noqa: B008
        kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(TINY, path, reader, per_channel=True, **kinds, **options)
    graph = driver.simplified(tnncc.load(path))
    assert sum(isinstance(node.op, ops.QConv) for node in graph) == (0 if form == "dynamic" else 8)
    assert multiplies_bytes(graph) == (form == "dynamic")
    model = driver.native_model(graph)
    ours, theirs, exact = (
        np.array([run(sample)["output"] for sample in samples])
        for run in (model.run, lambda x: onnx_runtime(path, x), lambda x: onnx_runtime(TINY, x))
    )
    assert np.linalg.norm(ours - theirs) < 0.3 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_lstm(per_channel, tmp_path):
    """With no state before it, one step is exact. Later ones lack the noise of ONNX Runtime's rounded states."""
    text = '(float[6,2,9] x) => (float[6,2,2,5] y) { y = LSTM<hidden_size=5, direction="bidirectional">(x, w, r, b) }'
    source = write_onnx(tmp_path / "f.onnx", text, w=noise(2, 20, 9), r=noise(2, 20, 5), b=noise(2, 40))
    path = tmp_path / "q.onnx"
    quantization.quantize_dynamic(source, path, per_channel=per_channel, reduce_range=True)
    graph = driver.simplified(tnncc.load(path))
    inputs = random_inputs(graph)
    ours, theirs = compiled_results(graph, inputs)["y"], onnx_runtime(path, inputs)["y"]
    assert multiplies_bytes(graph)
    assert np.abs(ours - theirs)[[0, -1], [0, 1]].max() < 1e-5
    assert np.abs(ours - theirs).max() < 0.01


@pytest.mark.filterwarnings("error::tnncc.TnnccWarning")
@pytest.mark.parametrize("kind", ["QInt16", "QUInt16"])
def test_16_bit_activations(kind, tmp_path):
    inputs, path = random_inputs(tnncc.load(TINY)), tmp_path / "q.onnx"
    reader = SimpleNamespace(
        get_next=iter([{name: x / 2 for name, x in inputs.items()}, None]).__next__
    )  # so some clip
    options = {"activation_type": quantization.QuantType[kind], "extra_options": {"UseQDQContribOps": True}}
    quantization.quantize_static(TINY, path, reader, **options)
    assert_matches_onnx_runtime(path, compiled_results, 1e-3)
