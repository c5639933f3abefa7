"""Attention, as exporters spell it out, and the products of dynamically quantized layers."""

import numpy as np

from nets import Family
from tnncc.formats.composites import dynamic
from tnncc.ir import ops
from tnncc.ir.ops.attention import KEYS, QUERIES

ATTENTION = Family(1e-5)


def operands(net, heads, queries, keys, depth, width):
    """The heads of each token lie together, as they come from a dense layer."""
    sizes = ((queries, depth, (0, 2, 1, 3)), (keys, depth, (0, 2, 3, 1)), (keys, width, (0, 2, 1, 3)))
    tensors = ((net.tensor(2, heads, length, units), order) for length, units, order in sizes)
    return [net(ops.Transpose(order), net(ops.Copy(), net(ops.Transpose((0, 2, 1, 3)), x))) for x, order in tensors]


def attend(net, q, k, v, score=lambda x: x, guard=False):
    weights = net(ops.Softmax(q.type.rank - 1), score(net(ops.MatMul(), q, k)))
    if guard:
        weights = net(ops.Where(), net(ops.Not(), net(ops.Equal(), weights, weights)), 0.0, weights)
    return net(ops.MatMul(), weights, v)


@ATTENTION.core_case
def above_its_blocks_with_masks(net):
    q, k, v = operands(net, 2, QUERIES + net.lanes + 1, 2 * KEYS + 3, net.lanes + 1, 2 * net.lanes - 1)
    padding, bias = net.tensor(2, 1, 1, k.shape[3]), net.tensor(2, 1, q.shape[2], k.shape[3])

    def score(x):
        return net(ops.Where(), net(ops.Less(), padding, 0.5), net(ops.Add(), net(ops.Mul(), x, 7.0), bias), -1e9)

    return attend(net, q, k, v, score)


@ATTENTION.case
def whole_blocks(net):
    return attend(net, *operands(net, 1, QUERIES, KEYS, net.lanes, 4))


@ATTENTION.case
def scaled_twice_or_by_a_negative(net):
    q, k, v = operands(net, 1, 9, 11, 5, 3)
    scores = (lambda x: net(ops.Div(), net(ops.Mul(), x, 9.0), 2.0)), (lambda x: net(ops.Mul(), x, -40.0))
    return [attend(net, net(ops.Copy(), x), k, v, score) for x, score in zip((q, net(ops.Neg(), q)), scores)]


@ATTENTION.case
def below_a_vector_with_shared_keys(net):
    return attend(net, net.tensor(3, 5, 1), net.given(net.noise(1, 2)), net.given(net.noise(2, 3)))


@ATTENTION.core_case
def queries_that_see_nothing(net):
    """Or nothing in the first block of keys, or a score that is no number."""
    mask = np.zeros((6, KEYS + 2), np.float32)
    mask[0], mask[1, :KEYS], mask[2] = -np.inf, -np.inf, np.finfo(np.float32).min
    mask[3, 5], mask[4, 7] = np.nan, np.inf
    q, k, v = (net.given(net.noise(*shape)) for shape in ((6, 3), (3, KEYS + 2), (KEYS + 2, 2)))
    return [attend(net, q, k, v, lambda x: net(ops.Add(), x, mask), guard) for guard in (False, True)]


def whole_numbers(net, low, high, *shape):
    return net.constant(np.rint((net.noise(*shape) + 1) / 2 * (high - low) + low).clip(low, high))


@ATTENTION.core_case
def dynamic_dense(net):
    weights = whole_numbers(net, -127, 127, 2 * net.lanes + 1, 37)
    x = net(ops.Add(), net.tensor(13, 37), 0.6)
    return dynamic.dense(
        net, x, weights, net.constant(net.noise(weights.shape[0])), net.constant(net.noise(weights.shape[0]))
    )


@ATTENTION.case
def dynamic_padded_convolution_with_unsigned_weights(net):
    steps, _, zero = dynamic.quantize(net, net(ops.Add(), net.tensor(2, 6, 7, 9), 0.3))
    centred = net(ops.Sub(), net(ops.Cast("f32"), steps), net(ops.Cast("f32"), zero))
    conv = ops.Conv((1, 2), (1, 2, 0, 1), groups=2)
    return net(conv, centred, whole_numbers(net, -40, 215, 10, 3, 3, 3), np.zeros(10, np.float32))
