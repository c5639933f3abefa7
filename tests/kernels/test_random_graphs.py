"""On random graphs, in float and in int8, compiling changes no result. A wrong output's name starts with its seed."""

import random

import pytest
from random_graphs import STEPS, RandomInt8Net, RandomNet

import harness
from tnncc import driver
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.quantization.scheme import OUR_KERNELS, TNN_FILES, Scheme
from tnncc.targets.catalog import TYPICAL
from tnncc.targets.target import resolve_target

FLOAT_TOLERANCE = 1e-4


def float_case(seed):
    return RandomNet(seed).grow(STEPS)


def int8_case(seed):
    graph, inputs = RandomInt8Net(seed).grow(STEPS)
    observer = driver.interpreted_observer([random_inputs(graph, sample) for sample in (1, 2)])
    graph = driver.simplified(graph)
    wide = frozenset(node.name for node in graph if random.Random(f"{seed} {node.name}").random() < 0.6)
    schemes = Scheme(OUR_KERNELS), Scheme(TNN_FILES), Scheme(OUR_KERNELS, wide=wide, may_promote=False)
    return driver.quantized(graph, schemes[seed % 3], observer), inputs


every_kind = pytest.mark.parametrize("case", [float_case, int8_case], ids=["float", "int8"])


def check_compiled(case, seeds, target):
    graphs, inputs = (dict(zip(seeds, parts)) for parts in zip(*map(case, seeds)))
    harness.assert_compiles_right(harness.merged(graphs), target, harness.prefixed(inputs), FLOAT_TOLERANCE)


def check_lowered(case, seed):
    graph, inputs = case(seed)
    lowered = driver.lowered(driver.simplified(graph), list(TYPICAL.values())[seed % len(TYPICAL)])
    harness.assert_same_outputs(interpret(lowered, inputs), interpret(graph, inputs), FLOAT_TOLERANCE)


@every_kind
@pytest.mark.parametrize("seed", range(30))
def test_passes_change_no_result(case, seed):
    check_lowered(case, seed)


@every_kind
def test_compiled_equals_interpreted(case):
    check_compiled(case, range(5), resolve_target().core)


@pytest.mark.slow
@every_kind
@pytest.mark.parametrize("seed", range(30, 500))
def test_passes_change_no_result_on_many(case, seed):
    check_lowered(case, seed)


@pytest.mark.slow
@every_kind
def test_compiled_equals_interpreted_on_many(case, target):
    first = 1000 + 100 * list(TYPICAL).index(target.name)
    check_compiled(case, range(first, first + 20), target)
