import pytest
from writer_cases import FLOAT, INT8, graph_of

import tnncc
from harness import assert_same_outputs
from tnncc.ir.interpreter import interpret, random_inputs


@pytest.mark.parametrize("case", FLOAT | INT8)
def test_what_is_written_reads_back_to_the_same_results(case, tmp_path):
    graph = graph_of((FLOAT | INT8)[case])
    proto, _ = tnncc.save(graph, tmp_path / "m.tnnproto")
    inputs = random_inputs(graph)
    assert_same_outputs(interpret(tnncc.load(proto), inputs), interpret(graph, inputs))
