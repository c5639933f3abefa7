"""The TNN writer. What its golden files hold was run on TNN's reference device, and gave our results there."""

from pathlib import Path

import numpy as np
import pytest
from onnx_cases import MODELS, write_model
from tangled_graphs import random_graph
from writer_cases import FLOAT, INT8, graph_of

import tnncc
from harness import assert_same_outputs, cli
from onnx_models import onnx_runtime
from tnncc import driver
from tnncc.formats.request import Request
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
