"""What `python -m NAME` runs: one input, whose outputs are compared with those of the compiler's reference."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np

from .model import Model
from .package import read_manifest


def main(model_class: type[Model], folder: Path) -> None:
    test, model = read_manifest(folder)["self_test"], model_class(seed=0)
    if fault := _fault(model, test):
        sys.exit(f"the self-test failed with {model.isa}: {fault}")
    print(f"the self-test passed with {model.isa}, threads={model.threads}")


def _fault(model: Model, test: dict[str, Any]) -> str | None:
    inputs = {
        x.name: np.resize(np.frombuffer(bytes.fromhex(given["pattern"]), x.dtype), given["shape"])
        for x, given in zip(model.inputs, test["inputs"])
    }
    for (name, y), expected in zip(model.run(inputs).items(), test["outputs"]):
        if not expected["places"]:
            continue
        if list(y.shape) != expected["shape"]:
            return f"{name!r} has another shape than the reference's"
        errors = y.reshape(-1)[expected["places"]].astype(np.float64) - expected["values"]
        if not np.square(errors).sum() <= expected["allowed"]:  # so that a NaN fails
            return f"{name!r} differs from the reference"
    return None
