import pytest
from web_helpers import small_network

import tnncc


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """`small_network`, as a plain `--target wasm` builds it. Copy it before changing it."""
    return tnncc.compile(small_network()[0], tmp_path_factory.mktemp("web") / "tiny", target="wasm")
