"""Chains of layers that run a few rows at a time. A small cache makes small images take that path."""

from dataclasses import replace

from conv_cases import chains

import harness
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.schedule import Gemm
from tnncc.quantization.scheme import Scheme


def test_chains_match_the_references(target):
    (floats, inputs), (source, int8_inputs) = chains(2), chains(1)
    int8 = driver.quantized(driver.simplified(source), Scheme(), driver.interpreted_observer([random_inputs(source)]))
    for graph, feed, cache_bytes, tolerance in ((floats, inputs, 64 << 10, 1e-5), (int8, int8_inputs, 24 << 10, 1e-6)):
        target = replace(target, cache_bytes=cache_bytes)
        found = [
            node.op for node in driver.lowered(driver.simplified(graph), target) if isinstance(node.op, ops.Strips)
        ]
        assert len(found) == 2 and max(len(chain.stages) for chain in found) == 3
        harness.assert_same_outputs(harness.run_compiled(graph, target, feed), interpret(graph, feed), tolerance)
    # The default method's weights let every x86 instruction set take four bytes a step.
    depths = {s.schedule.depth for c in found for s in c.stages if isinstance(getattr(s, "schedule", None), Gemm)}
    assert depths == {max(each.depth for each in target.isa.microkernels)} or depths == {4, 8}  # i8mm, but for the stem
