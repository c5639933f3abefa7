"""Int8 graphs, whose compiled results must equal the reference's to the last bit."""

import numpy as np

from nets import Family
from tnncc.ir import ops
from tnncc.ir.types import Quant

INT8_CONV = Family(tolerance=0)
INT8_OTHER = Family(tolerance=0)

DEPTHWISE = None
# The input's type and zero point, then the result's.
SIGNED, UNSIGNED = ("i8", 0, "i8", 0), ("u8", 0, "u8", 0)
TO_SIGNED, TO_UNSIGNED = ("u8", 119, "i8", -7), ("i8", -20, "u8", 131)
WIDE, TO_WIDE, FROM_WIDE = ("i16", 0, "i16", 0), ("u8", 119, "i16", 0), ("i16", 0, "u8", 131)


def layer(name, shape, filters, kernel, grids, rounding, core=False, per_channel=False, **options):
    """A channel count may be `(vectors, more)`. `shape` is NCHW, CHW, or a dense layer's two axes."""

    def build(net):
        def count(size):
            return size[0] * net.lanes + size[1] if isinstance(size, tuple) else size

        sizes = [1] * (len(shape) == 3) + list(map(count, shape))
        outputs, groups = (count(filters), {}) if filters else (sizes[1], {"groups": sizes[1]})
        x = net.tensor(*sizes, quant=net.grid(*grids[:2], sizes[1] if per_channel else 1))
        to = net.grid(*grids[2:], outputs if per_channel else 1)
        return net.qconv(x, outputs, kernel, to=to, fused={"rounding": rounding}, **groups, **options)

    INT8_CONV.add(name, build, core)


layer("one_of_everything", (1, 1, 1), 1, 1, SIGNED, "even")
layer("pointwise_below_a_vector", (3, 3, 5), (1, -1), 1, SIGNED, "away")
layer("pointwise_whole_tiles", ((2, 0), 6, 14), (4, 0), 1, UNSIGNED, "even")
layer("pointwise_above_its_tiles", (2, (1, 1), 1, 29), (6, 1), 1, TO_SIGNED, "even", core=True)
layer("pointwise_two_vectors", (6, 2, 7), (2, 0), 1, SIGNED, "away")
layer("pointwise_three_vectors", (7, 2, 7), (3, 0), 1, UNSIGNED, "even")
layer("pointwise_strided", (7, 9, 11), (2, 1), 1, TO_UNSIGNED, "away", stride=2)
layer("pointwise_colliding_pixels", (1024, 2, 3), 1024, 1, UNSIGNED, "even")
layer("grey_3x3", (1, 6, 17), (1, 1), 3, TO_UNSIGNED, "even")
layer("stem_3x3", (3, 12, 31), (2, 0), 3, TO_UNSIGNED, "even", core=True, stride=2, pads=1)
layer("stem_7x7", (3, 15, 18), (1, 3), 7, SIGNED, "away", stride=2, pads=3)
layer("wide_3x3", (48, 12, 12), 48, 3, UNSIGNED, "even", pads=1)
layer("wide_3x3_partial", (2, 49, 13, 11), 51, 3, TO_SIGNED, "away", pads=(1, 0, 1, 2))
layer("padding_wider_than_the_image", (5, 1, 2), 3, 5, TO_SIGNED, "even", pads=(4, 3, 2, 5))
layer("dilated_into_the_padding", (5, 32, 9), (1, 1), 3, TO_SIGNED, "away", dilation=24, pads=24)
layer("uneven", (2, 7, 11, 13), (1, 1), (3, 2), TO_SIGNED, "away", stride=(2, 1), dilation=(1, 3), pads=(0, 1, 2, 3))
layer("zero_points_per_channel", (6, 4, 5), 7, 3, TO_UNSIGNED, "even", per_channel=True, pads=1)
layer("weight_zero_points", (5, 4, 5), (1, 2), 3, TO_SIGNED, "away", True, per_channel=True, pads=1, weight_zero=90)
layer("groups_odd", (2, 9, 5, 6), 15, 3, TO_UNSIGNED, "even", groups=3, pads=1)
layer("groups_of_whole_vectors", ((2, 0), 5, 7), (4, 0), 3, SIGNED, "away", groups=2, stride=2, pads=1)
layer("groups_with_weight_zero_points", (10, 3, 4), 6, 2, UNSIGNED, "even", groups=2, weight_zero=127)
# Weights under 64 cannot saturate 16 bits, so x86 without VNNI takes four of them a step.
layer("small_weights_below_a_step", (3, 3, 5), (1, -1), 1, SIGNED, "away", largest=63)
layer("small_weights_whole_tiles", ((2, 0), 6, 14), (4, 0), 1, UNSIGNED, "even", largest=63)
layer("small_weights_above_its_tiles", (2, (1, 1), 1, 29), (6, 1), 1, TO_SIGNED, "even", core=True, largest=63)
layer("small_weights_stem", (3, 12, 31), (2, 0), 3, TO_UNSIGNED, "even", stride=2, pads=1, largest=63)
layer("small_weights_3x3", (2, 49, 7, 11), 51, 3, TO_SIGNED, "away", stride=2, pads=(1, 0, 1, 2), largest=63)
layer("small_weights_groups", (10, 3, 4), 6, 2, UNSIGNED, "even", groups=2, weight_zero=40, largest=63)
layer("winograd_unpadded", (33, 14, 18), (4, 0), 3, SIGNED, "away", core=True)
layer("winograd_one_channel_over", (65, 9, 23), (6, 1), 3, TO_UNSIGNED, "even", per_channel=True, pads=1)
layer("winograd_several_blocks", (64, 45, 43), 80, 3, UNSIGNED, "even", pads=1)
layer("winograd_wide", (129, 15, 19), 131, 3, TO_UNSIGNED, "even", per_channel=True, pads=(1, 0, 1, 2))
layer("winograd_two_rows", (64, 2, 40), 64, 3, UNSIGNED, "even", pads=1)
layer("multiplier_2", (5, 6, 7), 10, 3, TO_SIGNED, "even", per_channel=True, groups=5, pads=1)
layer("multiplier_9", (3, 6, 7), 27, 3, SIGNED, "away", groups=3, stride=2)

layer("depthwise_below_a_vector", (3, 5, 4), DEPTHWISE, 3, SIGNED, "away", pads=1)
layer("depthwise_whole_vectors", ((4, 0), 4, 14), DEPTHWISE, 3, UNSIGNED, "even", pads=1)
layer("depthwise_above_its_tiles", (2, (2, 1), 3, 17), DEPTHWISE, 3, TO_UNSIGNED, "even", core=True, pads=1)
layer("depthwise_strided", ((1, 3), 8, 15), DEPTHWISE, 3, TO_SIGNED, "away", stride=2, pads=(0, 0, 1, 1))
layer("depthwise_zero_points", (6, 5, 6), DEPTHWISE, 5, TO_SIGNED, "even", per_channel=True, pads=2, weight_zero=99)
layer("depthwise_uneven", (6, 9, 12), DEPTHWISE, (2, 3), SIGNED, "even", stride=(1, 3), dilation=(3, 2), pads=1)
layer("depthwise_five_rows", ((1, 8), 7, 16), DEPTHWISE, 5, TO_UNSIGNED, "even", core=True, pads=2)
layer("depthwise_one_row", ((2, 0), 3, 9), DEPTHWISE, (1, 3), UNSIGNED, "even", pads=(0, 1, 0, 1))
layer("depthwise_sums_beyond_float32", (3, 33, 34), DEPTHWISE, 33, TO_SIGNED, "even")

layer("dense_one_row", (1, 70), (6, 3), 1, SIGNED, "away")
layer("dense_odd_depth", (17, 7), (2, 1), 1, TO_UNSIGNED, "even", weight_zero=5)

layer("shorts_below_a_step", (1, 3, 5), (1, -1), 1, WIDE, "even", largest=8190)
layer("shorts_whole_tiles", ((2, 0), 6, 14), (4, 0), 1, FROM_WIDE, "even", largest=2000)
layer("shorts_above_its_tiles", (2, (1, 1), 1, 29), (7, 1), 1, WIDE, "even", core=True, largest=2000)
layer("shorts_stem", (3, 12, 31), (2, 0), 3, WIDE, "even", core=True, stride=2, pads=1, largest=4000)
layer("shorts_3x3", (2, 49, 7, 11), 51, 3, FROM_WIDE, "away", per_channel=True, pads=(1, 0, 1, 2), largest=500)
layer("shorts_groups", (2, 9, 5, 6), 15, 3, WIDE, "away", groups=3, pads=1, largest=2000)
layer("shorts_dense", (3, 71), (2, 3), 1, WIDE, "even", largest=2000)
layer("shorts_of_bytes", (2, 5, 3, 9), (3, 1), 3, TO_WIDE, "even", per_channel=True, pads=1)
layer("shorts_of_winograd", (48, 12, 12), 48, 3, TO_WIDE, "even", pads=1)
layer("shorts_depthwise", (2, (2, 1), 3, 17), DEPTHWISE, 3, WIDE, "even", core=True, pads=1, largest=220)
layer("shorts_depthwise_of_bytes", ((1, 3), 8, 15), DEPTHWISE, 3, TO_WIDE, "away", stride=2, pads=1)
layer("shorts_depthwise_beyond_float32", (3, 6, 7), DEPTHWISE, 5, FROM_WIDE, "even", largest=4000)


def integers(net, x, weights, bias, scale=1.0, to=None, residuals=(), fused=None, **conv):
    weights = net.constant(np.asarray(weights, np.int8), Quant.of(scale, axis=0))
    return net(ops.QConv(ops.Conv(**conv), to, **fused or {}), x, weights, np.asarray(bias, np.int32), *residuals)


@INT8_CONV.core_case
def largest_products(net):
    """Adding two of these products overflows 16 bits, which `vpmaddubsw` would saturate."""
    x = net.given(np.tile(np.array([255, 0], np.uint8), (1, 64, 1, 1)), Quant((1.0,), dtype="u8"))
    return integers(net, x, np.tile(np.reshape([127, -127, -128], (3, 1, 1, 1)), (1, 64, 1, 1)), [0, 0, 0])


@INT8_CONV.core_case
def largest_pairs_that_cannot_saturate(net):
    """Neighbours add up to exactly 128, the most that `vpmaddubsw` gets right; in the second layer one pair has 129."""
    x = net.given(np.tile(np.array([255, 0, 254], np.uint8), (1, 64, 1, 1)), Quant((1.0,), dtype="u8"))
    pairs = np.array([[127, 1], [-127, -1], [64, 64], [-128, 0], [127, -128]])
    weights = np.tile(pairs, 32)[..., None, None]
    beyond = weights.copy()
    beyond[2, -1] += 1
    return [integers(net, x, each, np.zeros(5)) for each in (weights, beyond)]


@INT8_CONV.case
def largest_signed_products(net):
    x = net.given(np.tile(np.array([-128, 127], np.int8), (1, 64, 3, 2)), Quant((1.0,)))
    weights = np.reshape([127, -128], (2, 1, 1, 1))
    depthwise = integers(net, x, np.tile(weights, (32, 1, 3, 3)), np.zeros(64), groups=64)
    return [depthwise, integers(net, x, np.tile(weights, (1, 64, 3, 3)), [0, 0])]


@INT8_CONV.core_case
def lowest_weights_side_by_side(net):
    """Two products of -128 by -128 overflow 16 bits, wherever in a step they lie. One beside -127 does not."""
    x = net.given(np.full((1, 8, 3, 4), -128, np.int8), Quant((1.0,)))
    steps = [[-128, -128, 0, 0], [-128, 0, -128, 0], [-128, -127, -127, -128]]
    dense = [integers(net, x, np.tile(step, (4, 2))[..., None, None], np.zeros(4)) for step in steps]
    return [*dense, *(integers(net, x, np.tile(step, (8, 1, 2, 1)), np.zeros(8), groups=8) for step in steps)]


@INT8_CONV.core_case
def winograd_at_its_limits(net):
    """The transforms reach their largest, and the sums wrap. With twice the channels, they could not be recovered."""
    signs = np.tile([1, 1, -1, -1], 4)[:14]
    patterns = np.stack([np.ones((14, 14)), -np.ones((14, 14)), np.outer(signs, signs)])[:, None]
    results = []
    for channels in (114, 232):
        x = net.given(
            np.repeat(np.where(patterns > 0, 255, 0), channels, 1).astype(np.uint8), Quant((1.0,), dtype="u8")
        )
        filters = np.stack([np.full((3, 3), -128), np.full((3, 3), 127), np.outer([1, -1, 1], [1, -1, 1]) * 127])
        results.append(integers(net, x, np.tile(filters[:, None], (16, channels, 1, 1)), np.zeros(48)))
    return results


@INT8_CONV.case
def biases_beyond_float32(net):
    x, bias = net.tensor(1, 4, 4, 9, quant=net.grid()), [2**24 + 1, -(2**30) - 63, 2**27 + 7, 3]
    return [integers(net, x, net.noise(4, 4 // groups, 3, 3) * 127, bias, groups=groups) for groups in (1, 4)]


@INT8_CONV.case
def results_beyond_int32(net):
    x = net.tensor(1, 4, 2, 3, quant=net.grid())
    return integers(net, x, net.noise(3, 4, 1, 1) * 127, [0, 0, 0], [1e9, 1.0, 1e-9], Quant((1.0,)))


def ten_with_ties(net, rounding):
    """Halves are exact ties. Tenths are ties only once the product is rounded, which a fused multiply-add skips."""
    grid = Quant((1.0,), (3,))
    x = skip = net.tensor(1, 6, 2, 3, quant=grid)
    for _ in range(10):
        weights, bias = net.rng.integers(-2, 3, (6, 6, 1, 1)), net.rng.integers(-9, 10, 6)
        fused = {"rounding": rounding}
        x, skip = integers(net, x, weights, bias, [0.5, 0.1, 0.1, 0.3, 0.1, 1 / 6], grid, [skip], fused), x
        skip = net(ops.Retag(Quant((0.5,), (3,))), skip)
    return x


INT8_CONV.add("ten_with_ties_to_even", lambda net: ten_with_ties(net, "even"), core=True)
INT8_CONV.add("ten_with_ties_away", lambda net: ten_with_ties(net, "away"), core=True)


@INT8_CONV.case
def shorts_at_their_limits(net):
    """The sums come within a product of the ends of int32, and in the depthwise layer of float32's exact integers."""
    x = net.given(np.tile(np.array([8191, -8191], np.int16), (1, 32, 3, 2)), Quant((1.0,), dtype="i16"))
    layers = (np.full((5, 32, 1, 1), 8191), 1), (np.reshape([1000, 1000, 47] * 32, (32, 1, 3, 1)), 32)
    grid = Quant((1.0,), dtype="i16")
    return [
        net(ops.QConv(ops.Conv(groups=groups)), x, net.constant(np.int16(w), grid), np.full(len(w), 8191, np.int32))
        for w, groups in layers
    ]


@INT8_CONV.case
def shorts_as_residuals(net):
    x = net.qconv(net.tensor(2, 3, 3, 4, quant=net.grid()), net.lanes + 1, to=net.grid("i16", reach=1))
    y = net.qconv(x, net.lanes + 1, 3, pads=1, to=net.grid("u8"), residual=x, fused={"clip": ops.Clip(0)})
    return net.qconv(y, net.lanes + 1, to=net.grid("i16", channels=net.lanes + 1), residual=x)


def residual(net, dtype, zero, channels, **fused):
    x = net.qconv(net.tensor(2, 3, 3, 4, quant=net.grid()), net.lanes + 1, to=net.grid("u8", 100, channels))
    y = net.qconv(x, net.lanes + 1, 3, net.lanes + 1, pads=1, to=net.grid(), fused={"clip": ops.Clip(0)})
    return net.qconv(y, net.lanes + 1, to=net.grid(dtype, zero, channels), residual=x, fused=fused)


INT8_CONV.add("residual_then_relu", lambda net: residual(net, "u8", 0, 1, clip=ops.Clip(0)))
INT8_CONV.add("residual_then_clip", lambda net: residual(net, "i8", 9, net.lanes + 1, clip=ops.Clip(-0.5, 1)))
INT8_CONV.add("relu_then_residual", lambda net: residual(net, "i8", 0, 1, clip=ops.Clip(0), clip_first=True))


@INT8_CONV.case
def concat_slices(net):
    """The first part runs last, so a store that overran its slice would stay. Each part has its own padding value."""
    x = net.tensor(1, 3, 4, 5, quant=net.grid())
    right, left = net.qconv(x, net.lanes + 1, to=net.grid("u8", 30)), net.qconv(x, 3, to=net.grid("u8", 200))
    return net.qconv(net(ops.Concat(), left, right), 2, 3, pads=1, to=None)


@INT8_CONV.case
def readers_with_different_zero_points(net):
    x = net.qconv(net.tensor(1, 3, 4, 5, quant=net.grid()), 5, to=net.grid("i8", 11))
    return [net.qconv(y, 3, 3, pads=1, to=None) for y in (x, net(ops.Retag(net.grid("i8", -40)), x))]


@INT8_CONV.core_case
def activations(net):
    x = net(ops.Quantize(net.grid(reach=1), reciprocal=True), net.tensor(1, 3, 3, 4))
    for op, *slope in ([ops.Exact(ops.CoarseSilu())], [ops.Exact(ops.HardSwish())], [ops.PRelu(), net.noise(5, 1, 1)]):
        x = net(ops.Quantize(net.grid("u8", 60, 5), reciprocal=True), net(op, net.qconv(x, 5, to=None), *slope))
    return x


def conversions(net, dtype, zero, rounding):
    """Every tie of a byte's range, the floats next to each, and values far outside."""
    ties = np.arange(-260, 260, dtype=np.float32) + 0.5
    values = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), [-0.0, 3e9, -3e9, 3e38, -np.inf]]
    )
    x = net.given(values.astype(np.float32)[None] / 4)
    y = [net(ops.Quantize(Quant((0.25,), (zero,), dtype), rounding, reciprocal), x) for reciprocal in (False, True)]
    return [*y, net.real(y[0])]


INT8_OTHER.add("conversions_to_even", lambda net: conversions(net, "u8", 77, "even"), core=True)
INT8_OTHER.add("conversions_away", lambda net: conversions(net, "i8", -5, "away"), core=True)


@INT8_OTHER.core_case
def shorts_converted_and_moved(net):
    ends = np.arange(8189, 8194, 0.5)
    edges = net.given(np.float32([[*ends, *-ends, 0.5, 1.5, -2.5, 4e4, -7e4, 3e9, -np.inf, np.nan]]))
    rounded = [net(ops.Quantize(Quant((1.0,), dtype="i16"), rounding), edges) for rounding in ("even", "away")]
    grid = net.grid("i16", channels=2 * net.lanes + 2, reach=0.8)
    x = net(ops.Quantize(grid, reciprocal=True), net.tensor(2, 2 * net.lanes + 2, 5, 7))
    pools = [net.pool(kind, x, 3, 2, 1) for kind in (ops.MaxPool, ops.AveragePool)]
    moved = [net(ops.QRelu(), x), net(ops.Concat(), x, x), ops.take(net, x, {3: range(6, 0, -2)})]
    return [*rounded, net.real(x), *pools, *moved, net(ops.Transpose((0, 1, 3, 2)), x)]


@INT8_OTHER.case
def conversions_per_channel(net):
    x, grid = net.tensor(2, net.lanes + 1, 3, 5), net.grid("i8", 20, net.lanes + 1, reach=0.8)
    dead = grid.replace(scale=(0, *grid.scale[1:]))
    return [net.real(net(ops.Quantize(to, rounding), x)) for to, rounding in ((grid, "even"), (dead, "away"))]


def add(net, shape, other, rounding):
    a, b = net.tensor(*shape, quant=net.grid("u8", 90, shape[1])), net.tensor(*other, quant=net.grid("i8", -3))
    return net(ops.Quantize(net.grid("i8", 5), rounding), net(ops.Relu(), net(ops.Add(), net.real(a), net.real(b))))


INT8_OTHER.add("add", lambda net: add(net, (2, 5, 3, 7), (2, 5, 3, 7), "away"), core=True)
INT8_OTHER.add("add_broadcast", lambda net: add(net, (1, 17, 4, 16), (1, 17, 1, 1), "even"))


@INT8_OTHER.case
def activations_of_every_byte(net):
    x = net.real(net.given(np.arange(256, dtype=np.uint8)[None], net.grid("u8", 140, reach=8)))
    kinds = (ops.CoarseSilu, ops.CoarseGelu, ops.Silu, ops.HardSwish, ops.Sigmoid, ops.Tanh, ops.Gelu)
    return [net(ops.Quantize(net.grid("i8", -60, reach=3)), net(ops.Exact(kind()), x)) for kind in kinds]


@INT8_OTHER.case
def relu_on_bytes(net):
    grids = (net.grid("u8", 90, 5), net.grid("i8", -3))
    return [net(ops.QRelu(floor), net.tensor(1, 5, 3, 7, quant=grid)) for floor, grid in enumerate(grids)]


@INT8_OTHER.case
def concat_with_other_scales(net):
    parts = [net.tensor(2, channels, 3, 5, quant=net.grid("i8", channels)) for channels in (1, 17, 3)]
    joined = net(ops.Concat(), *parts)
    return [joined, net(ops.Quantize(net.grid("u8", 128)), net.real(joined))]


@INT8_OTHER.case
def moves(net):
    x = net.tensor(2, 6, 5, 7, quant=net.grid("u8", 9))
    return [ops.shuffle_channels(net, x, 2), net(ops.Transpose((0, 3, 2, 1)), ops.take(net, x, {3: range(6, 0, -2)}))]


def max_pool(net, dtype, channels, *window, **options):
    return net.pool(ops.MaxPool, net.tensor(2, channels, 6, 9, quant=net.grid(dtype)), *window, **options)


def average_pool(net, grid, channels, *window, **options):
    mean = net.pool(ops.AveragePool, net.tensor(2, channels, 7, 7, quant=grid), *window, **options)
    return net(ops.Quantize(grid, "away"), mean)


INT8_OTHER.add("max_pool_above_a_vector", lambda net: max_pool(net, "i8", 4 * net.lanes + 1, 3, 2, 1), core=True)
INT8_OTHER.add("max_pool_of_whole_vectors", lambda net: max_pool(net, "u8", 4 * net.lanes, 2, 2, overhang=(0, 1)))
INT8_OTHER.add("max_pool_below_a_vector", lambda net: max_pool(net, "u8", 3, (2, 3), 1, (1, 0, 0, 2), 2))
INT8_OTHER.add("average_pool_global", lambda net: average_pool(net, net.grid("u8"), 2 * net.lanes + 1, 7), core=True)
INT8_OTHER.add("average_pool_ties", lambda net: average_pool(net, Quant((0.5,)), net.lanes, 2, 2, overhang=(1, 1)))
INT8_OTHER.add("average_pool_zero_points", lambda net: average_pool(net, net.grid("u8", 99, 3), 3, 3, 2, 1))
INT8_OTHER.add("average_pool_with_pads", lambda net: average_pool(net, net.grid("i8", 7), 5, 3, 1, 1, count_pads=True))
