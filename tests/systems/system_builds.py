"""The model that these tests build for each system, and the tools that run it."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import harness
import tnncc
from harness import run
from tnncc.host.zig import find_zig

PICTURES = {"mean": 120, "scale": 1 / 60, "resize": "letterbox"}
WINDOWS = harness.ROOT / "build/windows"
_WINE = {"WINEPREFIX": str(WINDOWS / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b"}


def classifier(height=24, width=24):
    rng, b = np.random.default_rng(0), tnncc.GraphBuilder()
    x = b.relu(b.conv(b.input("x", (1, 3, height, width)), rng.normal(0, 0.2, (16, 3, 3, 3)), padding=1))
    x = b.relu(b.conv(x, rng.normal(0, 0.1, (16, 16, 3, 3)), padding=1))
    return b.build({"scores": b.conv(b.max_pool(x, 4, stride=4), rng.normal(0, 0.2, (10, 16, 1, 1)))})


def in_int8(graph):
    samples = list(np.random.default_rng(0).uniform(-2, 2, (2, 1, 3, 24, 24)).astype(np.float32))
    return tnncc.quantize(graph, samples, for_tnn=False)


def zig_cc(target, *arguments, cwd):
    """With the flags of tnncc's own builds, since for any others zig would spend minutes on its C runtime again."""
    run(find_zig(), "cc", "-target", target, "-O2", "-g0", "-s", "-fPIC", *arguments, cwd=cwd)


def wine(*command, env=None, **options):
    if not (shutil.which("wine") and (WINDOWS / "python/ready").exists()):
        pytest.skip("Wine or its Python is missing: run scripts/setup-wine")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TNNCC"))}
    environment |= _WINE | {"LC_ALL": "C.UTF-8", "PYTHONIOENCODING": "utf-8"} | (env or {})
    options |= {"stdin": subprocess.DEVNULL, "encoding": "utf-8", "errors": "replace"}
    return run("wine", *command, env=environment, **options)


def windows_python(*arguments, **options):
    return wine(WINDOWS / "python/python.exe", *arguments, **options)
