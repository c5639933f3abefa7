"""Layers whose weights and pixels are both too many for the cache, so that they run in bands."""

from dataclasses import replace

import free_sizes
import precision_cases
import pytest
from amx_cases import EMULATED, REAL

import harness
from nets import Net
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.targets.target import resolve_target


def layers(net):
    """Their pixels end within a band and within a tile, and their filters within a panel."""
    floats, grid = net.tensor(2, 96, 17, 23), net.grid()
    return net.finish(
        [
            net.conv(floats, 136),
            net.conv(floats, 272, groups=2),
            net.conv(net.tensor(1031, 160), 72),
            net.qconv(net.tensor(1, 192, 29, 31, quant=grid), 136, to=grid),
        ]
    )


@pytest.mark.parametrize("net", [Net, free_sizes.FreeNet], ids=["fixed", "free"])
@pytest.mark.parametrize(
    ("core", "precision"),
    [(resolve_target().core, "f32"), (EMULATED, "bf16"), (REAL, "bf16")],
    ids=["native", "emulated", "amx"],
)
def test_bands(core, precision, net):
    harness.skip_unless_runnable(core)
    core, (graph, inputs) = replace(core, cache_bytes=16 << 10), layers(net(0))
    lowered = precision_cases.lowered(graph, core, precision)
    assert [node.op.schedule.band for node in lowered.with_op(ops.PackedConv)] == [256] * 4
    calls = [inputs, random_inputs(graph, sizes={size: size.typical // 2 + 1 for size in graph.input_sizes})]
    for call, outputs in zip(calls, harness.run_compiled(graph, core, calls, precision)):
        harness.assert_same_outputs(outputs, interpret(lowered, call), 1e-5)
