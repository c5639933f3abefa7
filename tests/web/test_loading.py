"""Loading an npm package: the choice of kernels, the weights, and all that can go wrong."""

import json
import shutil

import numpy as np
import pytest
from web_helpers import LOAD, SMALL_INPUTS, arrays, assert_runs_small_network, entries, in_node, served

import harness
import tnncc
from nets import Net
from onnx_models import noise
from tnncc.ir import ops
from tnncc.runtime.package import read_manifest

# Node 20 needs a flag for it, which later versions refuse.
WITH_RELAXED = """if (parseFloat(process.versions.v8) < 11.4) {
  (await import("node:v8")).setFlagsFromString("--experimental-wasm-relaxed-simd");
}
"""
# An engine that refuses every module with this opcode after the SIMD prefix.
WITHOUT = """const validate = WebAssembly.validate;
WebAssembly.validate = (bytes) => !bytes.some((byte, i) => byte === 0xfd && bytes[i + 1] === {opcode}) && validate(bytes);
"""  # noqa: E501
WITHOUT_RELAXED, WITHOUT_SIMD = WITHOUT.format(opcode=0x93), WITHOUT.format(opcode=0x0F)
RUN = "const model = await load(given.options); return [model.isa, await model.run(tensors(given.inputs))];"


def why_not_loaded(folder, before="", flags=(), **options):
    return in_node(before + LOAD + "return messageOf(load(given));", folder, flags, **options)


@pytest.mark.parametrize(
    ("engine", "options", "isa"),
    [(WITH_RELAXED, {}, "relaxed"), (WITH_RELAXED, {"isa": "simd128"}, "simd128"), (WITHOUT_RELAXED, {}, "simd128")],
    ids=["best", "named", "older"],
)
def test_the_kernels_are_chosen_at_load(package, engine, options, isa):
    chosen, outputs = in_node(engine + LOAD + RUN, package, inputs=SMALL_INPUTS, options=options)
    assert chosen == isa
    assert_runs_small_network(outputs)


def test_engines_and_options_that_will_not_do(package):
    assert "has no WebAssembly SIMD" in why_not_loaded(package, WITHOUT_SIMD)
    assert "WebAssembly is missing" in why_not_loaded(package, "delete globalThis.WebAssembly;")
    assert "has no relaxed SIMD" in why_not_loaded(package, WITHOUT_RELAXED, isa="relaxed")
    assert "compiled for relaxed and simd128, not for avx2" in why_not_loaded(package, isa="avx2")
    assert "threads must be a whole number from 1, not 0" in why_not_loaded(package, threads=0)
    assert "seed must be a whole number, not 0.5" in why_not_loaded(package, seed=0.5)
    assert "weights must be a URL" in why_not_loaded(package, weights={})
    assert "not enough memory for the model" in why_not_loaded(package, flags=["--wasm-max-mem-pages=4"])
    assert "not enough memory for the weights" in why_not_loaded(package, flags=["--wasm-max-mem-pages=20"])


@pytest.mark.parametrize(
    ("pattern", "change", "words"),
    [
        ("weights.bin", lambda data: data[:1000], "weights.bin has 1000 bytes in place of"),
        ("weights.bin", lambda data: data + b"\0", "weights.bin has more than the"),
        ("weights.bin", lambda data: data[:20] + b"?" + data[21:], "weights.bin is damaged or belongs to another"),
        ("weights.bin", lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "weights.bin is damaged:"),
        ("weights.bin", None, "weights.bin: ENOENT"),
        ("*.wasm", lambda data: data[:-1], ".wasm has"),
        ("*.wasm", lambda data: data[::-1], "cannot compile"),
    ],
)
def test_damaged_files(package, pattern, change, words, tmp_path):
    for path in shutil.copytree(package, tmp_path / "net").glob(pattern):
        data = path.read_bytes()
        path.unlink()
        if change:
            path.write_bytes(change(data))
    assert words in why_not_loaded(tmp_path / "net", threads=2)


def test_weights_from_elsewhere_with_progress(package):
    body = """const results = [];
    for (const weights of [`${given.url}weights.bin`, readFileSync("weights.bin")]) {
      const progress = [], model = await load({ weights, onProgress: (each) => progress.push(each) });
      results.push([progress.at(-1), await model.run(tensors(given.inputs))]);
    }
    return results;"""
    size = (package / "weights.bin").stat().st_size
    with served(package) as url:
        for progress, outputs in in_node(LOAD + body, package, url=url, inputs=SMALL_INPUTS):
            assert progress == {"loaded": size, "total": size}
            assert_runs_small_network(outputs)
        assert "the server sent a web page" in why_not_loaded(package, weights={"href": url})
        assert "none.bin: the server answered 404" in why_not_loaded(package, weights=f"{url}none.bin")
    assert f"cannot load {url}weights.bin" in why_not_loaded(package, weights=f"{url}weights.bin")


def float_layers(net, side):
    return net.conv(net.conv(net.conv(net.tensor(1, 64, side, side), 70, 3, pads=1), 90), 64, 3, stride=2)


def int8_layers(net, side):
    x = net(ops.Quantize(net.grid()), net.tensor(1, 64, side, side))
    x = net.qconv(x, 126, 3, to=net.grid(), pads=1, largest=100)
    x = net.qconv(x, 256, to=net.grid(), largest=100)  # its channels are not whole steps of the dot product
    x = net.qconv(x, 128, to=net.grid(), weight_zero=3, largest=100)
    return net.real(x)


@pytest.mark.parametrize("layers", [float_layers, int8_layers])
def test_two_shapes_on_two_isas_hold_each_weight_once_and_untransformed(layers, tmp_path):
    cases = []
    for side in (12, 3):
        net = Net(0)
        cases.append(net.finish(layers(net, side)))
    graphs = [graph for graph, _ in cases]
    folder = tnncc.compile(graphs, tmp_path / "net", target="wasm")
    kernels = json.dumps(read_manifest(folder)["variants"])
    assert "winograd" in kernels
    assert ("dot8" in kernels) == (layers is int8_layers)
    own = sum(node.type.nbytes for node in graphs[0] if node.is_constant)
    assert (folder / "weights.bin").stat().st_size <= 1.1 * own
    for isa in ("relaxed", "simd128"):
        for graph, inputs in cases:
            _, outputs = in_node(WITH_RELAXED + LOAD + RUN, folder, inputs=entries(inputs), options={"isa": isa})
            expected = tnncc.interpret(graph, inputs)
            harness.assert_same_outputs(arrays(outputs, expected), expected, 1e-4 if layers is float_layers else 0)


def test_halves_are_downloaded_as_halves_and_zeros_not_at_all(tmp_path):
    harness.needs("node")
    net = Net(0)
    halves = [(noise(*shape) / 9).astype(np.float16) for shape in [(64, 64, 3, 3), (70, 64, 1, 1), (300,)]]
    halves[2][:4] = [6e-8, -3e-5, -0.0, -65504]  # the first two are subnormal
    y = net.tensor(1, 64, 12, 12)
    for weights in halves[:2]:
        y = net(ops.Conv(), y, weights.astype(np.float32), noise(len(weights)))
    padded = net(ops.Concat(1), y, np.zeros((1, 200, 10, 10), np.float32))
    graph, inputs = net.finish([padded, net(ops.Div(), net.tensor(300), halves[2].astype(np.float32))])
    folder = tnncc.compile(graph, tmp_path / "net", target="wasm", isa="simd128")
    assert (folder / "weights.bin").stat().st_size <= 1.1 * sum(weights.nbytes for weights in halves)
    outputs, expected = harness.run_package(folder, inputs), tnncc.interpret(graph, inputs)
    harness.assert_same_outputs(outputs, expected, 1e-5)
    assert outputs["y1"].tobytes() == expected["y1"].tobytes()


def test_a_graph_that_was_lowered_for_the_web_is_stored_whole(tmp_path):
    net = Net(0)
    graph, inputs = net.finish(int8_layers(net, 6))
    tnncc.save(graph, tmp_path / "m.tnnir")
    lowering = ["--passes", "all", "--target", "wasm", "--isa", "relaxed"]
    harness.cli("opt", "m.tnnir", *lowering, "-o", "lowered.tnnir", cwd=tmp_path)
    assert (tmp_path / "lowered.tnnir").read_text().startswith("// tnnir 4")
    lowered = tnncc.load(tmp_path / "lowered.tnnir")
    assert np.array_equal(tnncc.interpret(lowered, inputs)["y0"], tnncc.interpret(graph, inputs)["y0"])
