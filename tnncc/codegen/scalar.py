"""Scalar kernels, for what vectors of float32 cannot hold: integer arithmetic, indices and half precision."""

from collections.abc import Sequence
from dataclasses import replace

from tnncc.codegen.code import INDEX, Span, Term
from tnncc.codegen.kernel import Kernel
from tnncc.codegen.nest import loops_over, open_nest, shared_tiles
from tnncc.codegen.tensor import C_TYPES, Tensor
from tnncc.ir import ops
from tnncc.ir.op import Op
from tnncc.ir.types import DType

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
    if target in ("f16", "f32", "bool"):
        return {"f16": f"to_half({value})", "f32": value, "bool": f"{value} != 0"}[target]
    return f"<{C_TYPES[target]}>{'truncated' if source in ('f16', 'f32') else '<int64_t>'}({value})"


def element(tensor: Tensor, spans: Sequence[Span], *terms: Term) -> str:
    return f"{tensor.pointer}[{replace(tensor, pointer='0').at(*tensor.terms(spans), *terms)}]"


def elementwise(op: Op, y: Tensor, operands: Sequence[Tensor]) -> Kernel:
    code, y, operands = open_nest(op.mnemonic, y, operands)
    inner = len(y.shape) - 1
    for *outer, run in shared_tiles(code, loops_over(y.shape, {inner: 1024})):
        with code.loop("k", run.count) as k:
            values = [element(x, [*outer, run], (k, x.strides[inner])) for x in operands]
            if isinstance(op, ops.Cast):
                result = _cast(values[0], operands[0].dtype, op.to)
            elif isinstance(op, ops.Mod):
                result = f"int_remainder({values[0]}, {values[1]}, {op.truncated})"
            else:
                result = _SPELLINGS[type(op)].format(*values)
            code.line(f"{element(y, [*outer, run], (k, y.strides[inner]))} = {result}")
    return code


def gather(op: ops.Gather, y: Tensor, x: Tensor, indices: Tensor) -> Kernel:
    code = Kernel("gather", f"{x.dtype}{list(x.shape)} along axis {op.axis}")
    y, x, indices = code.takes("y", y, writes=True), code.takes("x", x), code.takes("indices", indices)
    stop = op.axis + len(indices.shape)
    rows = stop < len(y.shape) and y.strides[-1] == x.strides[-1] == 1
    for spans in shared_tiles(code, loops_over(y.shape, {len(y.shape) - 1: y.shape[-1] if rows else 1})):
        code.let(INDEX, "index", f"clamp_index({element(indices, spans[op.axis : stop])}, {x.shape[op.axis]})")
        source = x.at(*x.terms([*spans[: op.axis], Span("index", 1), *spans[stop:]]))
        code.line(f"memcpy({y.at(*y.terms(spans))}, {source}, {y.itemsize * (y.shape[-1] if rows else 1)})")
    return code


def arg_reduce(op: ops.ArgReduce, y: Tensor, x: Tensor) -> Kernel:
    code = Kernel(f"arg_{op.kind}", f"{x.dtype}{list(x.shape)} along axis {op.axis}")
    y, x = code.takes("y", y, writes=True), code.takes("x", x)
    beyond = ">" if op.kind == "max" else "<"
    # NaN beats every number. For integers the C compiler drops the tests for it.
    beats = (
        f"({{0}} {beyond}= {{1}} or {{0}} != {{0}})" if op.last else f"(not {{1}} {beyond}= {{0}} and {{1}} == {{1}})"
    )
    for spans in shared_tiles(code, loops_over([1 if i == op.axis else n for i, n in enumerate(y.shape)])):
        source = replace(x.pick([op.axis]), pointer=code.let(f"const {x.ctype}*", "source", x.at(*x.terms(spans))))
        target = replace(y.pick([op.axis]), pointer=code.let(f"{y.ctype}*", "target", y.at(*y.terms(spans))))
        (_find_best if op.count == 1 else _insert_in_order)(code, target, source, beats)
    return code


def _at(line: Tensor, index: str) -> str:
    return element(line, [Span(index, 1)])


def _find_best(code: Kernel, y: Tensor, x: Tensor, beats: str) -> None:
    code.let(x.ctype, "best", _at(x, "0"))
    code.let(INDEX, "index", 0)
    with code.loop("k", x.shape[0], 1) as k:
        code.let(x.ctype, "value", _at(x, k))
        code.line(f"index = {k} if {beats.format('value', 'best')} else index")
        code.line(f"best = value if {beats.format('value', 'best')} else best")
    code.line(f"{_at(y, '0')} = index")


def _insert_in_order(code: Kernel, y: Tensor, x: Tensor, beats: str) -> None:
    """`y` holds the indices of the best so far. Each element moves up past those that it beats."""
    with code.loop("k", x.shape[0]) as k:
        code.let(INDEX, "place", f"min({k}, {y.shape[0]})")
        with code.block(f"while place > 0 and {beats.format(_at(x, k), _at(x, _at(y, '(place - 1)')))}"):
            with code.block(f"if place < {y.shape[0]}"):
                code.line(f"{_at(y, 'place')} = {_at(y, '(place - 1)')}")
            code.line("place -= 1")
        with code.block(f"if place < {y.shape[0]}"):
            code.line(f"{_at(y, 'place')} = {k}")
