"""ONNX's branches and loops."""

import contextlib
from collections.abc import Sequence

import numpy as np

from tnncc import limits
from tnncc.errors import FormatError, SymbolicSizeError, UnsupportedError
from tnncc.formats.composites import control
from tnncc.formats.onnx.node import OnnxNode, Subgraph, translates
from tnncc.formats.onnx.refusals import LostValueError
from tnncc.formats.onnx.walk import kind_of
from tnncc.ir import ops
from tnncc.ir.control import Assert
from tnncc.ir.graph import Value
from tnncc.ir.index import Index
from tnncc.ir.sizes import agreed, require

_FEW_TRIPS = 4  # so many are unrolled, which lets them fuse
_MOST_FOLDED_TRIPS = 1000  # of a loop over constants
_ENDLESS = 1 << 31  # exporters write some huge count for a loop that only its condition ends


@translates("If", exceptions="a run-time condition, if a result's type or rank differs by branch")
def _if(n: OnnxNode) -> Sequence[Value]:
    b, then, otherwise = n.b, n.attribute("then_branch"), n.attribute("else_branch")
    if n[0].is_constant:
        return then() if np.all(n[0].data) else otherwise()
    try:
        return control.choose(b, n[0], then, otherwise)
    except LostValueError:  # the branch that fails may be one that this user never takes
        raise b.not_fixed(n[0], "the condition of a branch that cannot be compiled") from None
    except control.BranchError as error:
        b(
            Assert(f"layer '{b.stem}' takes a branch that does not fit: {error}"),
            b(ops.Not(), n[0]) if error.is_then else n[0],
        )
        return otherwise() if error.is_then else then()


def _repeat(
    n: OnnxNode, count: Index | Value | None, going: Value, starts: Sequence[Value], body: control.Body
) -> list[Value]:
    """A real loop, unless it is short, or is all constants, or can be read only one trip at a time."""
    b, subgraph = n.b, n.attribute("body")
    trips = count if isinstance(count, int) and going.is_constant else None
    if trips is not None and trips <= _FEW_TRIPS and (results := _unrolled(n, trips, going, starts, body)):
        return results
    if trips is not None and (results := _unrolled(n, trips, going, starts, body, only_constants=True)):
        return results

    def numbered(trip: Value, *states: Value) -> Sequence[Value]:
        b.trips.append(trip)
        with contextlib.ExitStack() as stack:
            stack.callback(b.trips.pop)
            return body(trip, *states)

    known_refusals = len(subgraph.refusals)
    try:
        return control.loop(b, count, going, starts, numbered)
    except (LostValueError, UnsupportedError, SymbolicSizeError):
        if trips is None or trips * len(subgraph.source.node) > limits.LAYERS:
            raise
        refusals = subgraph.refusals[known_refusals:]
        del subgraph.refusals[known_refusals:]
        if results := _unrolled(n, trips, going, starts, body):
            return results
        subgraph.refusals.extend(refusals)
        raise


def _unrolled(
    n: OnnxNode, trips: int, going: Value, states: Sequence[Value], body: control.Body, only_constants: bool = False
) -> list[Value] | None:
    """None if it comes to a condition, or with `only_constants` to any value, that is only known at run time."""
    rows: list[Sequence[Value]] = []
    for trip in range(trips):
        known = [going, *states, *(rows[-1] if rows else ())] if only_constants else [going]
        if not all(x.is_constant for x in known) or (only_constants and trip > _MOST_FOLDED_TRIPS):
            return None
        if not np.all(going.data):
            break
        going, *results = body(n.b.constant(np.int64(trip)), *states)
        require(len(results) >= len(states), f"its body gives {len(results)} results for {len(states)} states")
        states = results[: len(states)]
        rows.append(results[len(states) :])
    return [*states, *(ops.stack(n.b, values) for values in zip(*rows))] if rows else None


@translates("Scan", exceptions="opset 8's form")
def _scan(n: OnnxNode) -> list[Value]:
    if n.opset < 9:
        raise UnsupportedError("opset 8's form is not supported")
    b, body, count = n.b, n.attribute("body"), n.attribute("num_scan_inputs")
    require(0 < count <= len(n.inputs), f"it cannot scan {count} of {len(n.inputs)} inputs")
    starts, inputs, yes = n.operands[:-count], n.operands[-count:], b.constant(True)

    def for_each(name: str, values: Sequence[object]) -> list[int]:
        if len(numbers := n.attribute(name, [0] * len(values))) != len(values):
            raise FormatError(f"{name} has {len(numbers)} entries, not {len(values)}")
        return numbers

    def ordered(x: Value, axis: int, backward: int) -> Value:
        return ops.take(b, x, {axis: ops.Steps(x.shape[axis] - 1, x.shape[axis], -1)}) if backward else x

    def along(stack: Value, axis: int) -> Value:
        order = list(range(1, stack.type.rank))
        order.insert(ops.positive_axis(axis, stack.type.rank), 0)
        return b(ops.Transpose(tuple(order)), stack)

    axes = [ops.positive_axis(axis, x.type.rank) for axis, x in zip(for_each("scan_input_axes", inputs), inputs)]
    lengths = [x.shape[axis] for x, axis in zip(inputs, axes)]
    length = agreed(*lengths)
    require(length is not None, f"its inputs have different lengths: {lengths}")
    inputs = list(map(ordered, inputs, axes, for_each("scan_input_directions", inputs)))

    def step(trip: Value, *states: Value) -> list[Value]:
        return [yes, *body(*states, *(b(ops.Gather(axis), x, trip) for x, axis in zip(inputs, axes)))]

    results = _repeat(n, length, yes, starts, step)
    stacks = results[len(starts) :]
    forms = zip(stacks, for_each("scan_output_axes", stacks), for_each("scan_output_directions", stacks))
    return [*results[: len(starts)], *(along(ordered(stack, 0, backward), axis) for stack, axis, backward in forms)]


@translates("Loop", exceptions="a state whose type or rank changes; sequences")
def _loop(n: OnnxNode) -> list[Value]:
    b, body, going = n.b, n.attribute("body"), n.optional(1) or n.b.constant(True)
    count: Index | Value | None = n.optional(0)
    if count and b.knows(n[0]):
        count = n.size("", 0)
        count = None if isinstance(count, int) and count >= _ENDLESS else count
    starts = [n[i] for i in range(2, len(n.inputs))]
    # A state that the body only hands on is no state. So weights that are passed in this way stay constants.
    changing = [index for index in range(len(starts)) if not _is_handed_on(body, index)]

    def with_others(states: Sequence[Value]) -> list[Value]:
        given = dict(zip(changing, states))
        return [given.get(index, start) for index, start in enumerate(starts)]

    def step(trip: Value, *states: Value) -> list[Value]:
        ranks = [min(len(x.type.tensor_type.shape.dim), 1) for x in body.source.input[:2]]
        controls = [ops.reshape(b, x, [1] * rank) for x, rank in zip((trip, b.constant(True)), ranks)]
        results = body(*controls, *with_others(states))
        require(len(results) > len(starts), f"its body gives {len(results)} results for {len(starts)} states")
        return [results[0], *(results[1 + index] for index in changing), *results[1 + len(starts) :]]

    results = _repeat(n, count, going, [starts[index] for index in changing], step)
    return [*with_others(results), *results[len(changing) :]]


def _is_handed_on(body: Subgraph, state: int) -> bool:
    inputs, outputs = body.source.input[2 + state :], body.source.output[1 + state :]
    if not (inputs and outputs):
        return False
    copies = (
        node.output[:1] for node in body.source.node if kind_of(node) == "Identity" and inputs[0].name in node.input
    )
    return [outputs[0].name] in ([inputs[0].name], *copies)
