"""Writes a simplified graph, float or int8, as a `.tnnproto` and a `.tnnmodel`."""

import itertools
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tnncc.errors import ShapeError, TnnccWarning, UnsupportedError, located
from tnncc.files import write_files
from tnncc.formats.common.request import Request
from tnncc.formats.common.unsupported import refuse_layers
from tnncc.formats.tnn.model import SCALE_SUFFIX, LayerResource, Weights, print_model
from tnncc.formats.tnn.proto import LONGEST_FIELD, Layer, Proto, print_proto
from tnncc.formats.tnn.reader import build_graph
from tnncc.formats.tnn.writing import detection_layers, ends, int8_layers, integers, legalize, reshaping, scatters  # noqa: F401
from tnncc.formats.tnn.writing.draft import STORED, WRITERS, Blob, Draft, Line, copy_of, layer_of
from tnncc.formats.tnn.writing.names import Names
from tnncc.ir.fitting import other_sizes
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.rewrite import apply_patterns, fold
from tnncc.ir.sizes import typical
from tnncc.ir.types import Array

_HALVED = ("Convolution", "Deconvolution", "InnerProduct")
_FOLDED_BY_TNN = ("ReLU", "ReLU6", "Swish", "Sigmoid", "QuantizedReLU", "QuantizedAdd")
_LAYERS_SHOWN = 5


def write_tnn(graph: Graph, path: Path, half: bool) -> list[Path]:
    """With `half`, the weights of convolutions and dense layers are stored in half precision."""
    with located(f"cannot write {path}"):
        if graph.input_sizes:
            apply_patterns(graph := graph.copy(), [reshaping.pad_before_pooling])
        proto, weights = _translate(graph, half)
        contents: dict[Path, bytes | bytearray] = {
            path: print_proto(proto).encode("utf-8", "surrogateescape"),
            path.with_suffix(".tnnmodel"): print_model(weights),
        }
    write_files(contents)
    _report_sizes(graph, proto, weights)
    return list(contents)


def _translate(graph: Graph, half: bool) -> tuple[Proto, Weights]:
    counts = [("a size that depends on the data", layer_of(node)) for node in graph.measures]
    used = [*graph.inputs, *graph.computed(), *graph.outputs.values()]
    empty = [("an empty tensor", layer_of(node)) for node in used if typical(node.type.size) == 0]
    refuse_layers(dict.fromkeys(counts + empty), "TNN's format cannot express")
    symbolic = {node.name: node for node in graph if node.type.is_symbolic}
    graph = graph.copy({size: size.typical for size in graph.input_sizes})
    apply_patterns(graph, [fold] if symbolic else [])
    _report_types(graph)
    ends.widen_byte_ends(graph)
    ends.compute_constant_outputs(graph)
    apply_patterns(graph, [scatters.into_constant, scatters.wrap_places])
    apply_patterns(graph, [*int8_layers.PATTERNS, *integers.PATTERNS, *legalize.PATTERNS])
    draft = _draft(graph, symbolic)
    inputs = {x.name: draft[x] for x in graph.inputs}
    lines, outputs = _with_outputs(_needed(draft, graph), {name: draft[y] for name, y in graph.outputs.items()})
    lines += _readers_of_idle(inputs, lines)
    blobs, layers = _name(inputs, outputs, lines)

    proto = Proto({}, [blobs[y] for y in outputs.values()], [])
    proto.inputs = {blobs[draft[x]]: (draft[x].shape, STORED[x.type.dtype]) for x in graph.inputs}
    weights = Weights(constants={name: blob.data for blob, name in blobs.items() if blob.data is not None})
    for line, name in zip(lines, layers):
        params = [f"{p:.9g}" if isinstance(p, float | np.floating) else str(int(p)) for p in line.params]
        reads, writes = ([blobs[x] for x in side] for side in (line.inputs, line.outputs))
        proto.layers.append(Layer(line.type, name, reads, writes, params))
        if line.buffers:
            weights.records[name] = LayerResource(line.type, _halved(line) if half else line.buffers)
    for blob, buffers in int8_layers.blob_scales(lines).items():
        weights.records[blobs[blob] + SCALE_SUFFIX] = LayerResource("BlobScale", buffers)
    if any(record.buffers.get("zero", np.zeros(0)).any() for record in weights.records.values()):
        _warn("the model has zero points, which TNN's x86 and arm back ends ignore: only its reference device is right")
    return proto, weights


def _draft(graph: Graph, symbolic: Mapping[str, Value]) -> Draft:
    draft, refused = Draft(graph, symbolic), []
    for node in graph.computed():
        try:
            if type(node.op) not in WRITERS or getattr(node.op, "epilogue", None):
                raise UnsupportedError("")
            draft.blobs[node] = WRITERS[type(node.op)](draft, node)
        except UnsupportedError as form:
            refused.append((f"{node.op.mnemonic} {form}".strip(), layer_of(node)))
    boundary = [*((x.name, x) for x in graph.inputs), *graph.outputs.items()]
    refused += [("quantized input or output", name) for name, x in boundary if x.type.is_quantized]
    refuse_layers(dict.fromkeys(refused), "TNN's format cannot express")
    return draft


def _report_sizes(graph: Graph, proto: Proto, weights: Weights) -> None:
    if not graph.input_sizes:
        return
    shapes = ", ".join(f"'{name}': {list(shape)}" for name, (shape, _) in proto.inputs.items())
    if pools := [layer_of(node) for node in graph if reshaping.keeps_first_pads(node)]:
        cause = f"TNN's pooling in '{pools[0]}' keeps the padding of its first shape"
    elif not _follows_sizes(graph, proto, weights):
        cause = "TNN's layers cannot follow the dynamic sizes"
    else:
        return
    _warn(f"the files work only at {shapes}, as {cause}: --input-shape chooses another")


def _follows_sizes(graph: Graph, proto: Proto, weights: Weights) -> bool:
    """The files hold one shape. Whether TNN can reshape them shows when they are read back and run at another."""
    inputs = random_inputs(graph, sizes=other_sizes(graph))
    shapes = {name: x.shape or (1,) for name, x in zip(proto.inputs, inputs.values())}
    try:
        read_back = build_graph(proto, weights, Request(shapes))
    except (ShapeError, UnsupportedError):
        return False
    feed = {x.name: array.reshape(x.shape) for x, array in zip(read_back.inputs, inputs.values())}
    return all(map(_are_close, interpret(read_back, feed).values(), interpret(graph, inputs).values()))


def _are_close(actual: Array, expected: Array) -> bool:
    if actual.size != expected.size:
        return False
    expected = expected.ravel().astype(np.float64)
    allowed = 0.05 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual.ravel(), expected, rtol=0, atol=allowed, equal_nan=True)


def _needed(draft: Draft, graph: Graph) -> list[Line]:
    wanted, lines = {draft[y] for y in graph.outputs.values()}, []
    for line in reversed(draft.lines):
        if not wanted.isdisjoint(line.outputs):
            wanted.update(line.inputs)
            lines.append(line)
    return lines[::-1]


def _with_outputs(lines: list[Line], outputs: dict[str, Blob]) -> tuple[list[Line], dict[str, Blob]]:
    """Each output needs a blob of its own that a layer makes, and that TNN does not fuse away when it loads."""
    outputs, result, counts = dict(outputs), [], Counter(outputs.values())
    made = {line.output for line in lines}

    def copy_out(blob: Blob) -> None:
        for name in [name for name, y in outputs.items() if y is blob]:
            result.append(copy_of(blob))
            outputs[name] = result[-1].output

    for line, following in itertools.zip_longest(lines, lines[1:]):
        result.append(line)
        # TNN folds the next line into a convolution without asking whether the result is still wanted.
        may_fuse = line.is_quantized or line.type in ("Convolution", "Deconvolution")
        if counts[line.output] > 1 or (may_fuse and following and following.type in _FOLDED_BY_TNN):
            copy_out(line.output)
    for blob in [blob for blob in counts if blob not in made]:
        copy_out(blob)
    return result, outputs


def _readers_of_idle(inputs: dict[str, Blob], lines: list[Line]) -> list[Line]:
    """TNN crashes on an input that no layer reads."""
    read = {blob for line in lines for blob in line.inputs}
    return [copy_of(blob) for blob in inputs.values() if blob not in read]


def _name(inputs: dict[str, Blob], outputs: dict[str, Blob], lines: list[Line]) -> tuple[dict[Blob, str], list[str]]:
    """The names of all blobs and of each line. Inputs and outputs choose first."""
    blob_names, layer_names = Names(), Names()
    blobs: dict[Blob, str] = {}
    for what, side in (("input", inputs), ("output", outputs)):
        blobs |= {blob: blob_names.claim(name, what == "input") for name, blob in side.items()}
        _report_names(what, {name: blobs[blob] for name, blob in side.items() if blobs[blob] != name}, len(side))
    crowded = [
        line
        for line in lines
        if sum(len(x.stem.encode(errors="replace")) + 4 for x in line.inputs) > LONGEST_FIELD // 2
    ]
    shortened = {blob for line in crowded for blob in line.inputs}
    for blob in (blob for line in lines for blob in (*line.inputs, *line.outputs)):
        if blob not in blobs:
            blobs[blob] = blob_names.claim("part" if blob in shortened else blob.stem)
    # A layer with weights is the one that people mean by its name, and not a Pad or Reshape made for it.
    layers = {line: layer_names.claim(line.stem) for line in sorted(lines, key=lambda line: not line.buffers)}
    _report_names("layer", layer_names.changed, _LAYERS_SHOWN)
    return blobs, [layers[line] for line in lines]


def _halved(line: Line) -> dict[str, Array]:
    """Weights too large for half precision stay as they are."""
    if line.type not in _HALVED or np.abs(line.buffers["weights"]).max() > np.finfo(np.float16).max:
        return line.buffers
    return line.buffers | {"weights": line.buffers["weights"].astype(np.float16)}


def _report_names(what: str, changes: Mapping[str, str], shown: int) -> None:
    if changes:
        listed = ", ".join(f"{old!r} to {new!r}" for old, new in itertools.islice(changes.items(), shown))
        rest = f" and {len(changes) - shown} more" if len(changes) > shown else ""
        _warn(f"renamed what TNN forbids as the name of {'a' if what == 'layer' else 'an'} {what}: {listed}{rest}")


def _report_types(graph: Graph) -> None:
    for name, x in [*((x.name, x) for x in graph.inputs), *graph.outputs.items()]:
        held = x.type.bare.replace(shape=x.shape or (1,), dtype=ends.dtype_at_ends(x.type.dtype), quant=None)
        if held != x.type.bare and not x.type.is_quantized:
            _warn(f"TNN has no {x.type}, so '{name}' becomes {held}")


def _warn(message: str) -> None:
    warnings.warn(message, TnnccWarning, stacklevel=2)
