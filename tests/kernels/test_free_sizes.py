"""One build serves every size: each is run at six, and must match the interpreter at all of them."""

import itertools
from dataclasses import replace

import free_sizes
import pytest
from families import FAMILIES

import harness
from tnncc import driver
from tnncc.codegen.program.module import generate
from tnncc.formats.tnnir import read_tnnir, write_tnnir
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.fitting import bind_sizes
from tnncc.ir.graph import Graph
from tnncc.ir.index import Size
from tnncc.ir.interpreter import interpret
from tnncc.ir.op import Input
from tnncc.ir.types import TensorType
from tnncc.packaging.weights import WeightStore
from tnncc.targets.catalog import TYPICAL
from tnncc.targets.target import resolve_target

NATIVE = resolve_target().core
KINDS = {"float": free_sizes.float_case, "int8": free_sizes.int8_case, "shrinking": free_sizes.shrinking_case}
every_kind = pytest.mark.parametrize("case", KINDS.values(), ids=KINDS)
every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def check_family(family, names, target):
    cases = free_sizes.cases_of(family, names, target.isa.lanes)
    assert sum(bool(graph.input_sizes) for graph, _ in cases.values()) >= len(names) / 4
    free_sizes.check(cases, target, family.tolerance)


@every_family
def test_core_cases(family):
    check_family(family, sorted(family.core), NATIVE)


@pytest.mark.slow
@every_family
def test_other_cases(family):
    check_family(family, sorted(family.cases.keys() - family.core), NATIVE)


@pytest.mark.slow
@every_family
def test_core_cases_in_turn_on_every_isa(family, target):
    """Each has a third of them, since one takes several times as long to build with free sizes."""
    cases = free_sizes.cases_of(family, sorted(family.core), target.isa.lanes)
    names = list(cases)[list(TYPICAL).index(target.name) % min(len(cases), 3) :: 3]
    free_sizes.check({name: cases[name] for name in names}, target, family.tolerance)


@pytest.mark.slow
def test_sizes_that_depend_on_the_data_on_every_isa(target):
    cases = free_sizes.cases_of(free_sizes.COUNTED, free_sizes.COUNTED.cases, target.isa.lanes)
    assert cases.keys() == free_sizes.COUNTED.cases.keys()
    free_sizes.check(cases, target, 1e-5)


def test_strips():
    net = free_sizes.FreeNet(0)
    x = net.conv(net.tensor(1, 3, 120, 70), 16, 3, stride=2, pads=1)
    case = net.finish(net.pool(ops.MaxPool, net.depthwise(net.conv(x, 24), 3, pads=1), 3, 2, 1))
    small_cache = replace(NATIVE, cache_bytes=64 << 10)
    assert any(node.produced_by(ops.Strips) for node in driver.lowered(driver.simplified(case[0]), small_cache))
    free_sizes.check({"strips": case}, small_cache, 1e-5)


@every_kind
@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 120))])
def test_a_free_graph_means_what_each_fixed_one_does_and_keeps_that_through_passes_text_and_code(case, seed, tmp_path):
    graph, inputs = case(seed)
    core = list(TYPICAL.values())[seed % len(TYPICAL)]
    lowered = driver.lowered(driver.simplified(graph), core)
    assert generate(lowered.copy(), core, WeightStore().add).table_words >= len(graph.input_sizes) + 2
    stored = read_tnnir(write_tnnir(lowered, tmp_path / "m.tnnir")[0])
    assert (stored.conditions, [x.type for x in stored.computed()]) == (
        lowered.conditions,
        [x.type for x in lowered.computed()],
    )
    for sample in free_sizes.samples(lowered, inputs)[1:4]:
        fixed = graph.copy(bind_sizes(graph, [x.shape for x in sample.values()]))
        harness.assert_same_outputs(interpret(stored, sample), interpret(fixed, sample), 1e-4)


@every_kind
def test_random_graphs(case):
    free_sizes.check({seed: case(seed) for seed in range(4)}, NATIVE, 1e-4)


@pytest.mark.slow
@every_kind
def test_random_graphs_on_every_isa(case, target):
    first = 1000 + 100 * list(TYPICAL).index(target.name)
    free_sizes.check({seed: case(seed) for seed in range(first, first + 8)}, target, 1e-4)


def test_hundreds_of_scratch_sizes_that_cannot_be_compared():
    """Each layer sorts a row of its own length, in a heap that is as long."""
    graph = Graph()
    for index in range(200):
        length = Size(f"n{index}", 2, 99, 9).index
        row = graph.add(Input(), [], TensorType((length,), "f32"), f"x{index}")
        graph.outputs[f"y{index}"] = Builder(graph)(ops.ArgReduce("max", 0, count=length), row)
    source = generate(driver.lowered(graph, NATIVE), NATIVE, WeightStore().add).source
    assert max(itertools.accumulate({"(": 1, ")": -1}.get(letter, 0) for letter in source)) < 20  # how deep calls nest
