"""tnncc compiles TNN and ONNX models into fast CPU kernels. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING

from tnncc._version import __version__
from tnncc.errors import BuildError, Error, FormatError, LimitError, ShapeError, TnnccWarning, UnsupportedError

# The compiler is imported on first use, so that the command line is ready for Ctrl-C before numpy loads.
_HOMES = {
    "Graph": "ir.graph",
    "GraphBuilder": "graph_builder",
    "compile": "api",
    "interpret": "ir.interpreter",
    "load": "api",
    "load_package": "packaging.loading",
    "quantize": "api",
    "save": "api",
}

if TYPE_CHECKING:
    from tnncc.api import compile, load, quantize, save
    from tnncc.graph_builder import GraphBuilder
    from tnncc.ir.graph import Graph
    from tnncc.ir.interpreter import interpret
    from tnncc.packaging.loading import load_package
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tnncc' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tnncc.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]


__all__ = [
    "BuildError",
    "Error",
    "FormatError",
    "Graph",
    "GraphBuilder",
    "LimitError",
    "ShapeError",
    "TnnccWarning",
    "UnsupportedError",
    "__version__",
    "compile",
    "interpret",
    "load",
    "load_package",
    "quantize",
    "save",
]
