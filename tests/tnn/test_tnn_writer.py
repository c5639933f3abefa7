import pytest
from writer_cases import FLOAT, INT8, graph_of

import tnncc
from harness import assert_same_outputs
from tnncc.formats.tnn.reader import read_proto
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
