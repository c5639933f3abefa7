"""Float convolutions. Sizes lie below, at and above a vector, and the rows and panels of any register tile."""

from nets import Family, Net
from tnncc.ir import ops

# Winograd's transforms lose a digit, which the plain kernels do not.
CONV = Family(tolerance=3e-5)


def layer(name, shape, filters, kernel=1, core=False, **options):
    """A channel count may be `(vectors, more)`. `shape` is NCHW, CHW, or a dense layer's two axes."""

    def build(net):
        def count(size):
            return size[0] * net.lanes + size[1] if isinstance(size, tuple) else size

        x = net.tensor(*[1] * (len(shape) == 3), *map(count, shape))
        return net.conv(x, count(filters), kernel, **options) if filters else net.depthwise(x, kernel, **options)

    CONV.add(name, build, core)


DEPTHWISE = None

layer("one_of_everything", (1, 1, 1), 1)
layer("pointwise_below_a_vector", (5, 3, 5), (1, -1))
layer("pointwise_whole_tiles", ((2, 0), 6, 14), (4, 0))
layer("pointwise_above_its_tiles", (2, (1, 1), 1, 29), (6, 1), core=True)
layer("pointwise_strided", (7, 9, 11), (2, 1), stride=2)
layer("pointwise_padded", (6, 3, 4), 5, pads=(1, 2, 0, 1))
layer("pointwise_colliding_pixels", (256, 3, 5), 256)
layer("pointwise_large_weights", (700, 3, 5), 410)
layer("grey_3x3", (1, 6, 17), (1, 1), 3)
layer("stem_3x3", (3, 12, 31), (2, 0), 3, stride=2, pads=1, core=True)
layer("stem_7x7", (3, 15, 18), (1, 3), 7, stride=2, pads=3)
layer("patches_4x4", (2, 3, 8, 12), (1, 2), 4, stride=4)
layer("window_is_the_image", (5, 3, 3), (2, -1), 3)
layer("padding_wider_than_the_image", (5, 1, 2), 3, 5, pads=(4, 3, 2, 5))
layer("every_attribute_uneven", (2, 7, 11, 13), (1, 1), (3, 2), True, stride=(2, 1), dilation=(1, 3), pads=(0, 1, 2, 3))
layer("dilated_into_the_padding", (5, 32, 30), (1, 1), 3, dilation=24, pads=24)
layer("dilated_beyond_the_image", (5, 6, 7), (1, 1), 3, stride=(1, 2), dilation=9, pads=9)
layer("dilated", (9, 9, 10), (1, 0), 3, dilation=2, pads=2)
layer("stride_beyond_the_kernel", (5, 11, 12), 6, 2, stride=(3, 4))
layer("row_1x7", (9, 2, 16), (1, 1), (1, 7), pads=(0, 3, 0, 3))
layer("column_7x1", (9, 16, 1), (1, 1), (7, 1), pads=(3, 0, 3, 0))
layer("groups_odd", (2, 9, 5, 6), 15, 3, groups=3, pads=1, core=True)
layer("groups_of_whole_vectors", ((2, 0), 5, 7), (4, 0), 3, groups=2, stride=2, pads=1)
layer("groups_of_four", (32, 4, 7), 32, 3, groups=8, pads=1)
layer("groups_with_one_filter", (12, 3, 5), 4, 1, groups=4)
layer("multiplier_2", (5, 6, 7), 10, 3, groups=5, pads=1)
layer("multiplier_9", (3, 6, 7), 27, 3, groups=3, stride=2)

layer("depthwise_below_a_vector", (3, 5, 4), DEPTHWISE, 3, pads=1)
layer("depthwise_whole_vectors", ((2, 0), 4, 14), DEPTHWISE, 3, pads=1)
layer("depthwise_above_its_tiles", (2, (2, 1), 3, 17), DEPTHWISE, 3, pads=1, core=True)
layer("depthwise_strided", ((1, 3), 8, 31), DEPTHWISE, 3, stride=2, pads=(0, 0, 1, 1))
layer("depthwise_5x5", ((1, 1), 7, 9), DEPTHWISE, 5, stride=2, pads=2)
layer("depthwise_uneven", (6, 9, 12), DEPTHWISE, (2, 3), stride=(1, 3), dilation=(3, 2), pads=(1, 0, 2, 3))
layer("depthwise_1x1", ((1, 1), 3, 3), DEPTHWISE)
layer("depthwise_global", ((3, 0), 7, 7), DEPTHWISE, 7)
layer("depthwise_wider_than_the_registers", (5, 2, 40), DEPTHWISE, (1, 33), pads=(0, 3, 0, 0))

# Enough channels and pixels for Winograd's algorithm to pay.
layer("winograd_whole_patches", (48, 12, 12), 48, 3, pads=1)
layer("winograd_partial_patches", (2, 49, 13, 11), 51, 3, pads=(1, 0, 1, 2), core=True)
layer("winograd_unpadded", (48, 15, 16), 64, 3)
layer("winograd_several_blocks", (96, 45, 43), 80, 3, pads=1)
layer("winograd_5x5", (40, 12, 13), 48, 5, pads=2)
layer("winograd_2x2", (96, 17, 16), 96, 2)
layer("winograd_1x3", (96, 9, 19), 96, (1, 3), pads=(0, 1, 0, 1))
layer("winograd_3x1", (96, 19, 9), 96, (3, 1), pads=(1, 0, 1, 0))
layer("winograd_strided", (128, 31, 33), 128, 3, stride=2, pads=1)

layer("dense_one_row", (1, 70), (6, 3), core=True)
layer("dense_one_filter", (3, 5), 1)
layer("dense_above_its_tiles", (17, (1, 1)), (2, 1))


@CONV.case
def dense_on_a_flattened_image(net):
    return net.conv(ops.flatten(net, net.conv(net.tensor(2, 3, 4, 5), 6), 1), 7)


@CONV.case
def batch_norm_and_activations(net):
    y = net(ops.BatchNorm(), net.conv(net.tensor(1, 5, 3, 4), 7), net.noise(7) * 8, net.noise(7))
    y = net(ops.PRelu(), net.depthwise(net(ops.Clip(0, 6), y), 3, pads=1), net.noise(7, 1, 1))
    return net(ops.Silu(), net.conv(net(ops.HardSwish(), net.conv(y, 9)), 5))


@CONV.core_case
def residual_block(net):
    x = net(ops.Relu(), net.conv(net.tensor(1, 3, 5, 5), net.lanes + 1))
    y = net(ops.Relu(), net.depthwise(x, 3, pads=1))
    return net(ops.Relu(), net(ops.Add(), net.conv(y, net.lanes + 1), x))


@CONV.case
def winograd_residual_blocks(net):
    x = net.conv(net.tensor(1, 3, 13, 14), 50)
    for _ in range(2):
        y = net(ops.Relu(), net.conv(x, 50, 3, pads=1))
        x = net(ops.Relu(), net(ops.Add(), net.conv(y, 50, 3, pads=1), x))
    return x


@CONV.case
def residual_is_the_convolutions_own_input(net):
    x = net.conv(net.tensor(1, 3, 4, 5), 7 * net.lanes)
    y = net(ops.Add(), net.conv(x, 7 * net.lanes), x)
    return net.conv(net(ops.Add(), net.depthwise(y, 3, pads=1), y), 3)


@CONV.case
def residuals_that_broadcast(net):
    y = net(ops.Add(), net.conv(net.tensor(2, 3, 4, 5), 6), net.tensor(2, 6, 4, 5))
    y = net(ops.Mul(), net.conv(y, 6), net.tensor(2, 6, 1, 1))
    return net(ops.Sub(), net.tensor(1, 1, 4, 5), net(ops.Add(), net.conv(y, 6), net.noise(6, 4, 5)))


@CONV.core_case
def concat_slices(net):
    """The first part runs last, so a store that overran its slice would stay."""
    x = net.tensor(1, 3, 4, 5)
    right, left = net.conv(x, net.lanes + 1), net.conv(x, 3)
    return net.conv(net(ops.Concat(), left, right), 2, 3, pads=1)


@CONV.case
def split_and_concat(net):
    left, right = ops.split(net, net.conv(net.tensor(2, 3, 5, 6), 11), 1, [5, 6])
    inner = net(ops.Add(), net.conv(right, 6, 3, pads=1), right)
    return net.conv(net(ops.Concat(), net.depthwise(left, 5, pads=2), right, inner), 4)


@CONV.case
def readers_with_different_halos(net):
    x = net.conv(net.tensor(1, 2, 6, 7), 5)
    return [x, net.conv(x, 3, 3, pads=1), net.conv(x, 3, 2, pads=(3, 0, 0, 2)), net.pool(ops.MaxPool, x, 3, pads=1)]


@CONV.case
def weights_known_at_run_time(net):
    conv = ops.Conv((2, 1), (1, 0, 1, 1), (1, 2), 2)
    return net(conv, net.tensor(2, 4, 5, 6), net.tensor(6, 2, 2, 2), net.tensor(6))


def transposed(name, shape, *arguments, core=False, **options):
    CONV.add(name, lambda net: net(ops.Relu(), net.deconv(net.tensor(*shape), *arguments, **options)), core)


transposed("transposed_2x2", (1, 5, 3, 4), 7, 2, stride=2, core=True)
transposed("transposed_4x4", (2, 6, 3, 4), 3, 4, stride=2, pads=1)
transposed("transposed_unstrided", (1, 5, 3, 4), 7, 3, pads=(0, 1, 2, 1))
transposed("transposed_depthwise", (1, 5, 3, 4), 5, 3, groups=5, stride=2, pads=(1, 1, 0, 0))
transposed("transposed_with_gaps", (1, 4, 3, 4), 6, 2, groups=2, stride=(3, 2), dilation=(1, 2), pads=(0, 1, -2, -1))


@CONV.case
def dilated_as_a_batch_of_small_images(net):
    return net(ops.Relu(), net.conv(net.tensor(2, 64, 11, 8), 65, 3, pads=(3, 2, 3, 2), dilation=(3, 2)))


def chains(batch):
    """Stride, padding, dilation, pooling, odd sizes and a residual, each inside a chain."""
    net = Net(batch)
    stem = net(ops.Relu(), net.conv(net.tensor(batch, 3, 121, 83), 19, 3, stride=2, pads=1))
    pooled = net.conv(net.pool(ops.MaxPool, stem, 3, 2, 1), 7)
    x = net.tensor(batch, 8, 64, 21)
    wide = net(ops.Clip(0, 6), net.conv(x, 36))
    block = net(ops.Add(), net.conv(net.depthwise(wide, 3, pads=(2, 1, 2, 1), dilation=(2, 1)), 8), x)
    return net.finish([pooled, block])
