"""ONNX's branches and loops. A loop is unrolled, and a choice that is made at run time becomes a `where`."""

import itertools
from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.errors import FormatError, ShapeError, SymbolicSizeError, UnsupportedError
from tnncc.formats.common.shape_arithmetic import ShapeBuilder
from tnncc.formats.onnx.node import OnnxNode, translates
from tnncc.formats.onnx.refusals import LostValueError
from tnncc.ir import ops
from tnncc.ir.graph import Value
from tnncc.ir.index import maximum
from tnncc.ir.sizes import require


def _chosen(b: ShapeBuilder, condition: Value, firsts: Sequence[Value], seconds: Sequence[Value]) -> list[Value]:
    require(len(firsts) == len(seconds), "its two choices differ in their number of results")
    return [x if x is y else _either(b, ops.reshape(b, condition, ()), x, y) for x, y in zip(firsts, seconds)]


def _either(b: ShapeBuilder, condition: Value, x: Value, y: Value) -> Value:
    """If they differ in one size, that of the result depends on the data."""
    differing = [axis for axis, (first, second) in enumerate(zip(x.shape, y.shape)) if first != second]
    if (x.type.rank, x.type.dtype) != (y.type.rank, y.type.dtype) or len(differing) > 1:
        if x.type.is_symbolic or y.type.is_symbolic:  # they may be alike at fixed sizes
            raise SymbolicSizeError(f"its choices are {x.type} and {y.type}, and only one size may depend on the data")
        raise b.not_fixed(condition, "a condition that decides a type, a rank or several sizes")
    if not differing:
        return b(ops.Where(), condition, x, y)
    (axis,) = differing
    first, second = x.shape[axis], y.shape[axis]
    count, start = (
        b(ops.Where(), condition, *(ops.size_tensor(b, each) for each in pair))
        for pair in ((first, second), (0, first))
    )
    places = b(ops.Arange(ops.measured(b, count, maximum(first, second))), start)
    return b(ops.Gather(axis), ops.concat(b, [x, y], axis), places)


@translates(
    "If", exceptions="a run-time condition, if a result's type, its rank or over one of its sizes differs by branch"
)
def _if(n: OnnxNode) -> list[Value]:
    branches = [n.attribute("then_branch"), n.attribute("else_branch")]
    if n[0].is_constant:
        return branches[not np.all(n[0].data)]()
    try:
        results = [branch() for branch in branches]
    except (LostValueError, ShapeError) as error:  # the branch that fails may be one that this user never takes
        if isinstance(error, SymbolicSizeError):
            raise
        raise n.b.not_fixed(n[0], "the condition of a branch that cannot be compiled") from None
    return _chosen(n.b, n[0], *results)


@translates("Scan", exceptions="opset 8's form")
def _scan(n: OnnxNode) -> list[Value]:
    if n.opset < 9:
        raise UnsupportedError("opset 8's form is not supported")
    b, body, count = n.b, n.attribute("body"), n.attribute("num_scan_inputs")
    require(0 < count <= len(n.inputs), f"it cannot scan {count} of {len(n.inputs)} inputs")
    states, inputs = n.operands[:-count], n.operands[-count:]

    def for_each(name: str, values: Sequence[object]) -> list[int]:
        if len(numbers := n.attribute(name, [0] * len(values))) != len(values):
            raise FormatError(f"{name} has {len(numbers)} entries, not {len(values)}")
        return numbers

    axes = [ops.positive_axis(axis, x.type.rank) for axis, x in zip(for_each("scan_input_axes", inputs), inputs)]
    lengths, directions = {x.shape[axis] for x, axis in zip(inputs, axes)}, for_each("scan_input_directions", inputs)
    require(len(lengths) == 1, f"its inputs have different lengths: {sorted(lengths)}")
    steps, rows = range(lengths.pop()), []
    for step in steps:
        places = [steps[-1 - step] if backward else step for backward in directions]
        results = body(*states, *(ops.pick(b, x, place, axis) for x, place, axis in zip(inputs, places, axes)))
        states = results[: len(states)]
        rows.append(results[len(states) :])
    series = list(zip(*rows))
    forms = zip(series, for_each("scan_output_axes", series), for_each("scan_output_directions", series))
    return [*states, *(ops.stack(b, values[::-1] if backward else values, axis) for values, axis, backward in forms)]


@translates("Loop", exceptions="a number of trips, or a length of results, that is only known at run time")
def _loop(n: OnnxNode) -> list[Value]:
    b, body, most = n.b, n.attribute("body"), n.number("", 0, None)
    going, states, rows = n.optional(1) or b.constant(True), [n[i] for i in range(2, len(n.inputs))], []
    for trip in itertools.count() if most is None else range(int(most)):
        if going.is_constant and not np.all(going.data):
            break
        again, *results = body(b.constant(np.int64(trip)), going, *states)
        rows.append(results[len(states) :])
        if going.is_constant:
            states = results[: len(states)]
        elif most is None or most > limits.LAYERS or rows[-1]:
            raise b.not_fixed(going, "a condition that decides the number of trips")
        else:
            states, again = _chosen(b, going, results, states), b(ops.And(), going, again)
        going = again
    if not rows and any(n.source.output[len(states) :]):
        raise UnsupportedError("it makes no trip, so its results would be empty tensors")
    return [*states, *(ops.stack(b, values) for values in zip(*rows))]
