"""Scalar kernels, for what vectors of float32 cannot hold: integer arithmetic, indices and half precision."""

from collections.abc import Sequence

from tnncc.codegen.emit.functions import INDEX, Loop
from tnncc.codegen.emit.loops import aligned, loops_over, shared_tiles
from tnncc.codegen.emit.tensors import C_TYPES, MemRef, Pointer
from tnncc.codegen.kernels.kernel import Kernel, generates
from tnncc.ir import ops
from tnncc.ir.index import Index, ceil_div, minimum, possibly, variable
from tnncc.ir.op import Op
from tnncc.ir.types import FLOATS, DType

_BLOCK = 1024  # elements in an item of work

_SPELLINGS: dict[type[Op], str] = {
    ops.Add: "{0} + {1}",
    ops.Sub: "{0} - {1}",
    ops.Mul: "{0} * {1}",
    ops.Div: "int_divide({0}, {1})",
    ops.Maximum: "max({0}, {1})",
    ops.Minimum: "min({0}, {1})",
    ops.Equal: "{0} == {1}",
    ops.Less: "{0} < {1}",
    ops.Where: "{1} if {0} else {2}",
    ops.Neg: "-{0}",
    ops.Abs: "-{0} if {0} < 0 else {0}",
    ops.Sign: "({0} > 0) - ({0} < 0)",
    ops.Copy: "{0}",
}


def _cast(value: str, source: DType, target: DType) -> str:
    value = f"from_half({value})" if source == "f16" else value
    if target in ("f16", "f32", "f64", "bool"):
        return {"f16": f"to_half({value})", "f32": value, "f64": value, "bool": f"{value} != 0"}[target]
    return f"<{C_TYPES[target]}>{'truncated' if source in FLOATS else '<int64_t>'}({value})"


def elementwise(code: Kernel, op: Op, y: MemRef, operands: Sequence[MemRef]) -> None:
    y, *operands = aligned(y, operands)
    *lines, length = y.shape
    for *outer, block in shared_tiles(code, loops_over([*lines, ceil_div(length, _BLOCK)])):
        start = block.start * _BLOCK
        with code.loop("k", minimum(start + _BLOCK, length), start) as k:
            target, *values = (x.at(*outer, k)[0] for x in (y, *operands))
            if isinstance(op, ops.Cast):
                result = _cast(values[0], operands[0].dtype, op.to)
            elif isinstance(op, ops.Mod):
                result = f"int_remainder({values[0]}, {values[1]}, {op.truncated})"
            else:
                result = _SPELLINGS[type(op)].format(*values)
            code.line(f"{target} = {result}")


@generates(ops.Gather)
def gather(code: Kernel, op: ops.Gather, y: MemRef, x: MemRef, indices: MemRef) -> None:
    stop = op.axis + len(indices.shape)
    takes_runs = stop < len(y.shape) and y.strides[-1] == x.strides[-1] == 1
    size, extent = y.itemsize * (y.shape[-1] if takes_runs else 1), x.shape[op.axis]
    for spans in shared_tiles(code, loops_over(y.shape[: len(y.shape) - takes_runs])):
        index = code.index("index", f"clamp_index({indices.at(*spans[op.axis : stop])[0]}, {extent})")
        copy = f"memcpy({y.at(*spans)}, {x.at(*spans[: op.axis], index, *spans[stop:])}, {size})"
        code.line(f"{copy} if {extent} else memset({y.at(*spans)}, 0, {size})" if possibly(extent < 1) else copy)


_COMBINED = {
    "replace": "{1}",
    "add": "{0} + {1}",
    "mul": "{0} * {1}",
    "max": "{1} if {1} > {0} or {1} != {1} else {0}",
    "min": "{1} if {1} < {0} or {1} != {1} else {0}",
}


@generates(ops.Scatter)
def scatter(code: Kernel, op: ops.Scatter, y: MemRef, x: MemRef, places: MemRef, updates: MemRef) -> None:
    """Threads share the columns, so that updates of one element keep their order."""
    rows, width = x.shape
    for (columns,) in code.shared([Loop("column", width, 256)]):
        if columns.size == width:
            code.line(f"memcpy({y.pointer}, {x.pointer}, {rows * width * y.itemsize})")
        else:
            with code.loop("row", rows) as row:
                code.line(f"memcpy({y.at(row, columns)}, {x.at(row, columns)}, {columns.size * y.itemsize})")
        with code.loop("update", places.shape[0]) as update:
            row = code.index("place", f"clamp_index({places.at(update)[0]}, {rows})")
            with code.loop("k", columns.size) as k:
                old, new = y.at(row, columns.start + k)[0], updates.at(update, columns.start + k)[0]
                code.line(f"{old} = {_COMBINED[op.kind].format(old, new)}")


@generates(ops.CumulativeSum)
def cumulative_sum(code: Kernel, op: ops.CumulativeSum, y: MemRef, x: MemRef) -> None:
    for spans in shared_tiles(code, loops_over([1 if i == op.axis else n for i, n in enumerate(y.shape)])):
        total = code.let(C_TYPES[y.dtype], "total", 0)
        with code.loop("k", y.shape[op.axis]) as k:
            place = (*spans[: op.axis], k, *spans[op.axis + 1 :])
            code.line(f"{total} += {x.at(*place)[0]}")
            code.line(f"{y.at(*place)[0]} = {total}")


@generates(ops.ArgReduce)
def arg_reduce(code: Kernel, op: ops.ArgReduce, y: MemRef, x: MemRef) -> None:
    scratch = code.scratch()[0] if op.count != 1 else None
    for spans in shared_tiles(code, loops_over([1 if i == op.axis else n for i, n in enumerate(y.shape)])):
        source = x.pick([op.axis]).moved_to(code.pointer("source", x.at(*spans)))
        target = y.pick([op.axis]).moved_to(code.pointer("target", y.at(*spans)))
        if scratch:
            _rank(code, op, target, source, scratch)
        else:
            _find_best(code, op, target, source)


def _beats(op: ops.ArgReduce, new: str, old: str) -> str:
    """NaN beats every number. For integers, the C compiler drops the tests for it."""
    at_least = ">=" if op.kind == "max" else "<="
    return (
        f"({new} {at_least} {old} or {new} != {new})" if op.last else f"(not {old} {at_least} {new} and {old} == {old})"
    )


def _find_best(code: Kernel, op: ops.ArgReduce, y: MemRef, x: MemRef) -> None:
    best, index = code.let(C_TYPES[x.dtype], "best", x.pointer[0]), code.let(INDEX, "index", 0)
    with code.loop("k", x.shape[0], 1) as k:
        value = code.let(C_TYPES[x.dtype], "value", x.at(k)[0])
        code.line(f"{index} = {k} if {_beats(op, value, best)} else {index}")
        code.line(f"{best} = {value} if {_beats(op, value, best)} else {best}")
    code.line(f"{y.pointer[0]} = {index}")


def _rank(code: Kernel, op: ops.ArgReduce, y: MemRef, x: MemRef, scratch: Pointer) -> None:
    """The first few elements make a heap, later ones that are better displace its worst, and then it is emptied."""
    code.library.headers.add("ranking")
    heap, count, length = code.let("Ranked*", "heap", f"<Ranked*>{scratch}"), op.count, x.shape[0]

    def index(turn: Index) -> Index:
        return length - 1 - turn if op.last else turn

    def key(turn: Index) -> str:
        """An integer that is larger for a better element."""
        value = x.at(index(turn))[0]
        if x.dtype == "f32":
            return f"float_key({value})" if op.kind == "max" else f"float_key(-{value})"
        return f"<int64_t>{value}" if op.kind == "max" else f"~<int64_t>{value}"

    with code.loop("k", count) as k:
        code.line(f"sink({heap}, {count}, {count - 1 - k}, Ranked({key(count - 1 - k)}, {count - 1 - k}))")
    last = f"{length} if {count} else 0" if possibly(count < 1) else length  # an empty heap has no worst
    with (
        code.loop("k", code.index("last", last), count) as k,
        code.block(f"if {code.let('int64_t', 'key', key(k))} > {heap}.key"),
    ):
        code.line(f"sink({heap}, {count}, 0, Ranked(key, {k}))")
    with code.loop("k", count) as k:
        code.line(f"{y.at(count - 1 - k)[0]} = {index(variable(f'{heap}.turn'))}")
        code.line(f"sink({heap}, {count - 1 - k}, 0, {heap}[{count - 1 - k}])")
