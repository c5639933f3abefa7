"""tnncc compiles TNN and ONNX models into fast CPU kernels. Only the names in `__all__` are public."""

from tnncc._version import __version__
from tnncc.api import compile, load, quantize, save
from tnncc.errors import BuildError, Error, FormatError, LimitError, ShapeError, TnnccWarning, UnsupportedError
from tnncc.graph_builder import GraphBuilder
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import interpret
from tnncc.packaging.loading import load_package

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
