"""Makes invented weights behave like trained ones, so that timing a model without its file is realistic."""

from dataclasses import replace

import numpy as np

from tnncc.formats.tnn.proto import Layer, Params, Proto
from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import random_inputs
from tnncc.ir.op import evaluate
from tnncc.ir.types import Array

_ENOUGH_POSITIONS = 16  # to tell a channel's mean from its noise

# Layers whose further inputs override a list in their parameters, and the place of that list's length or first entry.
_STATED_AT = {"Reshape": 2, "StridedSliceV2": 0, "PadV2": 0, "Expand": 0, "Tile": 0, "Upsample": 1}


def without_shape_arithmetic(proto: Proto) -> list[Layer]:
    """Shapes that come from the missing file cannot be invented, but TNN's converter states them in the layer too."""
    known = set(proto.inputs)  # the blobs that need no missing constant
    layers = []
    for layer in proto.layers:
        is_stated = layer.kind in _STATED_AT and Params(layer.params[_STATED_AT[layer.kind] :]).real(0) > 0
        layers.append(replace(layer, inputs=layer.inputs[:1]) if is_stated and set(layer.inputs[1:]) - known else layer)
        if layer.kind == "Shape" or known.issuperset(layer.inputs):
            known.update(layer.outputs)
    return layers


def normalise_weights(graph: Graph) -> None:
    """Run a sample, and scale and centre each convolution so that its result has mean 0 and deviation 1."""
    inputs = random_inputs(graph)
    values: dict[Value, Array] = {}
    for node in graph:
        if not node.is_computed:
            values[node] = node.data if node.is_constant else inputs[node.name]
            continue
        y = evaluate(node.op, node.operand_types, [values[x] for x in node.operands], node.type)
        if isinstance(node.op, ops.Conv | ops.ConvTranspose):
            _, weights, bias = node.operands
            by_channel = y.size >= _ENOUGH_POSITIONS * y.shape[1]
            mean = y.mean((0, *range(2, y.ndim)), keepdims=True) * np.float32(by_channel)
            gain = np.float32(1 / max(float(np.sqrt(np.square(y - mean).mean())), 1e-6))
            weights.known_data, bias.known_data = weights.data * gain, (bias.data - mean.ravel()) * gain
            y = (y - mean) * gain
        values[node] = y
        for x in node.operands:
            if all(user in values for user in x.users):
                values[x] = np.zeros(0)
