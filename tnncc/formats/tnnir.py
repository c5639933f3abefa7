"""Our own lossless format: the IR's text, with its large constants in a file beside it or at its end."""

import base64
import binascii
import hashlib
import re
from pathlib import Path

import numpy as np

from tnncc.errors import FormatError, located
from tnncc.files import read_bytes, read_text, write_files
from tnncc.ir import ops
from tnncc.ir.control import Control
from tnncc.ir.graph import Graph
from tnncc.ir.op import Op
from tnncc.ir.parser import parse_graph
from tnncc.ir.record import Record
from tnncc.ir.schedule import Gemm, Winograd
from tnncc.ir.types import DTYPES, Array, TensorType

VERSION = 4

_HEADER = re.compile(r"^// tnnir (\d{1,9})(?:, weights ([0-9a-f]{64}))?[ \t]*$", re.MULTILINE)
_EMBEDDED = re.compile(r"^// data (\S*)[ \t]*$", re.MULTILINE)
_MOST_EMBEDDED = 1 << 20


def _weights_path(path: Path) -> Path:
    return path.with_suffix(".tnnweights")


def _oldest_format(graph: Graph) -> int:
    """That can hold the graph, so that earlier releases read as many files as they can."""
    if any(_is_for_the_web(schedule) for node in graph for _, schedule in node.op.algorithms):
        return 4
    has_new_sizes = any(size.grows or (size.least == 0 and size.bound is None) for size in graph.sizes)
    has_new_types = any(node.known_type and (node.type.dtype == "f64" or 0 in node.shape) for node in graph)
    if has_new_sizes or has_new_types or any(graph.checks.values()) or any(_needs_format_3(node.op) for node in graph):
        return 3
    return 2 if graph.sizes or graph.metadata or (graph.preprocessing and graph.preprocessing.resize) else 1


def _is_for_the_web(schedule: Record | None) -> bool:
    if isinstance(schedule, Gemm):
        return schedule.complements or schedule.ones_apart
    return isinstance(schedule, Winograd) and schedule.compact


def _needs_format_3(op: Op) -> bool:
    is_new_nms = isinstance(op, ops.Suppress) and op != ops.Suppress(op.room)
    is_new_op = isinstance(op, ops.Recurrent | ops.Uniform | ops.CumulativeSum | Control)
    return is_new_nms or is_new_op or any(schedule for _, schedule in op.algorithms)


def _text(graph: Graph, weights: bytearray) -> str:
    body = graph.text(weights)
    header = f"// tnnir {_oldest_format(graph)}"
    if weights:
        header += f", weights {hashlib.sha256(weights).hexdigest()}"
    return f"{header}\n{body}"


def to_text(graph: Graph) -> str:
    """The text alone. It holds the large constants too, if together they are small."""
    weights = bytearray()
    text = _text(graph, weights)
    return text + f"// data {base64.b64encode(weights).decode()}\n" if 0 < len(weights) <= _MOST_EMBEDDED else text


def write_tnnir(graph: Graph, path: Path) -> list[Path]:
    weights = bytearray()
    files: dict[Path, bytes | bytearray] = {path: _text(graph, weights).encode()}
    if weights:
        files[_weights_path(path)] = weights
    write_files(files)
    return list(files)


def read_tnnir(path: Path) -> Graph:
    with located(path):
        text = read_text(path)
        header = _HEADER.search(text)
        if header and int(header[1]) > VERSION:
            raise FormatError(f"it has format {header[1]}, and this tnncc reads up to {VERSION}: upgrade tnncc")
        weights = _read_weights(path, text, header[2]) if header and header[2] else b""

        def fetch(offset: int, type: TensorType) -> Array:
            if offset + type.nbytes > len(weights):
                raise FormatError(f"the data of {type}@{offset} is not in its weights")
            return np.frombuffer(weights, DTYPES[type.dtype], type.size, offset).reshape(type.shape).copy()

        return parse_graph(text, fetch)


def _read_weights(path: Path, text: str, digest: str) -> bytes:
    if embedded := _EMBEDDED.search(text):
        try:
            weights = base64.b64decode(embedded[1])
        except (binascii.Error, ValueError):
            raise FormatError("the data at its end is damaged") from None
    elif not _weights_path(path).exists():
        raise FormatError(f"its weights, {_weights_path(path)}, are missing: `tnncc opt -o` writes both files")
    else:
        with located(_weights_path(path)):
            weights = read_bytes(_weights_path(path))
    if hashlib.sha256(weights).hexdigest() != digest:
        raise FormatError("its weights are damaged, or belong to another graph")
    return weights
