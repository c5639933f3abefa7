"""How much each rounding in an int8 graph costs at the outputs.

Each is applied alone to the float graph, and what follows it is computed again. Roundings are close to
independent, so their noises add up to about that of the whole int8 graph.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tnncc import progress
from tnncc.ir import ops
from tnncc.ir.fitting import bind_sizes
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample, retrace, trace
from tnncc.ir.ops.quantized import quant_of
from tnncc.ir.sizes import typical, with_sizes
from tnncc.ir.types import Array, TensorType
from tnncc.quantization.measures import noise_and_signal, output_energy

T = TypeVar("T")

_OPERATIONS = 1e12  # the work to spend, which sets how many samples are used
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 16


def float_twins(graph: Graph, int8: Graph) -> dict[Value, Value]:
    """For each value of `int8`, the one of the float `graph` that it stands for, where there is one."""
    twins = {int8.outputs[name]: y for name, y in graph.outputs.items() if name in int8.outputs}
    for node in int8:
        source = node.operands[0] if isinstance(node.op, ops.Quantize) else node
        if twin := graph.find(node.name) or graph.find(source.name):
            twins.setdefault(node, twin)
    return {
        node: twin
        for node, twin in twins.items()
        if node.shape == twin.shape and twin.type.dtype == "f32" and not node.is_constant
    }


def real(x: Array, type: TensorType) -> Array:
    return ops.Dequantize().evaluate([type], [x]) if type.is_quantized else x


@dataclass(frozen=True)
class Rounding:
    """Of the float `node`'s result, to the grid of `int8_node`."""

    node: Value
    int8_node: Value

    def applied(self, values: Mapping[Value, Array]) -> Array:
        return real(ops.Quantize(quant_of(self.int8_node.type)).reference(values[self.node]), self.int8_node.type)


class WeightRounding(Rounding):
    """Of the float convolution's weights and bias, to those of `int8_node`. Its input's rounding is taken out."""

    def applied(self, values: Mapping[Value, Array]) -> Array:
        (x, *floats), (stored, *integers) = self.node.operands, self.int8_node.operands[:3]
        source = stored.operands[0] if isinstance(stored.op, ops.Retag) else stored
        steps = ops.Quantize(quant_of(source.type)).reference(values[x])
        types, arrays = self.int8_node.operand_types[:3], [steps, *(each.data for each in integers)]
        sizes = bind_sizes(x.graph, [values[each].shape for each in x.graph.inputs])  # which the padding may depend on
        rounded = ops.QConv(with_sizes(self.int8_node.op.conv, sizes)).evaluate(
            [TensorType.of(array, type.quant) for array, type in zip(arrays, types)], arrays
        )
        exact = with_sizes(self.node.op, sizes).reference(real(steps, source.type), *(values[each] for each in floats))
        return values[self.node] + (rounded - exact)


def roundings(graph: Graph, int8: Graph) -> list[Rounding]:
    twins = float_twins(graph, int8)
    convs = {node.layer_names[0]: node for node in graph if isinstance(node.op, ops.Conv)}
    found: list[Rounding] = []
    for node in int8.computed():
        if isinstance(node.op, ops.QConv):
            shapes = [x.shape for x in node.operands[:3]]
            candidates = (convs[layer] for layer in node.layer_names if layer in convs)
            if twin := next((conv for conv in candidates if [x.shape for x in conv.operands] == shapes), None):
                found.append(WeightRounding(twin, node))
        only_moves = not isinstance(node.op, ops.Quantize | ops.QConv) and all(x in twins for x in node.operands)
        if node.type.is_quantized and node in twins and not only_moves:
            found.append(Rounding(twins[node], node))
    return list({(type(each), each.node): each for each in found}.values())


def output_noises(graph: Graph, sources: Sequence[Rounding], samples: Sequence[Sample]) -> dict[Rounding, float]:
    """Each rounding's noise-to-signal ratio, summed over the float outputs."""
    cost = (
        len(sources) / 2 * sum(typical(node.op.operations(node.operand_types, node.type)) for node in graph.computed())
    )
    samples = evenly(samples, int(np.clip(_OPERATIONS / max(cost, 1), _FEWEST_SAMPLES, _MOST_SAMPLES)))
    outputs = [y for y in graph.outputs.values() if y.type.dtype == "f32"]
    signals, noises = np.zeros(len(outputs)), np.zeros((len(sources), len(outputs)))
    for sample in progress.track(samples, "Rounding one layer at a time", len(samples)):
        values = dict(trace(graph, sample))
        signals += [output_energy(values[y]) for y in outputs]
        for row, source in zip(noises, sources):
            changed = retrace(graph, values, source.node, source.applied(values))
            row += [output_energy(noise_and_signal(changed[y], values[y])[0]) if y in changed else 0 for y in outputs]
    return dict(zip(sources, (noises / np.maximum(signals, 1e-30)).sum(1).tolist()))


def evenly(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
