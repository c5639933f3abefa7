"""Options and fixtures for all the tests. `harness` has the helpers."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402
from tnncc.targets.catalog import TYPICAL  # noqa: E402

# Test builds stay out of the user's own cache, and numpy's threads would only fight pytest's workers.
os.environ.setdefault("TNNCC_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "test-cache"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--refresh-goldens", action="store_true", help="rewrite what the golden files expect")
    parser.addoption("--cases", metavar="GLOB", help="run exactly the kernel cases whose names match")


@pytest.fixture(params=TYPICAL)
def target(request):
    """A core of each instruction set in turn, with a visible skip for one that runs neither natively nor emulated."""
    harness.skip_unless_runnable(TYPICAL[request.param])
    return TYPICAL[request.param]


@pytest.fixture
def arm64():
    """Skips the test unless arm64 packages can be cross-compiled and `harness.arm64_python` works."""
    if reason := harness.why_no_arm64():
        pytest.skip(reason)


@pytest.fixture
def armhf():
    """The same for 32-bit Arm and `harness.armhf_python`."""
    if reason := harness.why_not_emulated("armv7l"):
        pytest.skip(reason)
