"""Runs the golden files: `<pass>/<case>.tnnir`. docs/ir.md describes them, and `--refresh-goldens` rewrites them."""

import ast
import importlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, assert_same_outputs
from memory_model import interpret_in_memory
from tnncc import driver
from tnncc.errors import Error
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.parser import parse_graph
from tnncc.ir.types import DTYPES
from tnncc.passes import pipeline
from tnncc.passes.manager import Context, Pass, PassManager
from tnncc.quantization.scheme import TNN_FILES, Scheme
from tnncc.targets.catalog import TYPICAL

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("*/*.tnnir"))
EXPECT = "// expect:\n"
SCHEMES = {"default": Scheme(), "for-tnn": Scheme(TNN_FILES), "tnn-min-max": Scheme.choose(TNN_FILES, "min_max")}


def noise(seed, type):
    """The data of `type@seed` in a case. Floats are eighths, so that folding them is exact on every machine."""
    integers = np.random.default_rng(seed).integers(-8, 9, type.shape)
    return (integers / 8 if type.dtype == "f32" else integers).astype(DTYPES[type.dtype])


def sample(graph, seed):
    """Floats span -8..8, which reaches past every clamp in the cases."""
    return {name: np.rint(x * 512) / 64 if x.dtype.kind == "f" else x for name, x in random_inputs(graph, seed).items()}


def assert_same_numbers(source, printed, weights, tolerance):
    def stored(offset, type):
        return np.frombuffer(weights, DTYPES[type.dtype], type.size, offset).reshape(type.shape)

    after = parse_graph(printed, stored)
    assert after.text() == printed
    before = PassManager().run(parse_graph(source, noise), [pipeline.infer_shapes])
    inputs = sample(before, 0)
    run = interpret_in_memory if all(node.type.layout for node in after.inputs) else interpret
    assert_same_outputs(run(after, inputs), interpret(before, inputs), tolerance)


def output_of(source):
    """What the passes print, which has been checked to compute what `source` does; or their error."""
    options = dict(
        re.findall(r"^// (pipeline|isa|precision|scheme|exclude|samples|tolerance): (.*)$", source, re.MULTILINE)
    )
    graph, weights, trace = parse_graph(source, noise), bytearray(), []
    scheme = replace(SCHEMES[options.get("scheme", "default")], exclude=frozenset(options.get("exclude", "").split()))
    context = Context(
        TYPICAL[options.get("isa", "generic")], options.get("precision", "f32"), scheme, trace=trace.append
    )
    if "samples" in options:
        context.observer = driver.interpreted_observer([sample(graph, seed) for seed in range(int(options["samples"]))])
    try:
        printed = PassManager(context).run(graph, pipeline.named(options["pipeline"])).text(weights)
    except Error as error:
        return f"// error: {error}\n"
    assert_same_numbers(source, printed, weights, float(options.get("tolerance", 1e-5)))
    return "".join(f"// {line}\n" for line in dict.fromkeys(trace)) + printed


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_golden(path, pytestconfig):
    source, _, expected = path.read_text().partition(EXPECT)
    assert path.parent.name in re.split(r"[,\s]+", source.partition("// pipeline:")[2].partition("\n")[0])
    actual = output_of(source)
    if pytestconfig.getoption("--refresh-goldens"):
        path.write_text(source + EXPECT + actual)
    else:
        assert actual == expected, "if the change is meant, run pytest tests/golden --refresh-goldens"


def test_every_pass_has_goldens():
    assert {path.parent.name for path in FILES} == set(pipeline.PASSES)


def promises(tree):
    """A regular expression for the whole line that each pattern, decline and diagnostic in a pass's source prints."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name, decorator_list=[ast.Call(func=ast.Name(id="pattern"))]):
                yield rf"// {name} at %\S+: fired"
            case ast.Call(func=ast.Attribute(attr="decline"), args=[message]):
                yield rf"// \w+ at %\S+: {spelled(message)}"
            case ast.Call(func=ast.Name(id="require" | "Error"), args=[*_, message]):
                yield f"// error: (.*: )?{spelled(message)}"


def spelled(message):
    parts = message.values if isinstance(message, ast.JoinedStr) else [message]
    return "".join(re.escape(part.value) if isinstance(part, ast.Constant) else ".+" for part in parts)


@pytest.mark.parametrize(
    "source", sorted(set((ROOT / "passes").glob("*.py")) - {ROOT / "passes/pipeline.py"}), ids=lambda path: path.name
)
def test_every_pattern_decline_and_diagnostic_has_a_golden(source):
    """Only a whole line counts, and only in the goldens of a pass that this file defines."""
    module = importlib.import_module(f"tnncc.passes.{source.stem}")
    own = {value.name for value in vars(module).values() if isinstance(value, Pass)}
    texts = [path.read_text().partition(EXPECT)[2] for path in FILES if path.parent.name in own]
    lines = [line for text in texts for line in text.splitlines()]
    wanted = promises(ast.parse(source.read_text()))
    assert [each for each in wanted if not any(re.fullmatch(each, line) for line in lines)] == []


@pytest.mark.parametrize(
    ("passes", "owner", "name", "broken"),
    [
        ("canonicalize", ops, "Relu", ops.Abs),
        ("assign-layouts", ops.Transpose, "view", lambda op, shape, layout: layout),
    ],
    ids=["rewrite", "layout"],
)
def test_refreshing_cannot_bless_a_wrong_pass(monkeypatch, passes, owner, name, broken):
    source = f"""// pipeline: infer-shapes, {passes}
    graph(%x: f32[3,3]) -> (%y) {{ %t = transpose(%x) {{order = [1, 0]}}  %y = clip(%t) {{low = 0.0}} }}"""
    output_of(source)
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match="outputs are wrong"):
        output_of(source)
