"""Cores that run AMX's kernels, and cases at the edges of its blocks, chunks and panels."""

from dataclasses import replace
from pathlib import Path

from attention_cases import attend, operands
from precision_cases import BFLOAT_TOLERANCE

from nets import Family
from tnncc.ir import ops
from tnncc.targets import x86
from tnncc.targets.catalog import TYPICAL, runs_here


def _insisting(core):
    """With vector units so slow that every layer takes AMX if it can."""
    return replace(core, per_cycle={name: 16 if name.startswith("tdp") else 0.001 for name in core.per_cycle})


def _in_software():
    """On the widest vectors that this CPU has."""
    plain = x86.AVX512BW if runs_here(x86.AVX512BW) else x86.AVX2
    isa = x86.with_amx(x86.with_bf16(plain))
    *others, declarations = isa.headers
    isa = replace(isa, headers=(*others, str(Path(__file__).with_name("amx_in_software")), declarations))
    return replace(TYPICAL["amx"], isa=isa, per_cycle=TYPICAL["amx"].per_cycle | TYPICAL[plain.name].per_cycle)


EMULATED, REAL = _insisting(_in_software()), _insisting(TYPICAL["amx"])

BYTES, BFLOAT = Family(tolerance=0), Family(BFLOAT_TOLERANCE)


def layer(name, shape, filters, kernel=1, core=False, **options):
    def on_bytes(net):
        x = net.tensor(*shape, quant=net.grid("u8", 119))
        return net.qconv(x, filters, kernel, to=net.grid("i8", -7, filters), **options)

    BYTES.add(name, on_bytes, core)
    if "weight_zero" not in options:
        BFLOAT.add(name, lambda net: net(ops.Relu(), net.conv(net.tensor(*shape), filters, kernel, **options)), core)


layer("one_block_below_a_step", (1, 3, 3, 5), 15)
layer("whole_tiles", (1, 128, 4, 16), 64)
layer("an_odd_block_that_moves_back", (1, 64, 1, 35), 33, core=True)
layer("unequal_chunks", (2, 131, 3, 6), 49, core=True)
layer("joined_rows", (2, 64, 7, 7), 17, 3, core=True, pads=1)
layer("strided_rows", (1, 64, 9, 37), 32, 3, stride=2, pads=1)
layer("stem", (1, 3, 15, 40), 40, 7, core=True, stride=2, pads=3)
layer("dilated", (1, 10, 6, 20), 16, 3, dilation=2, pads=2)
layer("groups", (1, 18, 5, 6), 3 * 35, 3, core=True, groups=3, pads=1)
layer("weight_zero_points", (1, 70, 5, 9), 2 * 19, core=True, groups=2, weight_zero=90)
layer("weights_outermost", (1, 384, 5, 7), 2 * 193, core=True)
layer("weights_outermost_in_groups", (1, 768, 3, 7), 2 * 193, groups=2)
layer("dense", (50, 100), 70)
layer("dense_of_one_row", (1, 65), 3)


@BYTES.core_case
def residual_in_place(net):
    """A row that two blocks share would get the residual twice."""
    x = net.qconv(net.tensor(1, 8, 5, 7, quant=net.grid()), 20, to=net.grid())
    y = net.qconv(net.qconv(x, 20, to=net.grid()), 20, to=net.grid(), residual=x)
    return net.qconv(y, 5, to=None)


def attention(name, *sizes, core=False):
    BFLOAT.add(f"attention_{name}", lambda net: attend(net, *operands(net, 1, *sizes)), core)


attention("of_whole_tiles", 32, 96, 64, 32)
attention("above_its_tiles", 49, 131, 35, 33, core=True)
attention("above_its_block_of_keys", 97, 2 * 192 + 33, 32, 16)
attention("below_its_tiles", 5, 7, 3, 4)


def product(name, height, depth, width, core=False):
    def build(net):
        left, right = net.conv(net.tensor(height, 4), depth), net.conv(net.exactly(depth, 4), width)
        return net.conv(net(ops.MatMul(), left, right), 4)

    BFLOAT.add(f"product_{name}", build, core)


product("of_whole_tiles", 32, 64, 32)
product("above_its_tiles", 49, 35, 53, core=True)
