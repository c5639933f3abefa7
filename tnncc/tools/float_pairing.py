"""Pairs a quantized model's inputs and outputs with those of the float model that it was made from."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from tnncc.errors import Error
from tnncc.files import read_bytes, read_text
from tnncc.formats.tnn.proto import parse_proto
from tnncc.formats.tnn.reader import sibling
from tnncc.formats.tnn.writing.names import Names
from tnncc.formats.tnnir import read_tnnir
from tnncc.ir.graph import Graph


def input_names(path: Path) -> list[str]:
    """A model's inputs, which loading it would not tell if one has a dynamic shape. Loading reports a bad file."""
    with suppress(Error):
        match path.suffix.lower():
            case ".onnx":
                return _onnx_input_names(path)
            case ".tnnir":
                return [x.name for x in read_tnnir(path).inputs]
            case ".tnnproto":
                return list(parse_proto(read_text(path)).inputs)
            case ".tnnmodel":
                return input_names(sibling(path, ".tnnproto"))
    return []


def _onnx_input_names(path: Path) -> list[str]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load_model_from_string(read_bytes(path)).graph
    except (DecodeError, UnicodeDecodeError):
        return []
    return [x.name for x in graph.input if isinstance(x.name, str)]


def spellings(names: Iterable[str], others: Collection[str], is_input: bool) -> dict[str, str]:
    """Each of the float model's `names` as it is among the `others`: TNN's files turn `input:0` into `input_0`."""
    tnn = Names()
    in_tnn = {name: tnn.claim(name, is_input) for name in names}
    return in_tnn if others and set(others) <= set(in_tnn.values()) else {name: name for name in in_tnn}


def rename_like(floats: Graph, quantized: Graph) -> None:
    inputs = spellings([x.name for x in floats.inputs], [x.name for x in quantized.inputs], is_input=True)
    for x in floats.inputs:
        floats.rename(x, inputs[x.name])
    outputs = spellings(floats.outputs, quantized.outputs, is_input=False)
    floats.outputs = {outputs[name]: y for name, y in floats.outputs.items()}
