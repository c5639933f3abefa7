"""Turns a float graph with annotated scales into an int8 one."""

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.rewrite import Rewriter, apply_patterns
from tnncc.ir.types import Quant
from tnncc.passes.fuse_quantized import PATTERNS
from tnncc.passes.manager import Context, graph_pass
from tnncc.quantization.scheme import Destination
from tnncc.quantization.selection import is_excluded, is_quantizable, sole_clamp
from tnncc.quantization.weights.quantize import quantize_weights
from tnncc.schedules.products import repays_packing

# Their formulas are exact already, and the rules that fuse convolutions must recognise them.
_PLAIN = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Relu, ops.Clip, ops.PRelu, ops.Maximum, ops.Minimum, ops.Exact)
_COARSE: dict[type, ops.Elementwise] = {ops.Silu: ops.CoarseSilu(), ops.Gelu: ops.CoarseGelu()}


@graph_pass("lower-int8")
def lower_int8(graph: Graph, context: Context) -> None:
    """Quantize the weights, with their inputs' scales folded in, and convert only where int8 meets float."""
    scheme, destination, rw = context.scheme, context.scheme.destination, Rewriter(graph)
    qparams_of = {node: node.type.quant for node in graph if node.type.quant and node.type.dtype == "f32"}
    qparams_of = {node: qparams for node, qparams in qparams_of.items() if not node.is_constant}
    convs = [
        node
        for node in graph
        if is_quantizable(node, scheme) and node.operands[0] in qparams_of
        if destination.float_results or node in qparams_of or sole_clamp(node) in qparams_of
    ]
    for node in qparams_of:
        node.known_type = node.type.bare
    feeding, fed = graph.upstream(qparams_of), graph.downstream(convs)

    for node in graph:
        rw.focus(node)
        result = node
        if node in convs:
            result = _lower_conv(node, rw, context)
        elif isinstance(node.op, ops.MatMul):
            is_between = node in feeding and node in fed and not is_excluded(node, scheme)
            gains = destination.has_bfloat and repays_packing(node.operands[0].type, node.type)
            node.op = node.op.replace(tolerates_bfloat=is_between and gains)
        elif node in feeding and destination.exact_functions:
            result = _make_exact(node, rw)
        if qparams := qparams_of.get(node):
            # A reader gets the rounded value if it is rounded at its source, or if the reader is in int8 itself.
            readers = [user for user in result.users if node in fed or user in convs or user in qparams_of]
            _round(result, qparams, readers, node in fed and not destination.float_results, rw, destination)
    apply_patterns(graph, PATTERNS, context.trace)


def _lower_conv(node: Value, rw: Rewriter, context: Context) -> Value:
    source, weights, bias = node.operands
    (x,) = source.operands
    assert x.type.quant
    moments = context.statistics.moments.get(node.name) if context.statistics else None
    integers, qparams, steps = quantize_weights(node.op, weights.data, bias.data, x.type.quant, moments, context.scheme)
    result = rw(ops.QConv(node.op), x, rw.constant(integers, qparams), steps.astype(np.int32))
    rw.replace(node, result)
    return result


def _make_exact(node: Value, rw: Rewriter) -> Value:
    """Whatever is rounded to a byte later must come out the same on every instruction set."""
    is_float = all(value.type.dtype == "f32" for value in (node, *node.operands))
    if not isinstance(node.op, ops.Elementwise) or isinstance(node.op, _PLAIN) or not is_float:
        return node
    result = rw(ops.Exact(_COARSE.get(type(node.op), node.op)), *node.operands)
    rw.replace(node, result)
    return result


def _round(
    x: Value, qparams: Quant, readers: list[Value], outputs_too: bool, rw: Rewriter, destination: Destination
) -> None:
    """The bytes take over the name of `x`, so that a quantized model's blobs are named as the float one's."""
    name, graph = x.name, rw.graph
    quantized = rw(ops.Quantize(qparams, destination.rounding, destination.reciprocal), x)
    rounded = rw(ops.Dequantize(), quantized)
    graph.replace_uses(x, rounded, readers)
    if outputs_too:
        graph.replace_outputs(x, rounded)
    if x.is_computed and x.only_user:
        x.layers = x.layer_names
        graph.rename(x, f"{name}.real")
        graph.rename(quantized, name)
    graph.erase_if_dead(rounded)
