"""ONNX's own node tests: each is answered rightly or refused clearly, and only for a reason that docs/ops.md gives."""

import dataclasses
import functools
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from node_cases import node_cases

import harness
import tnncc
from tnncc import driver
from tnncc.formats.onnx.node import OPS
from tnncc.targets.target import resolve_target

pytestmark = pytest.mark.filterwarnings("ignore:.*the model computes in:tnncc.TnnccWarning")

# Why a float32 case of a listed op may be refused. Each op's own reasons are in its table entry.
REASONS = {
    "BatchNormalization": "training mode",
    "Dropout": "training mode",
    "GridSample": "cubic sampling",
    "Mod": "only known at run time",
    "Pow": "only known at run time",
    "Scan": "opset 8's form",
}
# Its expected values count the cells that ceil_mode adds, and ONNX Runtime's do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
LONG_BORDERS = re.compile(r"pad.*(reflect|wrap)|(reflect|wrap).*pad")  # some are longer than their axis
CASES_PER_BUILD = 100


def as_onnx_runtime_has_it(case):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version, model.opset_import[0].version = 9, 19
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, case.inputs)


@functools.cache
def outcomes():
    """The cases that load, each with its simplified graph, and the others, each with its error."""
    loaded, refused = [], []
    for case in node_cases():
        if case.name == DISPUTED:
            case.expected = as_onnx_runtime_has_it(case)
        if "DFT" in case.kinds:  # its expected values are sums in float64, of terms that float32 rounds
            case.atol = float(np.finfo(np.float32).eps * np.abs(case.expected[0]).max())
        try:
            loaded.append((case, driver.simplified(case.load())))
        except tnncc.Error as error:
            refused.append((case, str(error)))
    return loaded, refused


def is_wrong(case, outputs):
    try:
        case.check(outputs)
    except AssertionError:
        return True
    return False


def is_excused(case, error):
    reasons = [REASONS[kind] for kind in case.kinds & REASONS.keys() if OPS[kind].exceptions]
    return any(reason in error for reason in reasons)


def test_no_wrong_answer_and_no_unstated_refusal():
    loaded, refused = outcomes()
    assert [case.name for case, graph in loaded if is_wrong(case, tnncc.interpret(graph, case.inputs))] == []
    promised = [(case, error) for case, error in refused if case.is_float32 and case.kinds <= OPS.keys()]
    assert [(case.name, error) for case, error in promised if not is_excused(case, error)] == []

    stated = re.search(r"With onnx (\S+), ([\d,]+) of its ([\d,]+)", (harness.ROOT / "docs/ops.md").read_text())
    if stated[1] == onnx.__version__:  # other versions have other cases
        assert stated.groups()[1:] == (f"{sum(not case.is_random for case, _ in loaded):,}", f"{len(node_cases()):,}")


def single_nodes():
    """A copy of each case that loads and is one node, with that node."""
    for case, _ in outcomes()[0]:
        if len(case.model.graph.node) == 1:
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            yield dataclasses.replace(case, model=model), model.graph.node[0]


def schema_of(case, node):
    return onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version)


def test_defaults_that_are_written_out_are_all_read():
    """Many tools write every attribute, so none of them may count as unread."""
    for case, node in single_nodes():
        given = {attribute.name for attribute in node.attribute}
        defaults = [attribute.default_value for attribute in schema_of(case, node).attributes.values()]
        if missing := [default for default in defaults if default.name and default.name not in given]:
            node.attribute.extend(missing)
            case.check(tnncc.interpret(case.load(), case.inputs))


def test_no_op_ignores_an_attribute_or_an_input_that_it_does_not_know():
    for case, node in {node.op_type: (case, node) for case, node in single_nodes()}.values():
        node.attribute.append(onnx.helper.make_attribute("novel", 1))
        with pytest.raises(tnncc.UnsupportedError, match="does not read attribute 'novel'"):
            case.load()
        node.attribute.pop()
        if node.input and (most := schema_of(case, node).max_input) < 100:
            node.input.extend([""] * (most - len(node.input)) + node.input[:1])
            with pytest.raises(tnncc.Error):
                case.load()


@pytest.mark.filterwarnings("ignore::tnncc.TnnccWarning")
@pytest.mark.slow
def test_no_wrong_answer_after_conversion_to_tnn(tmp_path):
    """TNN has no scalars, and fewer types, so only the numbers are compared."""
    converted, wrong = 0, []
    for case, graph in outcomes()[0]:
        if not (case.is_float32 and case.inputs):
            continue
        try:
            path, _ = tnncc.save(graph, tmp_path / "m.tnnproto")
        except tnncc.UnsupportedError:
            continue
        twin, converted = tnncc.load(path), converted + 1
        inputs = {x.name: case.inputs[source.name].reshape(x.shape) for x, source in zip(twin.inputs, graph.inputs)}
        results = zip(graph.outputs, tnncc.interpret(twin, inputs).values(), case.expected)
        wrong += [case.name] * is_wrong(case, {name: y.reshape(e.shape).astype(e.dtype) for name, y, e in results})
    assert wrong == []
    assert converted > 500


def with_free_sizes(cases):
    graphs = ((case, case.load_free()) for case, _ in cases if not LONG_BORDERS.search(case.name))
    return [(case, driver.simplified(graph)) for case, graph in graphs if graph and graph.input_sizes]


@pytest.mark.slow
def test_no_wrong_answer_with_free_sizes():
    """Whatever is read with free sizes can be lowered with them, too."""
    loaded = with_free_sizes(each for each in outcomes()[0] if "expanded" not in each[0].name)
    wrong, refused = [], []
    for case, graph in loaded:
        lowered = driver.lowered(graph, resolve_target().core)
        try:
            wrong += [case.name] * is_wrong(case, tnncc.interpret(lowered, case.inputs))
        except tnncc.ShapeError:
            refused.append(case.name)
    assert wrong == []
    # Their decay has a free size that comes to 1, and a free size does not broadcast.
    assert all("linear_attention" in name for name in refused) and len(refused) <= 6
    assert len(loaded) > 750


def that_fit_free_sizes(cases):
    """The test above says which do not."""
    fitting = []
    for case, graph in with_free_sizes(cases):
        try:
            tnncc.interpret(graph, case.inputs)
        except tnncc.ShapeError:
            assert "linear_attention" in case.name
        else:
            fitting.append((case, graph))
    return fitting


@pytest.mark.slow
@pytest.mark.parametrize("half", range(2))
@pytest.mark.parametrize("sizes", [list, that_fit_free_sizes], ids=["fixed", "free"])
def test_no_wrong_answer_when_compiled(half, sizes):
    loaded, core, wrong = sizes(outcomes()[0][half::2]), resolve_target().core, []
    for start in range(0, len(loaded), CASES_PER_BUILD):
        batch = loaded[start : start + CASES_PER_BUILD]
        graph = harness.merged({case.name: graph for case, graph in batch})
        results = harness.run_compiled(graph, core, harness.prefixed({case.name: case.inputs for case, _ in batch}))
        for case, part in batch:
            outputs = {name: np.asarray(results[f"{case.name}/{name}"]) for name in part.outputs}
            wrong += [case.name] * is_wrong(case, outputs)
    assert wrong == []
