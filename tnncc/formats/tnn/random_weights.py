"""Makes invented weights behave like trained ones, so that timing a model without its file is realistic."""

import numpy as np

from tnncc.ir import ops
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import evaluate, random_inputs
from tnncc.ir.types import Array

_ENOUGH_POSITIONS = 16  # to tell a channel's mean from its noise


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
