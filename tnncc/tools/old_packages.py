"""Gives the packages that version 0.1 compiled the `profile` method that later ones have.

Each package carries the runtime of its day, so a tool may use only its manifest and its public methods. This is the one
exception. It is safe because those runtimes are released and will never change, and a test builds a package with each.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tnncc.ir.types import Array
from tnncc.runtime.model import Profile


def profiler_of(model: Any) -> Callable[[Mapping[str, Array]], Profile]:
    return model.profile if hasattr(model, "profile") else functools.partial(_profile, model)


def _profile(model: Any, inputs: Mapping[str, Array]) -> Profile:
    call, arrays = model._prepare([inputs[x.name] for x in model.inputs])
    steps = getattr(call, "variant", call).steps  # before symbolic sizes, a call was its variant
    clock = np.zeros(len(steps) + 1, np.int64)
    model._forward(call, arrays, clock)
    return Profile(steps, np.diff(clock) / 1e9)
