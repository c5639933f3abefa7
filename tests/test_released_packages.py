"""Every command that takes a package works on one from each release. Those are built here from git's history."""

import io
import json
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

import tnncc
from harness import ROOT, cli, native_python
from tnncc.runtime.package import read_manifest

RELEASES = ["18f6118", "4eda1ca"]
FIXTURES = ROOT / "tests/fixtures/quantizer"


@pytest.fixture(scope="module", params=RELEASES)
def package(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have commit {request.param}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    for part in ("passes", "runtime"):  # as an installation has them
        (folder / part).rename(folder / "tnncc" / part)
    options = ["--isa", "generic", "--mean", "128", "--scale", "0.0078125", "-o", "tiny"]
    native_python("-m", "tnncc", "compile", FIXTURES / "tiny.tnnproto", *options, cwd=folder)
    assert read_manifest(folder / "tiny")["compiler"] == "0.1.0" != tnncc.__version__
    return folder / "tiny"


def report(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def test_run(package, tmp_path):
    stored = np.load(FIXTURES / "expected.npz")
    np.save(tmp_path / "x.npy", stored["input"][0])
    cli("run", package, tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), stored["tiny"][0], atol=1e-5)
    (result,) = report("run", package, FIXTURES / "calibration/00.png", "--top", 3)["results"]
    assert len(result["outputs"]["output"]["top"]) == 3


def test_bench(package):
    result = report("bench", package, "--seconds", 0.01, "--layers", "--threads", 1)
    steps = read_manifest(package)["variants"][0]["steps"]
    assert [row["layers"] for row in result["layers"]] == [step["layers"] for step in steps]
    assert result["median_ms"] > 0 and sum(row["ms"] for row in result["layers"]) > 0


def test_show(package):
    assert "compiled" in cli("show", package).stdout
    assert report("show", package)["inputs"][0]["shape"] == [1, 3, 48, 48]


def test_a_new_package_replaces_it_and_leaves_none_of_its_files(package, tmp_path):
    folder = shutil.copytree(package, tmp_path / "tiny", ignore=shutil.ignore_patterns("__pycache__"))
    tnncc.compile(FIXTURES / "tiny.tnnproto", folder)
    assert sorted(path.name for path in folder.iterdir()) == read_manifest(folder)["files"]
