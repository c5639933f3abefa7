import numpy as np
import pytest
from writer_cases import FLOAT, INT8, graph_of

import tnncc
from harness import assert_same_outputs
from tnncc.formats.tnn.reader import read_proto
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs


@pytest.mark.parametrize("case", FLOAT | INT8)
def test_what_is_written_reads_back_to_the_same_results(case, tmp_path):
    graph = graph_of((FLOAT | INT8)[case])
    proto, _ = tnncc.save(graph, tmp_path / "m.tnnproto")
    inputs = random_inputs(graph)
    assert_same_outputs(interpret(tnncc.load(proto), inputs), interpret(graph, inputs))


def written(case, folder):
    return read_proto(tnncc.save(graph_of(FLOAT[case]), folder / "m.tnnproto")[0])


def test_a_backward_slice_is_a_gather_as_tnn_misreads_its_end(tmp_path):
    assert [layer.kind for layer in written("slice_backward", tmp_path).layers] == ["Gather", "Gather"]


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
