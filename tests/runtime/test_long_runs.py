"""The Dask example, and a short run of the soak command."""

import runpy
import shutil

import pytest
from PIL import Image

import tnncc
from harness import ROOT, native_python

FIXTURES = ROOT / "tests/fixtures/quantizer"


@pytest.fixture
def tiny(tmp_path):
    return tnncc.compile(FIXTURES / "tiny.tnnproto", tmp_path / "tiny", mean=128, scale=1 / 128)


def test_a_dask_cluster_classifies_a_folder(tiny, tmp_path):
    pytest.importorskip("distributed")
    pictures, model = shutil.copytree(FIXTURES / "calibration", tmp_path / "pictures"), tnncc.load_package(tiny).Model()
    expected = [f"{p.name}\t{model.run_image(Image.open(p))['output'].argmax()}" for p in sorted(pictures.iterdir())]
    (pictures / "notes.txt").write_text("no picture")
    lines = native_python(ROOT / "examples/dask_classify.py", tiny, pictures, "--workers", 2).stdout.splitlines()
    assert lines == [*expected, "notes.txt\tnot a readable picture"]


def test_a_short_soak_stays_flat(tiny):
    done = native_python(ROOT / "benchmarks/soak.py", tiny, "--calls", 1000, "--cycles", 100)
    assert done.stdout.endswith("usage stayed flat\n")


def test_the_soak_notices_a_leak(tmp_path):
    stays_flat, leaked = runpy.run_path(ROOT / "benchmarks/soak.py")["stays_flat"], []
    assert not stays_flat("leaks", lambda: leaked.append((tmp_path / "file").open("w")), 20)
    for file in leaked:
        file.close()
