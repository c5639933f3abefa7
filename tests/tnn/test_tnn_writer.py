"""The TNN writer. What its golden files hold was run on TNN's reference device, and gave our results there."""

from pathlib import Path

import numpy as np
import pytest
from onnx_cases import MODELS, write_model
from tangled_graphs import random_graph
from writer_cases import FLOAT, INT8, graph_of

import tnncc
from harness import assert_same_outputs, cli
from onnx_models import ints, noise, onnx_runtime, write_onnx
from tnncc import driver
from tnncc.formats.common.request import Request
from tnncc.formats.tnn.reader import read_proto
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs


@pytest.mark.parametrize("case", FLOAT | INT8)
def test_what_is_written_reads_back_to_the_same_results(case, tmp_path):
    graph = graph_of((FLOAT | INT8)[case])
    proto, _ = tnncc.save(graph, tmp_path / "m.tnnproto")
    inputs = random_inputs(graph)
    assert_same_outputs(interpret(tnncc.load(proto), inputs), interpret(graph, inputs))


@pytest.mark.parametrize(("name", "cases"), [("float", FLOAT), ("int8", INT8)], ids=["float", "int8"])
def test_golden(name, cases, tmp_path, pytestconfig):
    path = Path(__file__).with_name("golden") / f"{name}.txt"
    texts = {case: tnncc.save(graph_of(build), tmp_path / "m.tnnproto")[0].read_text() for case, build in cases.items()}
    actual = "\n".join(f"# {case}\n{text}" for case, text in texts.items())
    if pytestconfig.getoption("--refresh-goldens"):
        path.write_text(actual)
    else:
        advice = "if the change is meant, run pytest tests/tnn --refresh-goldens"
        assert actual.split("\n\n") == path.read_text().split("\n\n"), advice


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_survive_convert(seed, tmp_path):
    graph = random_graph(seed)
    proto, _ = tnncc.save(driver.simplified(graph), tmp_path / "m.tnnproto")
    inputs = random_inputs(graph)
    assert_same_outputs(interpret(tnncc.load(proto), inputs), interpret(graph, inputs))


@pytest.mark.parametrize("name", MODELS)
def test_converted_onnx_ops_read_back_to_onnx_runtimes_results(name, tmp_path):
    source = write_model(name, tmp_path)
    cli("convert", source, cwd=tmp_path)
    graph = tnncc.load(tmp_path / "m.tnnproto")
    inputs = random_inputs(graph)
    assert_same_outputs(interpret(graph, inputs), onnx_runtime(source, inputs))


def written(case, folder):
    return read_proto(tnncc.save(graph_of(FLOAT[case]), folder / "m.tnnproto")[0], Request())


def test_a_backward_slice_is_a_gather_as_tnn_misreads_its_end(tmp_path):
    assert [layer.kind for layer in written("slice_backward", tmp_path).layers] == ["Gather", "Gather"]


@pytest.mark.parametrize(
    ("case", "kinds"),
    [
        ("max_pool_with_a_row_left_over", "StridedSliceV2 Pad Pooling"),
        ("mean_pool_with_empty_windows", "Pooling Pad"),
        ("hard_swish_rank_5", "Reshape HardSigmoid Mul"),
        ("falling_hard_sigmoid", "Neg HardSigmoid"),
        ("softplus_of_large", "Mul Clip Softplus Maximum"),
        (
            "log_softmax_of_large",
            "Mul ReduceMax Sub Exp Floor Sub ReduceSum ReduceSum Sub Add Add Log Sub Sub Div Add Sub",
        ),
        ("mask_pad", "Less Cast Pad Equal Not Cast"),
        ("integer_bounds", "Mul Cast Less Where Less Where"),
        ("masked_rows", "Less Where Equal Cast ReduceMin Less Cast"),
        ("idle_input", "Neg Reshape"),
    ],
)
def test_forms_that_tnn_gets_wrong_are_spelled_otherwise(case, kinds, tmp_path):
    assert [layer.kind for layer in written(case, tmp_path).layers] == kinds.split()


@pytest.mark.parametrize(("stride", "gap", "kernel", "kept"), [(1, 2, 3, 2), (2, 3, 7, 1), (3, 2, 5, 1), (4, 3, 7, 1)])
def test_a_deconvolution_with_a_stride_has_its_gaps_in_the_filters(stride, gap, kernel, kept, tmp_path):
    (layer,) = written(f"deconv_stride_{stride}_dilation_{gap}", tmp_path).layers
    assert list(map(int, layer.params[3:7] + layer.params[11:13])) == [kernel, kernel, stride, stride, kept, kept]


def test_weights_that_many_layers_share_are_stored_once(tmp_path):
    _, model = tnncc.save(graph_of(FLOAT["shared_weights"]), tmp_path / "m.tnnproto")
    assert model.stat().st_size < 2 * 12 * 12 * 4


def test_a_constant_output_depends_on_the_input_or_tnn_would_crash(tmp_path):
    proto = written("constant_output", tmp_path)
    reached = set(proto.inputs)
    for layer in proto.layers:
        reached.update(layer.outputs if reached.intersection(layer.inputs) else [])
    assert reached >= set(proto.outputs)


def test_booleans_enter_and_leave_as_int32(tmp_path):
    with pytest.warns(tnncc.TnnccWarning, match=r"no bool\[1,3\], so .* becomes i32"):
        proto, _ = tnncc.save(graph_of(lambda b, x: b(ops.Not(), x), (1, 3), "bool"), tmp_path / "m.tnnproto")
    graph = tnncc.load(proto)
    (y,) = interpret(graph, {graph.inputs[0].name: np.array([[1, 0, 1]], np.int32)}).values()
    assert (y.dtype, y.tolist()) == (np.int32, [[0, 1, 0]])


def converted(text, folder, **weights):
    """The source, and the layers of its TNN files."""
    source = write_onnx(folder / "m.onnx", text, **weights)
    return source, read_proto(tnncc.save(tnncc.load(source), folder / "m.tnnproto")[0], Request()).layers


def pooling(kind, attributes):
    return (
        f"(float[1,2,h,w] x) => (float[] y) {{ y = {kind}<kernel_shape = [3, 3], strides = [2, 2], {attributes}>(x) }}"
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("MaxPool", "pads = [1, 1, 1, 1]"),
        ("MaxPool", "ceil_mode = 1"),
        ("AveragePool", "pads = [1, 1, 1, 1], count_include_pad = 1"),
    ],
)
def test_pooling_with_free_sides_is_unpadded_as_tnn_keeps_the_first_shapes_pads(kind, attributes, tmp_path):
    source, (pad, pool) = converted(pooling(kind, attributes), tmp_path)
    pads, ceil_mode = pool.params[5:7], pool.params[10]
    assert (pad.kind, pads, ceil_mode) == ("Pad", ["0", "0"], "0")
    for shape in ((1, 2, 33, 47), (1, 2, 8, 6)):
        graph, inputs = tnncc.load(tmp_path / "m.tnnproto", input_shapes={"x": shape}), {"x": noise(*shape)}
        assert_same_outputs(interpret(graph, inputs), onnx_runtime(source, inputs))


def test_pooling_that_cannot_be_unpadded_gets_a_warning(tmp_path):
    with pytest.warns(tnncc.TnnccWarning, match="work only at .* pooling in 'y' keeps the padding of its first shape"):
        converted(pooling("AveragePool", "pads = [1, 1, 1, 1]"), tmp_path)


def test_a_free_batch_is_checked_like_any_other_size(tmp_path, recwarn):
    converted("(float[n,3,4] x) => (float[] y) { y = Relu(x) }", tmp_path)
    assert not recwarn
    text = """(float[n,3,4] x) => (float[] y) {
        batch = Shape<end = 1>(x)  shape = Concat<axis = 0>(batch, rest)
        tokens = Expand(token, shape)  y = Concat<axis = 1>(tokens, x)
    }"""
    with pytest.warns(tnncc.TnnccWarning, match=r"work only at 'x': \[1, 3, 4\]"):
        converted(text, tmp_path, rest=ints(1, 4), token=noise(1, 1, 4))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("(float[n,2,4,5,5] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1, 1, 1]>(x, w) }", {"w": (3, 2, 3, 3, 3)}),
        ("(float[5,n,4] x) => (float[] y) { y = LSTM<hidden_size = 3>(x, w, r) }", {"w": (1, 12, 4), "r": (1, 12, 3)}),
    ],
    ids=["padded_3d", "lstm"],
)
def test_so_are_the_other_layers_that_cannot_follow_a_batch(text, shapes, tmp_path):
    with pytest.warns(tnncc.TnnccWarning, match="work only at 'x'"):
        converted(text, tmp_path, **{name: noise(*shape) for name, shape in shapes.items()})


@pytest.mark.filterwarnings("ignore:TNN has no")
@pytest.mark.parametrize(
    ("kind", "updates", "wrapped"), [("ScatterND", (2, 3), [3, 1]), ("ScatterElements", (2, 1), [9, 3])]
)
def test_a_scatter_into_a_constant_reads_floats_first_and_no_negative_index(kind, updates, wrapped, tmp_path):
    text = f"(int64[2,1] i, float{list(updates)} z) => (float[] y) {{ y = {kind}(table, i, z) }}"
    source, layers = converted(text, tmp_path, table=noise(4, 3))
    (scatter,) = [layer for layer in layers if layer.kind.startswith("Scatter")]
    assert scatter.inputs[0] in {name for layer in layers for name in layer.outputs}
    inputs = {"i": np.int32([[-1], [1]]), "z": noise(*updates)}
    (places,) = interpret(tnncc.load(tmp_path / "m.tnnproto", stop_at=scatter.inputs[1]), {"i": inputs["i"]}).values()
    assert places.ravel().tolist() == wrapped
    expected = onnx_runtime(source, inputs | {"i": np.int64(inputs["i"])})
    assert_same_outputs(interpret(tnncc.load(tmp_path / "m.tnnproto"), inputs), expected)
