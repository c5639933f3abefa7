from tnncc.errors import Error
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
    for node in graph:
        if node in selection.rounded:
            choose = blob_qparams if scheme.is_tnn_method else fitted_qparams
            qparams = choose(node, selection, context.statistics, scheme)
            node.known_type = node.type.replace(quant=widened(qparams) if node.name in scheme.wide else qparams)
