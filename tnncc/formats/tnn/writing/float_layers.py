"""The layer for each op of a legalized graph. An `UnsupportedError` here says which form of the op TNN lacks."""

import numpy as np

from tnncc.errors import UnsupportedError
from tnncc.formats.tnn.math_layers import BINARY, REDUCTIONS, UNARY
from tnncc.formats.tnn.nn_layers import EXPLICIT
from tnncc.formats.tnn.proto import DTYPE_CODES
from tnncc.formats.tnn.shape_layers import PAD_MODES
from tnncc.formats.tnn.writing import geometry
from tnncc.formats.tnn.writing.draft import (
    STORED,
    Blob,
    Draft,
    Line,
    counted,
    key_of,
    layer_of,
    require_types,
    reshape_params,
    stored,
    writes,
)
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.index import is_symbolic
from tnncc.ir.ops.window import Window
from tnncc.ir.sizes import typical

_LARGEST = float(np.finfo(np.float32).max)
_NO_END = 2**31 - 1
_MOST_COPIES = 2  # of a dense layer's weights. Those of an unrolled LSTM would be in a record for each step


def conv_params(node: Value, op: ops.Conv | ops.ConvTranspose, activation: int = 0) -> list[int]:
    x, weights = node.operands[:2]
    window = Window(weights.shape[2:], op.stride, op.dilation, op.pads)
    padding = geometry.padding(node, window) if isinstance(op, ops.Conv) else geometry.Padding(EXPLICIT)
    gap = geometry.common_dilation(weights.shape[2:], op.dilation)
    assert padding and gap
    channels = [op.groups, x.shape[1] // op.groups, node.shape[1]]
    return [*channels, *window.kernel, *op.stride, *op.pads[:2], 1, padding.type, gap, gap, activation]


def dense_params(node: Value) -> list[int]:
    return [node.shape[1], 1, 0, 1]


@writes(ops.Conv, ops.ConvTranspose, ops.Dense)
def _convolution(d: Draft, node: Value) -> Blob:
    require_types(node, "f32")
    x, weights, bias = node.operands
    if not (weights.is_constant and bias.is_constant):
        raise UnsupportedError("with weights that are only known at run time")
    if isinstance(node.op, ops.Dense) and len(weights.users) > _MOST_COPIES:
        product = d.layer(node, "MatMul", -1, inputs=[x, d.transposed(weights)])
        row = Blob(bias.name, (1, *bias.shape), data=bias.data[None])
        return d.layer(node, "Add", -1, inputs=[product, row])
    if isinstance(node.op, ops.Dense):
        return d.layer(node, "InnerProduct", *dense_params(node), weights=weights.data, bias=bias.data)
    type = "Convolution" if isinstance(node.op, ops.Conv) else "Deconvolution"
    return d.layer(node, type, *conv_params(node, node.op), weights=weights.data, bias=bias.data)


@writes(ops.MaxPool, ops.AveragePool)
def _pooling(d: Draft, node: Node[ops.Pool]) -> Blob:
    op, (x,), padding = node.op, node.operands, geometry.pool_padding(node)
    if op.dilation != (1, 1) or not padding:
        raise UnsupportedError("with dilation")
    if not x.type.is_quantized:
        require_types(node, "f32")
    is_global = op.kernel == x.shape[2:] and not any(op.window.pads)
    window = (0, 0, 1, 1) if is_global else (*op.kernel, *op.stride)
    params = (isinstance(op, ops.AveragePool), *window, *op.pads[:2], -1, -1, *padding, 0, 0, 0)
    return d.layer(node, "QuantizedPooling" if x.type.is_quantized else "Pooling", *params)


def _two_operands(d: Draft, node: Value, type: str) -> Blob:
    """A constant goes in the layer's record, and the parameter says which operand it is."""
    for side, x in enumerate(node.operands):
        if x.is_constant:
            return d.layer(node, type, side, inputs=[node.operands[1 - side]], weights=stored(x))
    return d.layer(node, type, -1, inputs=node.operands)


@writes(ops.MatMul)
def _matmul(d: Draft, node: Value) -> Blob:
    return _two_operands(d, node, "MatMul")


@writes(*map(type, BINARY.values()))
def _binary(d: Draft, node: Value) -> Blob:
    require_types(node, "f32", "i32", "i64")
    return _two_operands(d, node, key_of(BINARY, node.op))


@writes(ops.Equal, ops.Less, ops.And, ops.Not)
def _logic(d: Draft, node: Value) -> Blob:
    params = [-1] if isinstance(node.op, ops.Less | ops.And) else []
    return d.layer(node, type(node.op).__name__, *params, inputs=node.operands)


@writes(ops.Where)
def _where(d: Draft, node: Value) -> Blob:
    return d.layer(node, "Where", inputs=[*node.operands[1:], node.operands[0]])


@writes(*map(type, UNARY.values()))
def _unary(d: Draft, node: Value) -> Blob:
    require_types(node, "f32")
    op = node.op
    # TNN would fold a ReLU or ReLU6 into the int8 convolution before it, and then miss a scale for the result.
    if isinstance(op, ops.Relu | ops.Clip) and (d[node.operands[0]].is_int8 or op not in UNARY.values()):
        clip = op if isinstance(op, ops.Clip) else ops.Clip(0)
        return d.layer(node, "Clip", max(clip.low, -_LARGEST), min(clip.high, _LARGEST))
    return d.layer(node, key_of(UNARY, op))


@writes(ops.HardSigmoid, ops.HardSwish)
def _hard_activation(d: Draft, node: Node[ops.HardSigmoid]) -> Blob:
    return d.layer(node, type(node.op).__name__, node.op.alpha, node.op.beta)


@writes(ops.Elu)
def _elu(d: Draft, node: Node[ops.Elu]) -> Blob:
    op = node.op
    return d.layer(node, "Elu", op.alpha) if op.gamma == 1 else d.layer(node, "Selu", op.alpha, op.gamma)


@writes(ops.PRelu)
def _prelu(d: Draft, node: Value) -> Blob:
    slope = node.operands[1].data.ravel()
    return d.layer(node, "PReLU", slope.size == 1, 0, weights=slope)


@writes(ops.Pow)
def _power(d: Draft, node: Value) -> Blob:
    x, exponent = node.operands
    if x.is_constant and (x.data > 0).all():
        scaled = d.layer(node, "Mul", 1, inputs=[exponent], weights=np.log(stored(x)))
        return d.layer(node, "Exp", inputs=[scaled])
    if not exponent.is_constant or np.ptp(exponent.data) != 0 or x.shape != node.shape:
        raise UnsupportedError("with an exponent that varies")
    return d.layer(node, "Power", exponent.data.flat[0], 1, 0)


@writes(ops.Cast)
def _cast(d: Draft, node: Node[ops.Cast]) -> Blob:
    (x,), to = node.operands, STORED[node.op.to]
    if node.op.to == "u8":
        raise UnsupportedError("to u8")
    return d[x] if STORED[x.type.dtype] == to else d.layer(node, "Cast", key_of(DTYPE_CODES, to))


@writes(ops.BatchNorm)
def _batch_norm(d: Draft, node: Value) -> Blob:
    return d.layer(node, "BatchNormCxx", weights=node.operands[1].data, bias=node.operands[2].data)


@writes(ops.Standardize)
def _standardize(d: Draft, node: Node[ops.Standardize]) -> Blob:
    count, epsilon = len(node.op.axes), node.op.epsilon
    is_instance_norm = (node.type.rank, count) == (4, 2)
    ones = np.ones(node.shape[1] if is_instance_norm else node.shape[-count:], np.float32)
    if is_instance_norm:
        return d.layer(node, "InstBatchNormCxx", len(ones), epsilon, weights=ones, bias=0 * ones)
    affine = [Blob(f"{node.name}.{role}", ones.shape, data=k * ones) for role, k in (("scale", 1), ("bias", 0))]
    return d.layer(node, "LayerNorm", count, epsilon, inputs=[*node.operands, *affine])


@writes(ops.LocalResponseNorm)
def _lrn(d: Draft, node: Node[ops.LocalResponseNorm]) -> Blob:
    return d.layer(node, "LRN", node.op.alpha, node.op.beta, node.op.bias, node.op.size)


@writes(ops.Softmax)
def _softmax(d: Draft, node: Node[ops.Softmax]) -> Blob:
    return d.layer(node, "Softmax", node.op.axis)


@writes(ops.Reduce, ops.Statistic)
def _reduce(d: Draft, node: Value) -> Blob:
    require_types(node, "f32")
    return d.layer(node, key_of(REDUCTIONS, node.op.kind), 1, *node.op.axes)


@writes(ops.ArgReduce)
def _arg_reduce(d: Draft, node: Node[ops.ArgReduce]) -> Blob:
    op, (x,) = node.op, node.operands
    if op.count == 1:
        require_types(node, "f32")
        return d.layer(node, "ArgMaxOrMin", op.kind == "max", op.axis, 1, 0)
    require_types(node, "f32", "i32", "i64")
    outputs = [Blob(f"{node.name}.values", node.shape), Blob(node.name, node.shape)]
    return d.add(Line("TopK", layer_of(node), [d[x]], outputs, (op.axis, op.kind == "max", 1, op.count)))


@writes(ops.Reshape)
def _reshape(d: Draft, node: Value) -> Blob:
    """A batch or a symbolic size that stays is written as 0, and one other as -1, so that TNN can still change them."""
    old, new = d.symbolic_shape(node.operands[0]), d.symbolic_shape(node) or (1,)
    stays = [
        old[axis : axis + 1] == (extent,) and (axis == 0 or is_symbolic(extent)) for axis, extent in enumerate(new)
    ]
    shape = [0 if is_kept else extent for is_kept, extent in zip(stays, new)]
    if symbolic := [axis for axis, extent in enumerate(shape) if is_symbolic(extent)]:
        shape[symbolic[-1]] = -1
    return d.layer(node, "Reshape", *reshape_params(typical(tuple(shape))))


@writes(ops.Transpose)
def _permute(d: Draft, node: Node[ops.Transpose]) -> Blob:
    return d.layer(node, "Permute", *counted(node.op.order))


@writes(ops.Slice)
def _slice(d: Draft, node: Node[ops.Slice]) -> Blob:
    op, (x,) = node.op, node.operands
    axes = [axis for axis in range(x.type.rank) if (op.size[axis], op.step[axis]) != (x.shape[axis], 1)] or [0]
    begins, steps = [op.start[axis] for axis in axes], [op.step[axis] for axis in axes]
    ends = [op.start[a] + (op.size[a] - 1) * op.step[a] + 1 for a in axes]
    ends = [
        _NO_END if is_symbolic(d.symbolic_shape(node)[a]) and end + op.step[a] > x.shape[a] else end
        for a, end in zip(axes, ends)
    ]
    return d.layer(node, "StridedSliceV2", *counted(begins), *counted(ends), *counted(axes), *counted(steps))


@writes(ops.Broadcast)
def _expand(d: Draft, node: Value) -> Blob:
    return d.layer(node, "Expand", *counted(node.shape))


@writes(ops.Gather)
def _gather(d: Draft, node: Node[ops.Gather]) -> Blob:
    (x, indices), axis = node.operands, node.op.axis
    if indices.is_constant:
        picks = ops.Gather().reference(np.arange(x.shape[axis], dtype=np.int32), indices.data)
        return d.layer(node, "Gather", axis, 0, 1, indices=picks)
    if x.is_constant and STORED[x.type.dtype] != "i8":  # TNN takes int8 in a record for weights with a scale
        return d.layer(node, "Gather", axis, 1, 0, inputs=[indices], weights=stored(x))
    return d.layer(node, "Gather", axis, 0, 0, inputs=node.operands)


@writes(ops.Scatter)
def _scatter(d: Draft, node: Node[ops.Scatter]) -> Blob:
    if node.op.kind != "replace" or node.type.dtype != "f32":
        raise UnsupportedError("that combines, or of other types than float")
    return d.layer(node, "ScatterND", inputs=node.operands)


@writes(ops.RoiAlign)
def _roi_align(d: Draft, node: Node[ops.RoiAlign]) -> Blob:
    op = node.op
    if op.half_pixel:
        raise UnsupportedError("with half_pixel coordinates")
    return d.layer(node, "RoiAlign", op.kind == "mean", *op.size, op.samples, op.scale, inputs=node.operands)


@writes(ops.Pad)
def _pad(d: Draft, node: Node[ops.Pad]) -> Blob:
    op, mode = node.op, PAD_MODES.index(node.op.mode)
    value = min(max(op.value, -_LARGEST), _LARGEST)
    if node.type.rank == 4 and not any(op.before[:2] + op.after[:2]):
        return d.layer(node, "Pad", 0, 0, op.before[2], op.after[2], op.before[3], op.after[3], 0, 0, mode, value)
    return d.layer(node, "PadV2", node.type.rank, *op.before, *op.after, mode, value)


@writes(ops.Resize)
def _upsample(d: Draft, node: Node[ops.Resize]) -> Blob:
    rule = geometry.upsampling(node)
    assert rule
    scales = np.divide(node.shape[2:], node.operands[0].shape[2:])
    return d.layer(node, "Upsample", rule[0], *scales, rule[1])
