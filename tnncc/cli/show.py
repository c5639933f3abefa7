"""Print a model's layers, shapes, parameters, operations and memory, or draw its graph.

examples:
  tnncc show resnet50.onnx
  tnncc show resnet50.onnx --after fuse-residuals -o resnet50.svg
"""

import argparse
from collections.abc import Iterator

from tnncc.cli import options, packages, report, values
from tnncc.errors import Error
from tnncc.ir.graph import Graph
from tnncc.passes import pipeline
from tnncc.tools import show as tool


def declare(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, packages.MODEL_OR_PACKAGE)
    help = "draw the graph as .dot or, with Graphviz, as .svg"
    parser.add_argument("-o", "--output", type=values.ending(*tool.DRAWN_FORMATS), metavar="FILE", help=help)
    stage = parser.add_mutually_exclusive_group()
    stage.add_argument("--before", metavar="PASS", help="as the pipeline hands it to this pass (default: as read)")
    stage.add_argument("--after", metavar="PASS", help="as this pass leaves it; `tnncc opt --help` lists the passes")
    options.add_target(parser)
    options.add_preprocessing(parser)
    options.add_int8(parser)
    report.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    if packages.names_a_package(arguments):
        if arguments.output:
            raise Error(f"{arguments.model} is compiled, and keeps no graph: draw the model's own file")
        return report.emit(arguments, tool.describe_package(arguments.model), _print)
    graph = _graph(arguments)
    if arguments.output:
        tool.draw(graph, arguments.output)
    report.emit(
        arguments, tool.describe_graph(graph), (lambda _: print(arguments.output)) if arguments.output else _print
    )


def _graph(arguments: argparse.Namespace) -> Graph:
    passes = options.whole_pipeline(arguments)
    if name := arguments.before or arguments.after:
        wanted = pipeline.named(name)
        if len(wanted) != 1:
            raise Error(f"'{name}' is not one pass of the pipeline")
        if wanted[0] not in passes:
            raise Error(f"the pass '{name}' only runs for int8: add --int8 DIR")
        stop = passes.index(wanted[0]) + bool(arguments.after)
    else:
        stop = passes.index(pipeline.LOWER[0]) if arguments.int8 else 0
    graph = options.load_preprocessed(arguments)
    return options.pass_manager(arguments, graph).run(graph, passes[:stop] or pipeline.named("infer-shapes"))


def _print(result: report.Report) -> None:
    sizes = {"parameters": "", "operations": "", "bytes": "B"}
    sizes = {key: unit for key, unit in sizes.items() if all(key in layer for layer in result["layers"])}
    is_package = "variants" in result
    rows = []
    for layer in result["layers"]:
        amounts = [report.amount(layer[key], unit) if layer[key] else "" for key, unit in sizes.items()]
        op = "  " * len(layer.get("inside", ())) + layer["op"]  # the body of a branch or a loop is indented
        rows.append([report.layer_names(layer["layers"]), op, layer["dtype"], report.shape(layer), *amounts])
    report.table(["layers", "op", "reads" if is_package else "type", "result", *(f">{key}" for key in sizes)], rows)
    totals = {side: _tensors(result[side]) for side in ("inputs", "outputs")}
    totals |= {key: report.amount(result[key]) for key in ("parameters", "operations") if key in result}
    totals |= {f"{kind}s": report.amount(result[f"{kind}_bytes"], "B") for kind in ("weight", "activation")}
    if sizes_line := "; ".join(dict.fromkeys(_dynamic_sizes(result["inputs"]))):
        totals["sizes"] = sizes_line
    if is_package:
        totals["pictures"] = "mean {mean}, scale {scale}".format(**_rounded(result["preprocessing"]))
        totals["pictures"] += ", BGR" if result["preprocessing"]["bgr"] else ", RGB"
        totals["pictures"] += f", {resize}" if (resize := result["preprocessing"].get("resize")) else ""
        variants = "; ".join(f"{each['isa']} for {_tensors(each['inputs'])}" for each in result["variants"])
        totals["compiled"] = f"{result['machine']}: {variants}"
    print("", *(f"{title:12}{report.printable(text)}" for title, text in totals.items()), sep="\n")


def _tensors(tensors: list[report.Report]) -> str:
    return ", ".join(f"{x['name']}: {report.tensor(x['dtype'], x.get('sizes', x['shape']))}" for x in tensors)


def _dynamic_sizes(inputs: list[report.Report]) -> Iterator[str]:
    for x in inputs:
        for name, typical, (least, most) in zip(x.get("sizes", ()), x["shape"], x.get("bounds", ())):
            if isinstance(name, str):
                yield f"{name} in {least}..{most}, counted as {typical}"


def _rounded(preprocessing: report.Report) -> dict[str, str]:
    return {key: ",".join(f"{number:g}" for number in preprocessing[key]) for key in ("mean", "scale")}
