"""What every engine is given, and how near to the float result its own must be for its speed to count."""

from pathlib import Path

import engines
import networks
import numpy as np
import onnx
from accuracy import PREPROCESSING
from PIL import Image

import tnncc
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.sizes import typical
from tnncc.passes.integer_products import multiplies_bytes

# Relative L2 error against the float result. For int8 it only tells a working model from a broken one.
TOLERANCE = {"fp32": 2e-3, "fp16": 5e-2, "bf16": 0.1, "int8": 0.5}


def pictures(shape: tuple[int, ...], count: int) -> list[np.ndarray]:
    """Seeded noise in 0..1 with some structure: blocks of colour under grain."""
    rng = np.random.default_rng(0)
    blocks = [np.arange(extent) // 16 if extent > 4 else np.arange(extent) for extent in shape]
    coarse = (rng.random([index[-1] + 1 for index in blocks])[np.ix_(*blocks)] for _ in range(count))
    return [(0.8 * colours + 0.2 * rng.random(shape)).astype(np.float32) for colours in coarse]


def photographs(folder: Path, shape: tuple[int, ...], count: int) -> list[np.ndarray]:
    """The first of a folder, preprocessed as for ImageNet."""
    pixels = (Image.open(file).convert("RGB").resize(shape[:1:-1]) for file in sorted(folder.iterdir())[:count])
    values = ((np.asarray(each) - PREPROCESSING["mean"]) * PREPROCESSING["scale"] for each in pixels)
    return [np.ascontiguousarray(x.transpose(2, 0, 1)[None], np.float32) for x in values]


def network_file(name: str, work: Path) -> Path:
    path = work / f"{name}.onnx"
    if not path.exists():
        onnx.save(networks.MODELS[name](), path)
    return path


def float_result(model: Path, graph: tnncc.Graph, x: np.ndarray) -> np.ndarray:
    try:
        return engines.onnx_runtime(model, x.shape, "fp32", 1)(x)
    except ImportError as error:
        print(f"The reference is tnncc's interpreter, for want of ONNX Runtime: {error}")
        return next(iter(tnncc.interpret(graph, {graph.inputs[0].name: x}).values()))


class Workload:
    def __init__(
        self, name: str, model: Path, graph: tnncc.Graph, work: Path | None = None, photos: Path | None = None
    ) -> None:
        """`model` is an ONNX file in float, and `graph` is that file, loaded. Any input but the first gets ones."""
        self.name, self.model, self.shape = name, model, typical(graph.inputs[0].shape)
        self.input_name = graph.inputs[0].name
        self.stem = (work or model.parent) / f"{name}_{photos.name if photos else 'noise'}"  # of the peers' own files
        self.input, *self.calibration = photographs(photos, self.shape, 33) if photos else pictures(self.shape, 9)
        self.is_transformer = any(isinstance(node.op, ops.MatMul) for node in driver.simplified(graph))
        if graph.inputs[0].type.dtype == "i64":  # tokens
            self.input = np.random.default_rng(0).integers(1000, 2000, self.shape)
        self._order = np.sort if graph.measures else np.asarray  # boxes with equal scores come in any order
        self._is_touchy = bool(graph.measures) or multiplies_bytes(driver.simplified(graph))
        self.expected = self._order(float_result(model, graph, self.input).ravel())

    def tolerance(self, precision: str) -> float:
        """One last bit can make a dynamically quantized model round everything anew, or a detector pick other boxes."""
        return TOLERANCE["int8" if self._is_touchy else precision]

    def error(self, output: np.ndarray) -> float:
        return float(
            np.linalg.norm(self._order(output.ravel()) - self.expected) / max(np.linalg.norm(self.expected), 1e-3)
        )
