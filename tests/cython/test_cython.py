"""The Cython of a small kernel of each kind, compared whole. `--refresh-goldens` rewrites it."""

import re
from pathlib import Path

import numpy as np
import pytest

from tnncc import driver
from tnncc.codegen.program.module import generate
from tnncc.ir.parser import parse_graph
from tnncc.ir.types import DTYPES
from tnncc.packaging.weights import WeightStore
from tnncc.passes.manager import Context, PassManager
from tnncc.targets.catalog import TYPICAL

GRAPHS = {
    "conv": """graph(%x: f32[1,3,2,5]) -> (%y) {
        %c = conv(%x, f32[8,3,1,3]@0, f32[8]@1) {pads = [0, 1, 0, 1]}  %y = relu(%c) }""",
    "depthwise": """graph(%x: f32[1,3,3,4]) -> (%y) {
        %y = conv(%x, f32[3,1,2,2]@0, f32[3]@1) {groups = 3} }""",
    "pool": """graph(%x: f32[1,4,3,3]) -> (%y) {
        %y = average_pool(%x) {kernel = [2, 2], stride = [2, 2], pads = [1, 1, 0, 0]} }""",
    "elementwise": """graph(%x: f32[3,37], %scale: f32[3,1]) -> (%y) {
        %scaled = mul(%x, %scale)  %y = clip(%scaled) {low = 0.0, high = 6.0} }""",
}


AMX_GRAPH = "graph(%x: f32[40,70]) -> (%y) { %d = dense(%x, f32[48,70]@0, f32[48]@1)  %y = relu(%d) }"


def source_of(text, isa, precision="f32"):
    graph = parse_graph(text, lambda seed, type: np.full(type.shape, seed + 1, DTYPES[type.dtype]))
    lowered = driver.lowered(driver.simplified(graph), TYPICAL[isa], PassManager(Context(precision=precision)))
    return generate(lowered, TYPICAL[isa], WeightStore().add).source


def check_golden(name, source, pytestconfig):
    path = Path(__file__).with_name(f"{name}.golden")
    if pytestconfig.getoption("--refresh-goldens"):
        path.write_text(source)
    assert source == path.read_text(), "if the change is meant, run pytest tests/cython --refresh-goldens"


@pytest.mark.parametrize("isa", ["avx2", "neon"])
@pytest.mark.parametrize("name", GRAPHS)
def test_emitted_cython(name, isa, pytestconfig):
    check_golden(f"{name}.{isa}", source_of(GRAPHS[name], isa), pytestconfig)


def test_emitted_cython_for_amx(pytestconfig):
    check_golden("dense.amx", source_of(AMX_GRAPH, "amx", "bf16"), pytestconfig)


@pytest.mark.parametrize("before", ["%r = relu(%x)", "%r = conv(%x, f32[16,16,1,1]@0, f32[16]@1)"])
def test_a_barrier_parts_the_filling_of_a_halo_from_the_kernel_that_reads_it(before):
    """This is no golden, so refreshing those cannot accept its loss."""
    text = f"""graph(%x: f32[1,16,3,3]) -> (%y) {{
        {before}  %y = conv(%r, f32[16,1,3,3]@2, f32[16]@3) {{pads = [1, 1, 1, 1], groups = 16}} }}"""
    stage = source_of(text, "avx2").partition("cdef bint stage")[2]
    calls = re.findall(r"(fill_halo|finish_step|depthwise)\w*\(", stage)
    assert calls[calls.index("fill_halo") :][:3] == ["fill_halo", "finish_step", "depthwise"]
