"""Quantized ops as TNN's layers.

Only those stay in int8 that TNN's reference, x86 and arm devices all compute correctly. Any other becomes its float
op between `dequantize` and `quantize`. That changes no result, and neither conversion needs a line.
TNN has no 16-bit values, so those are left in float.
"""

import numpy as np

from tnncc.formats.tnn.writing import geometry
from tnncc.formats.tnn.writing.draft import Blob, Draft, Line, copy_of, writes
from tnncc.formats.tnn.writing.float_layers import conv_params, dense_params
from tnncc.formats.tnn.writing.legalize import padded
from tnncc.ir import ops
from tnncc.ir.graph import Node, Value
from tnncc.ir.op import Movement
from tnncc.ir.ops.quantized import bytes_of, in_steps, quant_of
from tnncc.ir.rewrite import Rewriter, pattern
from tnncc.ir.types import NO_PADS, Array, Quant

_RELU, _RELU6 = 1, 2


def signed(qparams: Quant) -> Quant:
    """The same real values in int8."""
    return (
        qparams
        if qparams.dtype == "i8"
        else Quant.of(qparams.scale, np.subtract(qparams.zero, 128), "i8", qparams.axis)
    )


def is_symmetric(qparams: Quant) -> bool:
    return not any(signed(qparams).zero)


def _is_wide(x: Value) -> bool:
    return x.type.dtype == "i16"


def _real(rw: Rewriter, x: Value) -> Value:
    return rw(ops.Dequantize(), x) if x.type.is_quantized else x


def _replace_rounded(rw: Rewriter, node: Value, y: Value) -> None:
    rw.replace(node, rw(ops.Quantize(quant_of(node.type), "away"), y) if node.type.is_quantized else y)


def _activation(op: ops.QConv) -> int | None:
    """TNN's code for the clip. Its ReLU6 forgets the zero point, but a range that ends by 6 needs only the ReLU."""
    if not op.clip or not op.to:
        return 0
    if op.clip == ops.Clip(0, 6) and is_symmetric(op.to):
        return _RELU6
    saturates = (in_steps(op.clip.high, op.to, 2) + op.to.zeros(2) >= op.to.bounds[1] - 0.5).all()
    return _RELU if op.clip.low == 0 and (op.clip.high == np.inf or (saturates and not op.clip_first)) else None


def _is_pointwise(node: Node[ops.QConv]) -> bool:
    """Whether TNN folds an Add on the next line into this convolution."""
    conv = node.op.conv
    return node.operands[1].shape[2:] == conv.stride == (1, 1) and conv.groups == 1 and conv.pads == NO_PADS


def _conv_in_float(node: Node[ops.QConv], rw: Rewriter) -> Value:
    op, (x, weights, bias, *residual) = node.op, node.operands
    qparams, (filters, depth), rank = quant_of(weights.type), weights.shape[:2], weights.type.rank
    by_input = quant_of(x.type).spread(x.shape[1])[0].reshape(-1, depth).repeat(filters // op.conv.groups, 0)
    by_input = by_input.reshape(filters, depth, *[1] * (rank - 2))
    real = (weights.data - qparams.zeros(rank)) * qparams.scales(rank) / np.where(by_input, by_input, np.inf)
    y = rw(op.conv, _real(rw, x), real, bias.data * qparams.spread(filters)[0])
    y = rw(op.clip, y) if op.clip and op.clip_first else y
    y = rw(ops.Add(), y, _real(rw, *residual)) if residual else y
    return rw(op.clip, y) if op.clip and not op.clip_first else y


@pattern(ops.QConv)
def legal_conv(node: Node[ops.QConv], rw: Rewriter) -> None:
    op, conv, (x, weights, bias, *residual) = node.op, node.op.conv, node.operands
    is_dense, activation = isinstance(conv, ops.Dense), _activation(op)
    # The reference device skips an Add that follows a fused ReLU6.
    adds = _is_pointwise(node) and activation is not None and not (op.clip_first and activation == _RELU6)
    in_bytes = op.to and not any(map(_is_wide, (node, x, *residual)))
    if not in_bytes or (residual and not adds) or not geometry.common_dilation(weights.shape[2:], conv.dilation):
        _replace_rounded(rw, node, _conv_in_float(node, rw))
    elif op.clip and (is_dense or activation is None):
        _replace_rounded(rw, node, rw(op.clip, _real(rw, rw(op.replace(clip=None), *node.operands))))
    elif not geometry.padding(node, conv.window(weights.shape)):
        x = rw(ops.Quantize(quant_of(x.type), "away"), padded(rw, _real(rw, x), conv.pads))
        rw.replace(node, rw(op.replace(conv=conv.replace(pads=NO_PADS)), x, weights, bias))


@pattern(ops.Dequantize)
def wide_in_float(node: Value, rw: Rewriter) -> None:
    (x,) = node.operands
    if _is_wide(x) and isinstance(x.op, ops.Quantize):
        rw.replace(node, x.operands[0])


@pattern(ops.Retag)
def needless_retag(node: Value, rw: Rewriter) -> None:
    """Undoes how the reader spells a max pooling or a concat that copies bytes, if their scales agree anyway."""
    (y,) = node.operands
    sources = [x.operands[0] if isinstance(x.op, ops.Retag) else x for x in y.operands]
    if y.op == ops.QRelu(-127) and isinstance(sources[0].op, ops.MaxPool) and sources[0].type.bare == node.type.bare:
        rw.replace(node, sources[0])
    elif y.op == ops.Concat(1) and y.op.result_type([x.type for x in sources]) == node.type.bare:
        rw.replace(node, rw(y.op, *sources))


@pattern(ops.Retag)
def retag_in_float(node: Value, rw: Rewriter) -> None:
    (x,), rank = node.operands, node.type.rank
    if x.type.is_quantized:
        qparams = quant_of(x.type)
        steps = rw(ops.Round(), rw(ops.Mul(), _real(rw, x), in_steps(1.0, qparams, rank)))
        integers = rw(ops.Clip(*qparams.bounds), rw(ops.Add(), steps, qparams.zeros(rank)))
    else:
        integers = rw(ops.Cast("f32"), x)
    if to := node.op.to:
        _replace_rounded(rw, node, rw(ops.Mul(), rw(ops.Sub(), integers, to.zeros(rank)), to.scales(rank)))
    else:
        rw.replace(node, rw(ops.Cast(node.type.dtype), integers))


def _stays_int8(node: Value) -> bool:
    op = node.op
    if node.type.rank != 4 or not node.type.is_quantized or _is_wide(node) or any(x.is_constant for x in node.operands):
        return False
    qparams = signed(quant_of(node.type))
    if isinstance(op, ops.MaxPool):  # TNN's maximum starts from -127
        return geometry.pool_padding(node) is not None and min(qparams.zero) > -128 and qparams.axis == 1
    return qparams.axis == 1 and (op == ops.Concat(1) or (op == ops.QRelu() and is_symmetric(qparams)))


@pattern(Movement, ops.Pool, ops.QRelu, ops.Resize, ops.Resample)
def other_ops_in_float(node: Value, rw: Rewriter) -> None:
    op, x = node.op, node.operands[0]
    if not x.type.is_quantized or _stays_int8(node):
        return
    operands = [_real(rw, x) for x in node.operands]
    if isinstance(op, ops.QRelu) and op.floor:
        return _replace_rounded(rw, node, rw(ops.Maximum(), *operands, op.floor * quant_of(x.type).scales(x.type.rank)))
    _replace_rounded(rw, node, rw(ops.Relu() if isinstance(op, ops.QRelu) else op, *operands))


PATTERNS = [legal_conv, wide_in_float, needless_retag, retag_in_float, other_ops_in_float]


def _qparams_buffers(qparams: Quant, length: int) -> dict[str, Array]:
    scales, zeros = signed(qparams).spread(length)
    return {"zero": zeros.astype(np.int8), "scale": scales}


@writes(ops.QConv)
def _convolution(d: Draft, node: Node[ops.QConv]) -> Blob:
    op, (_, weights, bias, *residual) = node.op, node.operands
    qparams = quant_of(weights.type)
    buffers = {
        "weights": weights.data,
        "bias": bias.data,
        **_qparams_buffers(qparams, 1 if qparams.per_tensor else bias.shape[0]),
    }
    if isinstance(op.conv, ops.Dense):
        return d.layer(node, "QuantizedInnerProduct", *dense_params(node), inputs=None, **buffers)
    activation = _activation(op) or 0
    late = activation if residual and not op.clip_first else 0
    params = conv_params(node, op.conv, activation - late)
    y = d.layer(node, "QuantizedConvolution", *params, inputs=None, **buffers)
    if residual:  # TNN folds these lines back in when it loads the model
        y = d.layer(node, "QuantizedAdd", -1, inputs=[y, *residual])
    if late:
        y = d.layer(node, "QuantizedReLU" if late == _RELU else "ReLU6", inputs=[y])
        y.is_int8, y.qparams = True, op.to
    return y


@writes(ops.QRelu)
def _relu(d: Draft, node: Value) -> Blob:
    return d.layer(node, "QuantizedReLU")


@writes(ops.Concat)
def _concat(d: Draft, node: Node[ops.Concat]) -> Blob:
    if len(node.operands) == 1:
        return d[node.operands[0]]
    parts = list(node.operands)
    if node.type.is_quantized and not d.has_channel_scales:  # then TNN's layer rescales the parts itself
        parts = [(isinstance(x.op, ops.Quantize) and bytes_of(x.operands[0])) or x for x in parts]
    return d.layer(node, "QuantizedConcat" if node.type.is_quantized else "Concat", node.op.axis, inputs=parts)


def _int8_addends(total: Value) -> list[Value]:
    """The two operands of an Add that TNN's int8 kernel can do: it has no broadcast, and no batch on x86."""
    if not isinstance(total.op, ops.Add) or not total.only_user or total.type.rank != 4 or total.shape[0] > 1:
        return []
    addends = [x for x in map(bytes_of, total.operands) if x and x.shape == total.shape and quant_of(x.type).axis == 1]
    skipped = any(isinstance(x.op, ops.QConv) and _is_pointwise(x) and _activation(x.op) == _RELU6 for x in addends)
    return addends if len(set(addends)) == 2 and not skipped else []


@writes(ops.Quantize)
def _quantize(d: Draft, node: Node[ops.Quantize]) -> Blob:
    (x,), to = node.operands, node.op.to
    if to.axis == 1 and (addends := _int8_addends(x)):
        return d.layer(node, "QuantizedAdd", -1, inputs=addends)
    blob = d[x]
    if blob.qparams not in (None, to):
        blob = d.add(copy_of(blob))
    blob.qparams = to
    if x.only_user and not blob.is_int8:
        blob.stem = node.name
    return blob


@writes(ops.Dequantize)
def _dequantize(d: Draft, node: Value) -> Blob:
    """TNN does not round between two float layers. But ONNX's quantizers leave a ReLU to a lopsided range's ends."""
    (x,) = node.operands
    qparams = quant_of(x.type)
    if d[x].is_int8 or is_symmetric(qparams):
        return d[x]
    y, rank = d[x], max(node.type.rank, 1)
    for type, bound in zip(("Maximum", "Minimum"), qparams.bounds):
        end = (bound - qparams.zeros(rank)) * qparams.scales(rank)
        y = d.layer(node, type, 1, inputs=[y], weights=np.atleast_1d(end))
    return y


def blob_scales(lines: list[Line]) -> dict[Blob, dict[str, Array]]:
    """The buffers of each BlobScale record. Either all the blobs of an Add or a Concat have one scale, or none has."""
    qparams_of = {blob: blob.qparams for line in lines for blob in _int8_blobs(line) if blob.qparams}
    wide = {blob for blob, qparams in qparams_of.items() if not qparams.per_tensor}
    groups = [set(_int8_blobs(line)) for line in lines if "weights" not in line.buffers]
    if wide:  # as TNN's own files do, a convolution's blob lists a scale for each channel even if they are all equal
        tied = {blob for line in lines if line.type != "QuantizedConvolution" for blob in _int8_blobs(line)}
        wide |= qparams_of.keys() - tied
    while mixed := [group for group in groups if group & wide and group - wide]:
        wide.update(*mixed)
    records = {
        blob: _qparams_buffers(qparams, blob.shape[1] if blob in wide else 1) for blob, qparams in qparams_of.items()
    }
    return {blob: buffers | {"bias": np.zeros(len(buffers["zero"]), np.int32)} for blob, buffers in records.items()}


def _int8_blobs(line: Line) -> list[Blob]:
    return [*line.inputs, line.output] if line.output.is_int8 else []
