"""What a package's manifest says of one variant."""

from typing import Any

from tnncc.generated import Module
from tnncc.ir.fitting import axes
from tnncc.ir.graph import Graph, Value
from tnncc.ir.index import Index, Size, least, most
from tnncc.ir.memory import output_bytes
from tnncc.ir.printer import shape_fields
from tnncc.ir.sizes import depends_on_data, only_size, sizes_in, typical, with_sizes
from tnncc.ir.types import DTYPES
from tnncc.targets.isa import Core


def variant_entry(graph: Graph, core: Core, module: Module) -> dict[str, Any]:
    inputs, narrowed = [], dict[Size, Index]()
    for x in graph.inputs:
        inputs.append(_tensor(x.name, x))
        if x.type.is_symbolic:
            own = axes(graph, x)
            inputs[-1] |= {"bounds": [(a.least, a.most) for a in own], "grains": [a.grain for a in own]}
            sizes = zip(map(only_size, x.shape), own)
            narrowed |= {size: Size(size.name, a.least, a.most, a.typical).index for size, a in sizes if size}
    outputs = [_tensor(name, y) for name, y in graph.outputs.items()]
    for entry, y, size in zip(outputs, graph.outputs.values(), output_bytes(graph)):
        if y.type.is_symbolic:
            entry["bounds"] = [(max(least(extent), 0), most(extent)) for extent in with_sizes(y.shape, narrowed)]
        if y.type.is_symbolic or size != y.type.nbytes:
            entry["room"] = typical(size) // y.type.itemsize
        if size != y.type.nbytes or depends_on_data(y.shape):
            entry |= {"counted": True, "grows": not set(graph.input_sizes).issuperset(sizes_in(size))}
    used = {getattr(schedule, "step", None) for node in graph for _, schedule in node.op.algorithms}
    return {
        "isa": core.isa.name,
        "cpu": core.name,
        "features": core.isa.features,
        "pays_with": [feature for each in core.isa.microkernels if each.name in used for feature in each.pays_with],
        "inputs": inputs,
        "outputs": outputs,
        "arena_bytes": module.arena_bytes,
        "scratch_bytes": module.scratch_bytes,
        "steps": module.steps,
        "takes_frames": module.takes_frames,
        "plan": {
            "words": module.table_words,
            "refusals": module.refusals,
            "capacities": sum(size.grows for size in graph.sizes),
            "decides": any(node.op.has_effect for node in graph),
        },
    }


def _tensor(name: str, node: Value) -> dict[str, Any]:
    return {"name": name, **shape_fields(node.shape), "dtype": DTYPES[node.type.dtype].name}
