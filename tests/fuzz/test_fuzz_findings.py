"""What the fuzzer has found, and a quick seeded run over cut files."""

import pytest
from fuzz_targets import TARGETS, proto

import harness
import tnncc

FINDINGS = {
    "matmul of a scalar": ("proto", proto("MatMul m 1 1 x y", shape="0")),
    "10,000 phases": ("proto", proto("Deconvolution up 1 1 x y 1 4 4 1 1 10000 1 0 0 1 -1 1 1 0")),
}
EMPTY = {
    "an empty output": ("proto", proto("StridedSliceV2 s 1 1 x y 1 1 1 1 1 1 1 1")),
    "an empty output in IR text": ("ir", b"// tnnir 1\ngraph(%x: f32[1]) -> (%y = f32[1,0]{}) {\n}\n"),
    "an empty input in IR text": ("ir", b"// tnnir 1\ngraph(%x: f32[1], %z: f32[3,0]) -> (%y = %x) {\n}\n"),
}


@pytest.mark.parametrize("name", FINDINGS)
def test_a_finding_gets_an_error_that_names_the_file(tmp_path, name):
    target, data = FINDINGS[name]
    with pytest.raises(tnncc.Error, match=r"m\.tnn"):
        TARGETS[target].run(data, tmp_path)


@pytest.mark.parametrize("name", EMPTY)
def test_an_empty_tensor_compiles(tmp_path, name):
    target, data = EMPTY[name]
    (path := tmp_path / f"m.tnn{target}").write_bytes(data)
    graph = tnncc.load(path, random_weights=target == "proto")
    assert not all(node.type.size for node in graph)
    harness.assert_compiles_right(graph, "generic")


def test_weights_that_are_cut_anywhere_are_refused(tmp_path):
    for seed in TARGETS["model"].seeds():
        TARGETS["model"].run(seed, tmp_path)
        for length in range(0, len(seed), 3):
            with pytest.raises(tnncc.Error, match=r"m\.tnn"):
                TARGETS["model"].run(seed[:length], tmp_path)
