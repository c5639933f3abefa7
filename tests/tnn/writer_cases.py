"""Small graphs that between them take every path through the TNN writer."""

import numpy as np

from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph
from tnncc.ir.ops.detection import DetectAnchors
from tnncc.ir.types import Quant, TensorType

IMAGE = (1, 8, 10, 12)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def graph_of(build, shape=IMAGE, dtype="f32"):
    """`build(b, x)` returns the output, or a tuple of them."""
    b = Builder(Graph())
    results = build(b, b.input("x", TensorType(shape, dtype)))
    b.graph.outputs = {f"y{i}": y for i, y in enumerate(results if isinstance(results, tuple) else [results])}
    return b.graph


def conv(b, x, kernel=(3, 3), filters=8, **options):
    weights = noise(filters, x.shape[1] // options.get("groups", 1), *kernel) / 4
    return b(ops.Conv(**options), x, weights, noise(filters))


def deconv(b, x, kernel=(3, 3), **options):
    return b(ops.ConvTranspose(**options), x, noise(8, 4, *kernel), noise(4 * options.get("groups", 1)))


def applied(op, *constants):
    return lambda b, x: b(op, x, *constants)


def positive(b, x):
    return b(ops.Add(), b(ops.Abs(), x), 1.5)


def flipped(b, x):
    return ops.take(b, x, {2: range(x.shape[2])[::-1]})


def less(b, x, bound):
    return b(ops.Less(), x, bound)


def activation_after_output(b, x):
    y = conv(b, x)
    return y, b(ops.Relu(), y)


def detection(b, x):
    corners = ops.reshape(b, ops.take(b, x, {1: range(2)}), (1, -1, 1, 2))
    boxes = b(ops.Concat(3), corners, b(ops.Add(), corners, 0.5))
    scores = b(ops.Softmax(2), ops.reshape(b, ops.take(b, x, {1: range(2, 5)}), (1, -1, 3)))
    return b(ops.Detect(20, 0.4, 0.45, 50), boxes, scores)


def anchored_detection(b, x):
    offsets, scores = ops.split(b, ops.reshape(b, x, (-1, 8)), 1, [4, 4])
    return b(DetectAnchors(30, 0.95, 0.3, (10.0, 10.0, 5.0, 5.0)), offsets, scores, np.abs(noise(120, 4)))


def of_mask(move):
    return lambda b, x: b(ops.Cast("f32"), move(b, less(b, 0.2, x)))


def whole(b, x):
    return b(ops.Cast("i32"), b(ops.Mul(), x, 20))


def masked_rows(b, x):
    bias = b(ops.Where(), less(b, x, 0.9), -np.inf, x)
    return b(ops.Cast("f32"), b(ops.Equal(), b(ops.Reduce("max", (3,)), bias), -np.inf))


def idle_input(b, x):
    b.input("idle", TensorType((1, 2)))
    return b(ops.Neg(), x)


def recurrence(b, x):
    y, weights, bias = ops.reshape(b, x, (-1, 12)), b.constant(noise(12, 12) / 3), b.constant(noise(12))
    for _ in range(3):
        y = b(ops.Tanh(), b(ops.Dense(), y, weights, bias))
    return y


_ANYWHERE = "Relu Sigmoid Silu Tanh Softplus Abs Neg Sign Floor Ceil Exp Erf Sin Cos Tan Asin Acos Atan Gelu Sinh Cosh"
_ANYWHERE += " Asinh Atanh HardSigmoid HardSwish Elu"
_RESIZES = {
    "nearest": ("nearest", "asymmetric"),
    "nearest_half_pixel": ("nearest", "half_pixel", "round_prefer_ceil"),
    "linear": ("linear", "half_pixel"),
    "linear_corners": ("linear", "align_corners"),
    "linear_asymmetric": ("linear", "asymmetric"),
    "cubic": ("cubic", "half_pixel"),
}
_POOLS = {
    "plain": ((2, 2), (2, 2)),
    "padded": ((3, 3), (2, 2), (1, 1, 1, 1)),
    "same": ((3, 3), (2, 2), (0, 0, 1, 1)),
    "ceil": ((3, 3), (2, 2), (0, 0, 0, 0), (1, 1), (1, 1)),
    "uneven": ((3, 3), (1, 1), (2, 0, 0, 1)),
    "global": ((10, 12),),
}

FLOAT = {
    **{name: applied(getattr(ops, name)()) for name in _ANYWHERE.split()},
    **{op.mnemonic: lambda b, x, op=op: b(op, positive(b, x)) for op in (ops.Sqrt(), ops.Log(), ops.Acosh())},
    **{
        op.mnemonic: lambda b, x, op=op: b(op, b(ops.Mul(), b(ops.Floor(), b(ops.Mul(), x, 20)), 0.25))
        for op in (ops.Round(), ops.Trunc())
    },
    "softplus_of_large": lambda b, x: b(ops.Softplus(), b(ops.Mul(), x, 200)),
    "log_softmax_of_large": lambda b, x: b(ops.Softmax(3, log=True), b(ops.Mul(), x, 200)),
    "hard_swish_rank_5": lambda b, x: b(ops.HardSwish(), ops.reshape(b, x, (2, 4, 5, 2, 12))),
    "asinh_of_large": lambda b, x: b(ops.Asinh(), b(ops.Mul(), x, 1e25)),
    "acosh_of_large": lambda b, x: b(ops.Acosh(), b(ops.Mul(), positive(b, x), 1e25)),
    "falling_hard_sigmoid": applied(ops.HardSigmoid(-0.8, 0.5)),
    "relu6": lambda b, x: b(ops.Clip(0, 6), b(ops.Mul(), x, 9)),
    "clip": applied(ops.Clip(high=0.25)),
    "selu": applied(ops.Elu(1.67, 1.05)),
    "tanh_gelu": applied(ops.Gelu(tanh=True)),
    "leaky_relu": applied(ops.PRelu(), 0.1),
    "prelu": applied(ops.PRelu(), noise(8, 1, 1)),
    "prelu_by_column": applied(ops.PRelu(), noise(12)),
    "power": lambda b, x: b(ops.Pow(), positive(b, x), 1.7),
    "power_of_constant": lambda b, x: b(ops.Pow(), 2.0, x),
    **{
        f"{op.mnemonic}_{'x'.join(map(str, shape))}": lambda b, x, op=op, shape=shape: (
            b(op, x, noise(*shape)),
            b(op, noise(*shape), positive(b, x)),
        )
        for op in (ops.Add(), ops.Sub(), ops.Mul(), ops.Div(), ops.Maximum(), ops.Minimum())
        for shape in ((1,), (8, 1, 1), (10, 1), (2, 1, 1, 12))
    },
    "gate": lambda b, x: b(ops.Mul(), b(ops.AveragePool((10, 12)), x), x),
    "square": lambda b, x: b(ops.Mul(), x, x),
    "where": lambda b, x: b(ops.Where(), less(b, x, 0.2), x, flipped(b, x)),
    "where_constant": lambda b, x: b(ops.Where(), noise(12) > 0, 3.0, x),
    "logic": lambda b, x: b(ops.Cast("f32"), b(ops.Or(), less(b, x, -0.5), less(b, 0.5, x))),
    "truth": lambda b, x: b(ops.Cast("f32"), b(ops.Cast("bool"), b(ops.Relu(), x))),
    "integers": lambda b, x: b(ops.Add(), b(ops.Cast("i32"), b(ops.Mul(), x, 9)), np.int32(3)),
    **{
        f"mod_{op.truncated}": lambda b, x, op=op: b(op, whole(b, x), np.array([3, -4] * 6, np.int32))
        for op in (ops.Mod(), ops.Mod(truncated=True))
    },
    "integer_signs": lambda b, x: (b(ops.Neg(), whole(b, x)), b(ops.Abs(), whole(b, x))),
    "integer_bounds": lambda b, x: b(ops.Minimum(), b(ops.Maximum(), whole(b, x), np.int32(-3)), np.int32(5)),
    "masked_rows": masked_rows,
    "mask_pad": of_mask(applied(ops.Pad((0, 0, 1, 0), (0, 0, 0, 2)))),
    "mask_slice": of_mask(lambda b, x: ops.take(b, x, {3: range(1, 9, 2)})),
    "mask_concat": of_mask(lambda b, x: b(ops.Concat(1), noise(1, 1, 10, 12) > 0, x)),
    "mask_where": of_mask(lambda b, x: b(ops.Where(), noise(12) > 0, x, b(ops.Not(), x))),
    "mask_equal": of_mask(applied(ops.Equal(), noise(12) > 0)),
    "mask_moves": of_mask(
        lambda b, x: b(ops.Broadcast((2, 12, 80)), b(ops.Transpose((1, 0)), ops.reshape(b, flipped(b, x), (-1, 12))))
    ),
    "conv": lambda b, x: conv(b, x, pads=(1, 1, 1, 1)),
    "conv_oblong": lambda b, x: conv(b, x, (1, 5), stride=(2, 1), pads=(0, 2, 0, 2)),
    "conv_same": lambda b, x: conv(b, x, stride=(2, 2), pads=(0, 0, 1, 1)),
    "conv_uneven": lambda b, x: conv(b, x, pads=(2, 0, 0, 1)),
    "conv_grouped": lambda b, x: conv(b, x, groups=2),
    "conv_depthwise": lambda b, x: conv(b, x, groups=8, pads=(2, 2, 2, 2), dilation=(2, 2)),
    "conv_two_dilations": lambda b, x: conv(b, x, dilation=(2, 3)),
    "conv_1d_dilated": lambda b, x: conv(b, x, (1, 3), dilation=(1, 3)),
    "conv_computed_filters": lambda b, x: b(
        ops.Conv(), x, ops.take(b, x, {2: range(2), 3: range(2)}), np.ones(1, np.float32)
    ),
    "conv_then_activations": lambda b, x: b(ops.Silu(), conv(b, b(ops.Relu(), conv(b, x)))),
    "activation_after_output": activation_after_output,
    "unrelated_activation_after_output": lambda b, x: (conv(b, x), b(ops.Relu(), x)),
    "deconv": lambda b, x: deconv(b, x, (4, 4), stride=(2, 2), pads=(1, 1, 1, 1)),
    "deconv_output_padding": lambda b, x: deconv(b, x, stride=(2, 2), pads=(1, 1, 0, 0), groups=2),
    "deconv_extended": lambda b, x: deconv(b, x, stride=(3, 2), pads=(0, 1, -2, 1), dilation=(1, 2)),
    **{
        f"deconv_stride_{stride}_dilation_{gap}": lambda b, x, stride=stride, gap=gap: deconv(
            b, x, stride=(stride, stride), dilation=(gap, gap)
        )
        for stride, gap in ((1, 2), (2, 3), (3, 2), (4, 3))
    },
    "shared_weights": recurrence,
    "dense": lambda b, x: b(ops.Dense(), ops.reshape(b, x, (8, 120)), noise(5, 120), noise(5)),
    "matmul": lambda b, x: b(ops.MatMul(), x, b(ops.Transpose((0, 1, 3, 2)), x)),
    "matmul_left": lambda b, x: b(ops.MatMul(), noise(3, 10), x),
    "matmul_broadcast": applied(ops.MatMul(), noise(2, 1, 12, 3)),
    **{f"max_pool_{name}": applied(ops.MaxPool(*window)) for name, window in _POOLS.items()},
    **{f"mean_pool_{name}": applied(ops.AveragePool(*window)) for name, window in _POOLS.items()},
    **{f"full_pool_{name}": applied(ops.AveragePool(*window, count_pads=True)) for name, window in _POOLS.items()},
    "max_pool_with_a_row_left_over": lambda b, x: b(
        ops.MaxPool((2, 2), (2, 1), (0, 1, 0, 1)), ops.take(b, x, {2: range(7), 3: range(8)})
    ),
    "max_pool_with_empty_windows": applied(ops.MaxPool((2, 2), (2, 4), (3, 0, 0, 1), overhang=(1, 3))),
    "mean_pool_with_empty_windows": applied(ops.AveragePool((2, 2), (2, 4), overhang=(0, 2))),
    "batch_norm": applied(ops.BatchNorm(), noise(8), noise(8) + 1),
    **{f"standardize_{axes}": applied(ops.Standardize(axes)) for axes in ((2, 3), (3,), (1,), (1, 2, 3))},
    "group_norm": lambda b, x: ops.group_norm(b, x, 2, 1e-5),
    **{f"lrn_{size}": applied(ops.LocalResponseNorm(size, 0.5)) for size in (3, 4)},
    **{f"softmax_{axis}_{log}": applied(ops.Softmax(axis, log)) for axis in (1, 3) for log in (False, True)},
    **{
        f"reduce_{kind}": lambda b, x, kind=kind: ops.reduction(b, positive(b, x), kind, (1, 3)[: 2 - (kind == "prod")])
        for kind in ("sum", "mean", "max", "min", "prod", "l1", "l2", "log_sum", "log_sum_exp", "sum_square")
    },
    **{
        f"arg_{kind}": lambda b, x, op=op: b(ops.Cast("i32"), b(op, b(ops.Sign(), x)))
        for kind, op in (("max", ops.ArgReduce("max", 1)), ("last_min", ops.ArgReduce("min", 3, last=True)))
    },
    "top_k": lambda b, x: b(ops.Cast("i32"), b(ops.ArgReduce("min", 2, count=3), x)),
    "shuffle": lambda b, x: ops.shuffle_channels(b, x, 2),
    "depth_to_space": lambda b, x: ops.depth_to_space(b, x, 2, False),
    "space_to_depth": lambda b, x: ops.space_to_depth(b, x, 2, False),
    "slice": lambda b, x: ops.take(b, x, {1: range(1, 7, 2), 3: range(4, 12)}),
    "slice_backward": lambda b, x: ops.take(b, x, {2: range(9, -1, -3), 3: range(8, 2, -1)}),
    "concat": lambda b, x: b(ops.Concat(2), x, noise(1, 8, 3, 12), x),
    "tile": lambda b, x: ops.tile(b, x, (1, 2, 1, 3)),
    "broadcast": applied(ops.Broadcast((2, 3, 8, 10, 12))),
    "gather": applied(ops.Gather(2), np.array([[0, -1], [3, 3]])),
    "gather_one": applied(ops.Gather(1), np.array(2)),
    "lookup": lambda b, x: b(ops.Gather(0), noise(9, 2), b(ops.Cast("i32"), positive(b, x))),
    **{f"pad_{mode}": applied(ops.Pad((0, 0, 1, 2), (0, 0, 3, 0), mode, 0.5)) for mode in ("constant", "reflect")},
    **{
        f"pad_channels_{mode}": applied(ops.Pad((0, 2, 1, 0), (0, 1, 0, 2), mode))
        for mode in ("constant", "reflect", "edge", "wrap")
    },
    **{
        f"resize_{name}_{size[0]}": applied(ops.Resize((1, 8, *size), *rule))
        for name, rule in _RESIZES.items()
        for size in ((20, 24), (7, 17))
    },
    "detection": detection,
    "anchored_detection": anchored_detection,
    "idle_input": idle_input,
    "input_as_output": lambda b, x: x,
    "one_value_as_two_outputs": lambda b, x: (b(ops.Neg(), x),) * 2,
    "constant_output": lambda b, x: (b(ops.Neg(), x), b.constant(noise(2, 3))),
    "constant_integers": lambda b, x: (b(ops.Neg(), x), b.constant(np.array([3, 2**24 + 1], np.int32))),
}

STEP = Quant((1 / 120,))
COARSE = Quant((1 / 20,))
BY_CHANNEL = Quant.of(np.linspace(1 / 30, 1 / 15, 8))


def rounded(b, x, grid=STEP):
    return b(ops.Quantize(grid, "away"), x)


def real(b, x):
    return b(ops.Dequantize(), x)


def qconv(b, x, to=COARSE, kernel=(3, 3), residual=(), clip=None, clip_first=False, **options):
    x = x if x.type.is_quantized else rounded(b, x)
    shape = (8, x.shape[1] // options.get("groups", 1), *kernel)
    weights = np.clip(noise(*shape) * 40, -127, 127).astype(np.int8)
    weights = b.constant(weights, Quant.of(np.linspace(1, 2, 8) / 4000 / np.sqrt(np.prod(shape[1:])), axis=0))
    op = ops.QConv((ops.Conv if kernel else ops.Dense)(**options), to, "away", clip, clip_first)
    return b(op, x, weights, (noise(8) * 3000).astype(np.int32), *residual)


def qadd(b, x, first=COARSE, **options):
    left, right = qconv(b, x, first, pads=(1, 1, 1, 1)), qconv(b, x, pads=(1, 1, 1, 1), **options)
    return rounded(b, b(ops.Add(), real(b, left), real(b, right)), Quant((0.07,)))


def with_residual(**options):
    return lambda b, x: qconv(b, x, residual=[qconv(b, x, BY_CHANNEL, pads=(1, 1, 1, 1))], **options)


def joined(b, x, *grids):
    return b(ops.Concat(1), *(qconv(b, x, grid, groups=i + 1) for i, grid in enumerate(grids)))


def rescaled_concat(b, x):
    parts = [qconv(b, x, COARSE), qconv(b, x, Quant((0.03,)), groups=2)]
    return b(ops.Concat(1), *(rounded(b, real(b, part), Quant((0.041,))) for part in parts))


def relu6_then_add(b, x):
    other, y = qconv(b, x, pads=(1, 1, 1, 1)), qconv(b, x, kernel=(1, 1), clip=ops.Clip(0, 6))
    return rounded(b, b(ops.Add(), real(b, y), real(b, other)), Quant((0.07,)))


def relu_after_output(b, x):
    y = qconv(b, x)
    return y, b(ops.QRelu(), y)


_INT8 = {
    "conv": qconv,
    "conv_by_channel": lambda b, x: qconv(b, qconv(b, x, BY_CHANNEL), BY_CHANNEL, clip=ops.Clip(0)),
    "depthwise_relu6": lambda b, x: qconv(b, x, groups=8, pads=(1, 1, 1, 1), clip=ops.Clip(0, 6)),
    "conv_other_clip": lambda b, x: qconv(b, x, clip=ops.Clip(-1, 1)),
    "conv_same": lambda b, x: qconv(b, x, stride=(2, 2), pads=(0, 0, 1, 1)),
    "conv_uneven": lambda b, x: qconv(b, qconv(b, x), pads=(2, 0, 0, 1)),
    "conv_two_dilations": lambda b, x: qconv(b, qconv(b, qconv(b, x), dilation=(1, 2))),
    "conv_to_float": lambda b, x: qconv(b, qconv(b, x, BY_CHANNEL), None),
    "conv_then_float_relu6": lambda b, x: b(ops.Clip(0, 6), real(b, qconv(b, x))),
    "dense": lambda b, x: qconv(b, ops.reshape(b, qconv(b, x), (1, -1)), kernel=()),
    "dense_relu": lambda b, x: qconv(b, ops.reshape(b, x, (4, -1)), kernel=(), clip=ops.Clip(0)),
    "dense_by_channel": lambda b, x: qconv(
        b, ops.reshape(b, qconv(b, x, BY_CHANNEL, (10, 12)), (1, 8)), BY_CHANNEL, ()
    ),
    "residual": with_residual(kernel=(1, 1)),
    "residual_relu": with_residual(kernel=(1, 1), clip=ops.Clip(0)),
    "residual_relu6": with_residual(kernel=(1, 1), clip=ops.Clip(0, 6)),
    "relu_residual": with_residual(kernel=(1, 1), clip=ops.Clip(0), clip_first=True),
    "residual_of_3x3": lambda b, x: qconv(b, qconv(b, y := qconv(b, x), residual=[y], pads=(1, 1, 1, 1))),
    "add": lambda b, x: b(ops.QRelu(), qadd(b, x, groups=2)),
    "add_mixed_scales": lambda b, x: qadd(b, x, BY_CHANNEL, groups=2),
    "relu6_then_add": lambda b, x: qconv(b, relu6_then_add(b, x)),
    "concat": lambda b, x: joined(b, x, COARSE, COARSE),
    "concat_mixed_scales": lambda b, x: joined(b, x, COARSE, Quant((0.03,))),
    "concat_rescaled": rescaled_concat,
    **{
        f"max_pool_{name}": lambda b, x, op=op: b(op, qconv(b, x, BY_CHANNEL, pads=(1, 1, 1, 1)))
        for name, op in ((name, ops.MaxPool(*window)) for name, window in _POOLS.items())
    },
    "mean_pool": lambda b, x: b(ops.AveragePool((2, 2)), qconv(b, x)),
    "moves": lambda b, x: qconv(b, b(ops.Resize((1, 8, 16, 20)), flipped(b, qconv(b, x, BY_CHANNEL)))),
    "retag": lambda b, x: b(ops.Retag(BY_CHANNEL), qconv(b, x)),
    "two_grids": lambda b, x: (qconv(b, x), qconv(b, rounded(b, x, COARSE)), b(ops.Neg(), x)),
    "relu_after_output": relu_after_output,
}


def _with_float_outputs(build):
    def wrapped(b, x):
        results = build(b, x)
        results = results if isinstance(results, tuple) else [results]
        return tuple(real(b, y) if y.type.is_quantized else y for y in results)

    return wrapped


INT8 = {f"int8_{name}": _with_float_outputs(build) for name, build in _INT8.items()}
