"""Cases and helpers for half precision and bfloat16."""

from dataclasses import replace

import harness
from nets import Family
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret
from tnncc.passes.manager import Context, PassManager
from tnncc.targets import catalog
from tnncc.targets.catalog import TYPICAL
from tnncc.targets.x86 import AVX2, with_bf16

HALF_TOLERANCE = 0.015
LANES = 8
BETWEEN = Family(HALF_TOLERANCE)


def between(name, middle, channels=LANES + 3, size=(6, 7)):
    BETWEEN.add(name, lambda net: net.conv(middle(net, net.conv(net.tensor(2, 3, *size), channels)), 5))


between("max_pool", lambda net, x: net.pool(ops.MaxPool, x, 3, 2, 1), 4 * LANES + 1)
between("max_pool_below_a_vector", lambda net, x: net.pool(ops.MaxPool, x, 2, 2, 1, overhang=(1, 1)), 3)
between(
    "squeeze_and_excite", lambda net, x: net(ops.Mul(), x, net.conv(net.pool(ops.AveragePool, x, (6, 7)), LANES + 3))
)
between("hard_swish", lambda net, x: net(ops.HardSwish(), x), LANES)
between("leaky", lambda net, x: net(ops.PRelu(), net.pool(ops.MaxPool, x, 2), 0.1))
between("silu_twice_needed", lambda net, x: net(ops.Maximum(), net(ops.Silu(), x), net.conv(x, LANES + 3)))
between("softmax", lambda net, x: net(ops.Mul(), net(ops.Softmax(1), x), 8.0))
between("instance_norm", lambda net, x: net(ops.Standardize((2, 3)), x))
between("shuffle", lambda net, x: ops.shuffle_channels(net, x, 2), 2 * LANES + 2)
between("transpose", lambda net, x: net(ops.Transpose((0, 3, 2, 1)), x), size=(2, 2 * LANES + 1))
between("nearest", lambda net, x: net(ops.Resize((2, LANES + 3, 9, 9)), x))
between("linear", lambda net, x: net(ops.Resize((2, LANES + 3, 9, 9), "linear"), x))
between("linear_on_one_channel", lambda net, x: net(ops.Resize((2, 1, 9, 9), "linear"), x), 1)
between("padding", lambda net, x: net(ops.Pad((0, 1, 2, 0), (0, 0, 1, 3), value=1.5), x))
between("matmul", lambda net, x: net(ops.MatMul(), x, net(ops.Transpose((0, 1, 3, 2)), x)), 3, (LANES + 1, 16))
between("long_matmul", lambda net, x: net(ops.MatMul(), x, net(ops.Transpose((0, 1, 3, 2)), x)), 2, (3, 531))


BFLOAT_TOLERANCE = 0.03
REAL, _AVX2 = catalog.TYPICAL["avx512bf16"], catalog.TYPICAL["avx2"]
EMULATED = replace(_AVX2, isa=with_bf16(AVX2), per_cycle={**_AVX2.per_cycle, "vdpbf16ps": 2})

DIRECT = Family(BFLOAT_TOLERANCE)  # nothing in these is rounded but the operands
DIRECT.add("below_a_vector", lambda net: net.conv(net.tensor(1, 2, 3, 2), net.lanes - 1, 3, pads=1))
DIRECT.add("whole_vectors", lambda net: net.conv(net.tensor(2, 2 * net.lanes, 4, 6), 4 * net.lanes))
DIRECT.add("above_its_tiles", lambda net: net.conv(net.tensor(1, 6, 9, 31), 6 * net.lanes + 1, 3, stride=2, pads=1))
DIRECT.add("dense", lambda net: net.conv(net.tensor(15, 70), 35))
DIRECT.add("depthwise", lambda net: net.depthwise(net.tensor(1, net.lanes + 1, 7, 15), 3, pads=1))
DIRECT.add("odd_stem", lambda net: net.conv(net.tensor(2, 3, 15, 18), net.lanes + 3, 7, stride=2, pads=3))
DIRECT.add("odd_groups", lambda net: net.conv(net.tensor(1, 34, 5, 6), 10, 3, groups=2, dilation=2, pads=1))
DIRECT.add("winograd_in_float32", lambda net: net.conv(net.tensor(1, 64, 55, 55), 64, 3, pads=1))


def lowered(graph, core=TYPICAL["dotprod"], precision="f16"):
    return driver.lowered(driver.simplified(graph), core, PassManager(Context(precision=precision)))


def check(graph, inputs, core, tolerance=HALF_TOLERANCE, precision="f16"):
    outputs = harness.run_compiled(graph, core, inputs, precision)
    harness.assert_same_outputs(outputs, interpret(graph, inputs), tolerance)
    return outputs
