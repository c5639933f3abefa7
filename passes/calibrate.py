import warnings
from dataclasses import replace

from tnncc.errors import Error, TnnccWarning
from tnncc.ir.graph import Graph
from tnncc.passes.manager import Context, graph_pass
from tnncc.quantization.calibration.parameters import fitted_qparams, widened
from tnncc.quantization.calibration.statistics import gather_statistics
from tnncc.quantization.calibration.tnn_methods import blob_qparams
from tnncc.quantization.selection import select


@graph_pass("calibrate")
def calibrate(graph: Graph, context: Context) -> None:
    """Run the samples, and annotate each value that is to be int8 with its scales."""
    scheme, selection = context.scheme, select(graph, context.scheme)
    if context.statistics is None or not context.statistics.covers(selection):
        if context.observer is None:
            raise Error("calibrate needs samples: add --int8 DIR")
        context.statistics = gather_statistics(selection, scheme, context.observer)
    unseen = {
        node.owner for node in selection.observed if node.owner and not context.statistics.values[node.name].count
    }
    if unseen:
        names = ", ".join(sorted({repr(owner.layer_names[0]) for owner in unseen}))
        warnings.warn(f"no sample runs part of layer {names}, so that part stays in float", TnnccWarning, stacklevel=2)
        inside = {node.name for node in graph if not unseen.isdisjoint(node.owners)}
        context.scheme = scheme = replace(scheme, exclude=scheme.exclude | inside)
        selection = select(graph, scheme)
        if not context.statistics.covers(selection) and context.observer:
            context.statistics = gather_statistics(selection, scheme, context.observer)
    for node in graph:
        if node in selection.rounded:
            choose = blob_qparams if scheme.is_tnn_method else fitted_qparams
            qparams = choose(node, selection, context.statistics, scheme)
            node.known_type = node.type.replace(quant=widened(qparams) if node.name in scheme.wide else qparams)
