"""Lists a graph's layers with their sizes and costs, and draws it."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

from tnncc.errors import BuildError
from tnncc.files import write_files
from tnncc.ir import ops
from tnncc.ir.fitting import axes
from tnncc.ir.graph import Graph, Value
from tnncc.ir.memory import arena_bytes
from tnncc.ir.printer import shape_fields
from tnncc.ir.sizes import typical
from tnncc.ir.types import DTYPES, QUANTIZED
from tnncc.runtime.package import read_manifest

DRAWN_FORMATS = (".dot", ".svg")


def describe_graph(graph: Graph) -> dict[str, Any]:
    constants = [node.type for node in graph if node.is_constant]
    layers = [_describe(node) for node in graph.computed()]
    return {
        "inputs": [_input(node) for node in graph.inputs],
        "outputs": [_tensor(name, node) for name, node in graph.outputs.items()],
        "layers": layers,
        "parameters": sum(constant.size for constant in constants),
        "operations": sum(layer["operations"] for layer in layers),
        "weight_bytes": sum(constant.nbytes for constant in constants),
        "activation_bytes": arena_bytes(graph) if graph.addresses else _most_live_bytes(graph),
    }


def describe_package(folder: Path) -> dict[str, Any]:
    """Of its first variant, with a list of them all."""
    manifest = read_manifest(folder)
    first = manifest["variants"][0]
    return {
        "inputs": first["inputs"],
        "outputs": first["outputs"],
        "layers": first["steps"],
        "operations": sum(step["operations"] for step in first["steps"]),
        "weight_bytes": manifest["weights"]["bytes"],
        "activation_bytes": first["arena_bytes"],
        "machine": manifest["machine"],
        "preprocessing": manifest["preprocessing"],
        "metadata": manifest.get("metadata", {}),
        "variants": [{"isa": variant["isa"], "inputs": variant["inputs"]} for variant in manifest["variants"]],
    }


def _tensor(name: str, node: Value) -> dict[str, Any]:
    return {"name": name, **shape_fields(node.shape), "dtype": DTYPES[node.type.dtype].name}


def _input(x: Value) -> dict[str, Any]:
    bounds = {"bounds": [(axis.least, axis.most) for axis in axes(x.graph, x)]} if x.type.is_symbolic else {}
    return _tensor(x.name, x) | bounds


def _op_name(node: Value) -> str:
    return node.op.conv.mnemonic if isinstance(node.op, ops.PackedConv) else node.op.mnemonic


def _describe(node: Value) -> dict[str, Any]:
    return {
        "name": node.name,
        "layers": node.layer_names,
        "op": _op_name(node),
        **({"inside": [owner.name for owner in reversed(node.owners)]} if node.owner else {}),
        "reads": [x.name for x in node.operands if not x.is_constant],
        "dtype": node.type.dtype,
        **shape_fields(node.shape),
        "parameters": sum(x.type.size for x in node.operands if x.is_constant),
        "operations": typical(node.op.operations(node.operand_types, node.type)),
        "bytes": typical(node.type.nbytes),
    }


def _most_live_bytes(graph: Graph) -> int:
    """The memory that results need at once, if each has its own until its last use."""
    uses = Counter(operand for node in graph for operand in node.operands)
    live = most = 0
    for node in graph.computed():
        live += typical(node.type.nbytes)
        most = max(most, live)
        for x in node.operands:
            uses[x] -= 1
            live -= typical(x.type.nbytes) if x.is_computed and not uses[x] and not x.is_output else 0
    return most


def to_dot(graph: Graph) -> str:
    """Graphviz source. Nodes are numbered, so a model's names appear only inside quoted labels."""
    ids = {node: f"n{index}" for index, node in enumerate(graph)}
    lines = ["digraph model {", '  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=10]']
    lines.append("  edge [fontname=Helvetica, fontsize=9, color=gray40]")
    for node in graph.inputs:
        lines.append(f"  {ids[node]} [label={_label(node.name)}, shape=ellipse, fillcolor=white]")
    for node in graph.computed():
        weights = [str(x.type) for x in node.operands if x.is_constant and x.type.size > 1][:1]
        label = _label(_op_name(node), ", ".join(node.layer_names), *weights)
        lines.append(f"  {ids[node]} [label={label}, fillcolor={_colour(node)}]")
        lines += [
            f"  {ids[x]} -> {ids[node]} [label={_label(f' {x.type}')}]" for x in node.operands if not x.is_constant
        ]
    for index, (name, node) in enumerate(graph.outputs.items()):
        lines.append(f"  out{index} [label={_label(name)}, shape=ellipse, fillcolor=white]")
        lines += [] if node.is_constant else [f"  {ids[node]} -> out{index} [label={_label(f' {node.type}')}]"]
    return "\n".join([*lines, "}", ""])


def _colour(node: Value) -> str:
    if any(value.type.dtype in QUANTIZED for value in (node, *node.operands)):
        return "moccasin"
    return "lightblue" if isinstance(node.op, ops.Conv | ops.PackedConv | ops.ConvTranspose | ops.MatMul) else "gray95"


def _label(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    plain = ("".join(c if c.isprintable() else "?" for c in line[:80]) for line in lines)
    return '"' + "\\n".join(line.translate(escapes) for line in plain) + '"'


def draw(graph: Graph, path: Path) -> None:
    drawing = to_dot(graph).encode()
    if path.suffix.lower() == ".svg":
        if not shutil.which("dot"):
            raise BuildError("drawing an .svg needs Graphviz: run `apt install graphviz`, or write a .dot file")
        done = subprocess.run(["dot", "-Tsvg"], input=drawing, capture_output=True)
        if done.returncode:
            raise BuildError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
        drawing = done.stdout
    write_files({path: drawing})
