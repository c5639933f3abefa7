"""Finds the roundings in a quantized graph, and how much each costs at the outputs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tnncc.ir import ops
from tnncc.ir.fitting import bind_sizes
from tnncc.ir.graph import Graph, Value
from tnncc.ir.interpreter import Sample
from tnncc.ir.ops.quantized import quant_of
from tnncc.ir.sizes import with_sizes
from tnncc.ir.types import Array, TensorType
from tnncc.quantization.diagnosis.choices import Judge
from tnncc.quantization.diagnosis.sensitivity import affordable_runs, backward_passes, evenly, output_noise

_FEWEST_PASSES = 16  # where they are cheap, as each probes the outputs in one random direction


def float_counterparts(graph: Graph, int8: Graph) -> dict[Value, Value]:
    """For each value of `int8`, the one of the float `graph` that it stands for, where there is one."""
    counterparts = {int8.outputs[name]: y for name, y in graph.outputs.items() if name in int8.outputs}
    for node in int8:
        source = node.operands[0] if isinstance(node.op, ops.Quantize) else node
        if counterpart := graph.find(node.name) or graph.find(source.name):
            counterparts.setdefault(node, counterpart)
    return {
        node: counterpart
        for node, counterpart in counterparts.items()
        if node.shape == counterpart.shape and counterpart.type.dtype == "f32" and not node.is_constant
    }


def real(x: Array, type: TensorType) -> Array:
    return ops.Dequantize().evaluate([type], [x]) if type.is_quantized else x


@dataclass(frozen=True)
class ErrorSource:
    """The rounding of the float `node`'s result, with the quantization parameters of `int8_node`."""

    node: Value
    int8_node: Value

    def error(self, values: Mapping[Value, Array]) -> Array:
        """What it adds to `node`, given the float graph's values."""
        exact, type = values[self.node], self.int8_node.type
        return real(ops.Quantize(quant_of(type)).reference(exact), type) - exact


class WeightRounding(ErrorSource):
    """The rounding of the float convolution's weights and bias. Its input's rounding is taken out."""

    def error(self, values: Mapping[Value, Array]) -> Array:
        (x, *floats), (stored, *integers) = self.node.operands, self.int8_node.operands[:3]
        source = stored.operands[0] if isinstance(stored.op, ops.Retag) else stored
        steps = ops.Quantize(quant_of(source.type)).reference(values[x])
        types, arrays = self.int8_node.operand_types[:3], [steps, *(each.data for each in integers)]
        sizes = bind_sizes(x.graph, [values[each].shape for each in x.graph.inputs])  # which the padding may depend on
        rounded = ops.QConv(with_sizes(self.int8_node.op.conv, sizes)).evaluate(
            [TensorType.of(array, type.quant) for array, type in zip(arrays, types)], arrays
        )
        exact = with_sizes(self.node.op, sizes).reference(real(steps, source.type), *(values[each] for each in floats))
        return rounded - exact


def roundings(graph: Graph, int8: Graph) -> list[ErrorSource]:
    counterparts = float_counterparts(graph, int8)
    convs = {node.layer_names[0]: node for node in graph if isinstance(node.op, ops.Conv)}
    found: list[ErrorSource] = []
    for node in int8.computed():
        if isinstance(node.op, ops.QConv):
            shapes = [x.shape for x in node.operands[:3]]
            candidates = (convs[layer] for layer in node.layer_names if layer in convs)
            if counterpart := next((conv for conv in candidates if [x.shape for x in conv.operands] == shapes), None):
                found.append(WeightRounding(counterpart, node))
        only_moves = not isinstance(node.op, ops.Quantize | ops.QConv) and all(x in counterparts for x in node.operands)
        if node.type.is_quantized and node in counterparts and not only_moves:
            found.append(ErrorSource(counterparts[node], node))
    return list({(type(each), each.node): each for each in found}.values())


def output_noises(graph: Graph, sources: Sequence[ErrorSource], samples: Sequence[Sample]) -> dict[ErrorSource, float]:
    """Each rounding's noise-to-signal ratio, summed over the outputs.

    Roundings are close to independent, so these add up to about the noise of the whole quantized graph.
    """
    count = affordable_runs(graph)
    few = evenly(samples, count)
    few *= max(min(count, _FEWEST_PASSES) // len(few), 1)
    noises, by_node = dict.fromkeys(sources, 0.0), defaultdict(list)
    for source in sources:
        by_node[source.node].append(source)
    for run in backward_passes(Judge(graph), few):
        for node, gradient in run.gradients():
            if not gradient.size:
                continue
            for source in by_node[node]:
                noises[source] += output_noise(gradient, source.error(run.values)) / len(few)
    return noises
