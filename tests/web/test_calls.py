"""An npm package's `Model`, in Node."""

import numpy as np
import onnx
import pytest
from web_helpers import LOAD, SMALL_INPUTS, arrays, assert_runs_small_network, assert_type_checks, entries, in_node

import harness
import tnncc
from onnx_models import noise, onnx_runtime, write_onnx
from tnncc.targets.probe import usable_cpus


def built(graph, folder, **options):
    return tnncc.compile(graph, folder / "net", target="wasm", isa="simd128", **options)


def test_any_number_of_threads_gives_the_same_bytes(package):
    body = """const results = [];
    for (const threads of [1, 2, 1000]) {
      const model = await load({ threads });
      results.push([model.threads, await model.run(tensors(given.inputs))]);
    }
    return results;"""
    counts, outputs = zip(*in_node(LOAD + body, package, inputs=SMALL_INPUTS))
    assert [min(count, usable_cpus()) for count in counts] == [1, min(2, usable_cpus()), usable_cpus()]
    assert outputs[0] == outputs[1] == outputs[2]
    assert_runs_small_network(outputs[0])


@pytest.mark.parametrize("threads", [1, 2])
def test_calls_may_overlap_and_reuse_their_arrays(package, threads):
    body = """const model = await load({ threads: given.threads }), inputs = tensors(given.inputs);
    const own = inputs.x0.data.slice(), calls = [];
    for (const data of [own, own.map(() => 0), own]) {
      inputs.x0.data.set(data);
      calls.push(model.run(inputs), messageOf(model.run({ x0: { data, shape: [data.length] } })));
    }
    inputs.x0.data.fill(NaN);
    const results = await Promise.all(calls);
    model.dispose();
    return [...results, await messageOf(model.run(inputs))];"""
    first, refusal, zeros, _, last, _, disposed = in_node(LOAD + body, package, inputs=SMALL_INPUTS, threads=threads)
    assert_runs_small_network(first)
    assert first == last != zeros
    assert "was compiled for" in refusal
    assert "disposed" in disposed


def test_wrong_inputs_are_refused_and_do_no_harm(package):
    mistakes = {
        "data": 'must be an object with the keys ["x0"], not Float32Array',
        "{ x: { data, shape } }": 'takes the inputs ["x0"], but got ["x"]',
        "{ x0: data }": 'input "x0" must be given as { data, shape }, not as Float32Array',
        "{ x0: { data: new Float64Array(data), shape } }": "its data must be Float32Array, not Float64Array",
        "{ x0: { data: [...data], shape } }": "must be Float32Array, not Array",
        "{ x0: { data, dims: shape } }": "must be an array of whole numbers, such as [1, 32, 12, 12]",
        "{ x0: { data, shape: [1, 32, -12, -12] } }": "must be an array of whole numbers",
        "{ x0: { data: data.subarray(1), shape } }": "takes 4608 elements, but its data has 4607",
        "{ x0: { data, shape: [1, 12, 12, 32] } }": 'got "x0": [1, 12, 12, 32], but the model was compiled for "x0"',
        "{ x0: { data, shape: [...Array(5000).fill(1), 4608] } }": "but the model was compiled for",
    }
    body = f"""const model = await load(), {{ data, shape }} = tensors(given.inputs).x0;
    const messages = await Promise.all([{", ".join(mistakes)}].map((inputs) => messageOf(model.run(inputs))));
    return [messages, await model.run({{ x0: {{ data, shape }} }})];"""
    messages, outputs = in_node(LOAD + body, package, inputs=SMALL_INPUTS)
    for words, message in zip(mistakes.values(), messages, strict=True):
        assert words in message
    assert_runs_small_network(outputs)


@pytest.mark.filterwarnings("ignore:.*computes in float64")
def test_free_sizes_a_loop_that_outgrows_its_memory_and_every_type(tmp_path):
    text = """(int64 n, float[rows,8] x, bool[2] flags, float16[2] halves, uint8[2] bytes)
        => (float[] last, float[] all, int32[2] numbers, double[2] doubles, float16[2] negated) {
        last, all = Loop(n, yes, x) <
            body = b (int64 i, bool go, float[k,8] s) => (bool on, float[k,8] t, float[k,8] r) {
            on = Identity(go)  p = MatMul(s, square)  t = Tanh(p)  r = Neg(t) }>
        numbers = Cast<to = 6>(flags)  doubles = Cast<to = 11>(bytes)  negated = Neg(halves) }"""
    path = write_onnx(tmp_path / "m.onnx", text, yes=np.array(True), square=noise(8, 8) / 2)
    others = {"flags": np.array([True, False]), "halves": np.float16([1.5, -2]), "bytes": np.uint8([3, 250])}
    feeds = [{"n": np.array(n), "x": noise(rows, 8), **others} for n, rows in ((2, 3), (700, 40), (1, 1))]
    as_bits = [entries(feed | {"halves": feed["halves"].view(np.uint16)}) for feed in feeds]
    body = """const model = await load({ threads: 2 }), results = [];
    for (const feed of given.feeds) results.push(await model.run(tensors(feed)));
    const inputs = tensors(given.feeds[0]);
    const refusals = [
      await messageOf(model.run({ ...inputs, x: { data: inputs.x.data, shape: [4, 6] } })),
      await messageOf(model.run({ ...inputs, flags: { data: Uint8Array.of(0, 2), shape: [2] } })),
      await messageOf(model.run({ ...inputs, n: { data: BigInt64Array.of(1n << 23n), shape: [] }, x: tensors(given.feeds[1]).x })),
    ];
    await model.run({ ...tensors(given.feeds[2]), n: { data: BigInt64Array.of(50000n), shape: [] } });
    const wide = await model.run(tensors(given.feeds[1])); // which has no room for as many trips
    return [results, refusals, wide];"""  # noqa: E501
    flags = ["--wasm-max-mem-pages=512"]
    results, refusals, again = in_node(LOAD + body, built(path, tmp_path), flags, feeds=as_bits)
    for feed, outputs in zip(feeds, results, strict=True):
        expected = onnx_runtime(path, feed)
        expected["negated"] = expected["negated"].view(np.uint16)
        harness.assert_same_outputs(arrays(outputs, expected), expected, 1e-4)
    for words, refusal in zip(["[4, 6]", "only 0 and 1", "not enough memory for these inputs"], refusals):
        assert words in refusal
    assert again == results[1]


def test_a_seed_gives_pythons_random_numbers(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[5] x) => (float[5] y) { y = RandomUniformLike(x) }")
    body = """const draws = [];
    for (const seed of [7, undefined, undefined]) {
      const model = await load({ seed, threads: 1 });
      for (const _ of [1, 2]) draws.push((await model.run(tensors(given.inputs))).y.data);
    }
    return draws;"""
    inputs = {"x": noise(5)}
    draws = in_node(LOAD + body, built(path, tmp_path), inputs=entries(inputs))
    model = tnncc.load_package(tnncc.compile(path, tmp_path / "native")).Model(seed=7)
    assert draws[:2] == [model.run(inputs)["y"].tolist() for _ in range(2)]
    assert len(set(map(tuple, draws))) == 6


def test_names_stay_data(tmp_path):
    names = ["__proto__", "then", "toFrame", '"]}); throw 1; // </script> \u2028 `${x}` $outputs \\ 猫\n']
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g () => () {}')
    for x, y in zip(["constructor", "hasOwnProperty", "length", names[-1] * 2], names):
        model.graph.node.append(onnx.helper.make_node("Neg", [x], [y]))
        model.graph.input.append(onnx.helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1]))
        model.graph.output.append(onnx.helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [1]))
    onnx.helper.set_model_props(model, dict(zip(names, names)))
    inputs = {x.name: np.float32([index]) for index, x in enumerate(model.graph.input)}
    body = "const model = await load(); return [model.metadata, await model.run(tensors(given.inputs))];"
    metadata, outputs = in_node(LOAD + body, folder := built(model, tmp_path), inputs=entries(inputs))
    assert metadata == dict(zip(names, names))
    assert outputs == {y.name: {"data": [-index], "shape": [1]} for index, y in enumerate(model.graph.output)}
    assert "</script" not in (folder / "index.js").read_text()
    assert_type_checks(folder, 'import { load } from "./index.js"; export const y = (await load()).outputs;')
