"""The Cython of a small kernel of each kind, compared whole. `--refresh-goldens` rewrites it."""

from pathlib import Path

import numpy as np
import pytest

from tnncc import driver
from tnncc.codegen.program.module import generate
from tnncc.ir.parser import parse_graph
from tnncc.ir.types import DTYPES
from tnncc.packaging.weights import WeightStore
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


@pytest.mark.parametrize("isa", ["avx2", "neon"])
@pytest.mark.parametrize("name", GRAPHS)
def test_emitted_cython(name, isa, pytestconfig):
    graph = parse_graph(GRAPHS[name], lambda seed, type: np.full(type.shape, seed + 1, DTYPES[type.dtype]))
    source = generate(driver.lowered(driver.simplified(graph), TYPICAL[isa]), TYPICAL[isa], WeightStore().add).source
    path = Path(__file__).with_name(f"{name}.{isa}.golden")
    if pytestconfig.getoption("--refresh-goldens"):
        path.write_text(source)
    assert source == path.read_text(), "if the change is meant, run pytest tests/cython --refresh-goldens"
