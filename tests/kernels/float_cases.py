"""Float pooling, element-wise ops, reductions and data movement."""

import numpy as np

from nets import Family
from tnncc.ir import ops
from tnncc.ir.record import RECORDS

FLOAT = Family(tolerance=2e-6)
MOVES = Family(tolerance=0)


def pooling(name, kind, channels, size, *window, core=False, **options):
    """`channels` is `(vectors, more)`. The input is negative, so that padding with 0 would show in a maximum."""

    def build(net):
        x = net.given(net.noise(2, channels[0] * net.lanes + channels[1], *size) - 1)
        return net.pool(kind, x, *window, **options)

    FLOAT.add(name, build, core)


pooling("max_pool_below_a_vector", ops.MaxPool, (1, -1), (6, 7), 2, 2)
pooling("max_pool_of_whole_vectors", ops.MaxPool, (4, 0), (5, 6), 5, 1, 2)
pooling("max_pool_above_its_tiles", ops.MaxPool, (8, 1), (7, 8), 3, 2, 1, core=True)
pooling("max_pool_uneven", ops.MaxPool, (0, 1), (9, 8), (2, 3), (3, 1), (1, 0, 0, 2), (2, 3))
pooling("max_pool_with_empty_windows", ops.MaxPool, (0, 3), (5, 5), 2, 2, 1, overhang=(1, 1))
pooling("average_pool_global", ops.AveragePool, (8, 1), (7, 7), 7)
pooling("average_pool_of_many_cells", ops.AveragePool, (0, 2), (90, 100), (90, 100))
pooling("average_pool_inside", ops.AveragePool, (1, 1), (6, 7), 3, 2, (1, 1, 0, 2), core=True)
pooling("average_pool_with_pads", ops.AveragePool, (1, 0), (6, 6), 3, 2, 1, overhang=(1, 1), count_pads=True)
pooling("average_pool_with_empty_windows", ops.AveragePool, (0, 3), (5, 5), 2, 2, 1, overhang=(1, 1))
pooling("average_pool_dilated", ops.AveragePool, (0, 5), (7, 8), (2, 3), 1, 2, (3, 2))


@FLOAT.case
def pooling_with_an_epilogue(net):
    y = net(ops.Add(), net.pool(ops.MaxPool, net.tensor(1, 5, 4, 6), 2, 2), net.tensor(1, 5, 2, 3))
    return net(ops.PRelu(), y, net.noise(5, 1, 1))


def arithmetic(net, *shapes):
    a, b, c = (net.tensor(*shape) for shape in shapes)
    return net(ops.Maximum(), net(ops.Sub(), net(ops.Mul(), a, b), c), net(ops.Div(), a, 3.0))


FLOAT.add("arithmetic_on_scalars", lambda net: arithmetic(net, (), (), ()))
FLOAT.add("arithmetic_below_a_vector", lambda net: arithmetic(net, *[(net.lanes - 1,)] * 3))
FLOAT.add("arithmetic_on_whole_vectors", lambda net: arithmetic(net, *[(2, 4 * net.lanes)] * 3))
FLOAT.add("arithmetic_shared_by_threads", lambda net: arithmetic(net, *[(3, 21847)] * 3))
FLOAT.add("arithmetic_broadcast", lambda net: arithmetic(net, (2, 1, 3, net.lanes + 1), (5, 1, 1), (3, 1)), core=True)
FLOAT.add("arithmetic_outer_product", lambda net: arithmetic(net, (7, 1), (1, 9), (1,)))


@FLOAT.core_case
def functions(net):
    """Between them, these use every spelling of an instruction set's table.

    A free size can leave only the first number, so that is none where GELU has all but vanished.
    """
    x = net.given(np.linspace(6, -6, 49, dtype=np.float32))
    kinds = (ops.Exp, ops.Tanh, ops.Erf, ops.Sigmoid, ops.Floor, ops.Round, ops.Trunc, ops.Sign, ops.Gelu)
    positive = net(ops.Add(), net(ops.Abs(), x), 0.01)
    return [*(net(kind(), x) for kind in kinds), net(ops.Log(), positive), net(ops.Sqrt(), positive)]


@MOVES.core_case
def casts_of_halves(net):
    """Every kind of half, and floats that tie, overflow or become subnormal."""
    halves = np.arange(0, 1 << 16, 431, dtype=np.uint16).view(np.float16)[: 5 * 29].reshape(1, 5, 29)
    floats = np.float32([[1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 1e-7, -np.inf, *net.noise(net.lanes)]])
    widened = net(ops.Cast("f32"), net.given(halves))
    return [net(ops.Transpose((0, 2, 1)), widened), net(ops.Cast("f16"), net.given(floats))]


@FLOAT.case
def activations(net):
    x = net.given(np.array([-1e4, -90, -19, 15, *np.linspace(-9, 9, 61), 0], np.float32))
    kinds = (ops.Silu(), ops.HardSwish(), ops.Elu(), ops.Softplus(), ops.Gelu(), ops.Gelu(tanh=True), ops.Clip(-1, 2))
    return [net(op, x) for op in kinds]


@FLOAT.case
def selection(net):
    a, b = net.tensor(3, net.lanes + 1), net.tensor(net.lanes + 1)
    less = net(ops.Less(), a, b)
    return [less, net(ops.Where(), net(ops.And(), less, net.tensor(3, 1, dtype="bool")), a, b)]


def with_nans(net, *shape):
    """One element in eight is NaN, so that most windows and rows have it first, last or between in some place."""
    return net.given(np.where(net.noise(*shape) > 0.75, np.nan, net.noise(*shape)).astype(np.float32))


@FLOAT.core_case
def nan_wins_comparisons(net):
    a, b = with_nans(net, 9, net.lanes + 3), with_nans(net, 9, net.lanes + 3)
    return [
        *(net(kind(), a, b) for kind in (ops.Maximum, ops.Minimum, ops.Less, ops.Equal)),
        *(net(ops.Reduce(kind, (axis,)), a) for kind in ("max", "min") for axis in range(2)),
        *(net(ops.ArgReduce(kind, 1, last, k), a) for kind in ("max", "min") for last in (0, 1) for k in (1, 3)),
        net.pool(ops.MaxPool, with_nans(net, 1, 3, 6, 7), 2),
        net(ops.Quantize(net.grid("u8", 100)), a),
        net(ops.Cast("i32"), net(ops.Mul(), a, 9.0)),
    ]


@FLOAT.case
def nan_through_every_function(net):
    x = net.given(np.array([np.nan, 0.5, 1, np.nan], np.float32))
    unary = [kind for kind in RECORDS.values() if issubclass(kind, ops.Elementwise) and kind.arity == 1]
    special = (ops.Where, ops.Cast, ops.Convert, ops.Exact, ops.Saturate, ops.Not)
    plain = [kind() for kind in unary if kind not in special]
    other = net.given(np.array([0, np.nan, np.nan, 2], np.float32))
    return [*(net(op, x) for op in [*plain, ops.Clip(0, 6)]), net(ops.Pow(), x, other), net(ops.PRelu(), x, other)]


FLOAT.add("softmax_innermost", lambda net: net(ops.Softmax(1), net.given(net.noise(2, 4 * net.lanes + 1) * 99)), True)
FLOAT.add("softmax_across_rows", lambda net: net(ops.Softmax(1, log=True), net.tensor(2, 3, net.lanes + 1)))
FLOAT.add("softmax_below_a_vector", lambda net: net(ops.Softmax(1), net.given(net.noise(5, 2) - 200)))
FLOAT.add("instance_norm", lambda net: net(ops.Standardize((2, 3)), net.tensor(2, 3, 17, 19)))
FLOAT.add("reduce_apart_axes", lambda net: net(ops.Reduce("min", (0, 2)), net.tensor(3, 4, net.lanes + 3)))
FLOAT.add(  # in whole numbers, as so long a sum would round more than the others do
    "matmul_too_deep_to_pack",
    lambda net: net(ops.MatMul(), *(net.given(np.rint(net.noise(*shape) * 9)) for shape in ((15, 4097), (4097, 97)))),
)
FLOAT.add("matmul_below_a_vector", lambda net: net(ops.MatMul(), net.tensor(1, 3), net.tensor(3, 2)))
FLOAT.add("matmul_above_its_tiles", lambda net: net(ops.MatMul(), net.tensor(2, 1, 15, 9), net.tensor(3, 9, 67)))
FLOAT.add(
    "matmul_in_panels",
    lambda net: net(ops.MatMul(), net.tensor(2, 43, 35), net.tensor(2, 35, 13 * net.lanes + 3)),
    True,
)
FLOAT.add("resize", lambda net: net(ops.Resize((1, 3, 7, 5), "linear", "half_pixel"), net.tensor(1, 3, 4, 9)))


def channels_last(net, *shape):
    """An image that lies in memory as a convolution would leave it."""
    return net(ops.Transpose((0, 3, 1, 2)), net.tensor(shape[0], *shape[2:], shape[1]))


def padding(mode):
    return lambda net: net(ops.Pad((0, 1, 2, 0), (0, 2, 1, 3), mode, 1.5), channels_last(net, 2, 3, 4, 5))


MOVES.add("transpose_below_a_vector", lambda net: channels_last(net, 1, 3, 1, 2))
MOVES.add("transpose_whole_vectors", lambda net: channels_last(net, 1, 2 * net.lanes, 2, net.lanes))
MOVES.add("transpose_above_its_tiles", lambda net: channels_last(net, 2, net.lanes + 1, 3, net.lanes + 3), core=True)
MOVES.add("transpose_integers", lambda net: net(ops.Transpose((2, 0, 1)), net.tensor(3, 4, 5, dtype="i64")))
MOVES.add("flatten", lambda net: ops.flatten(net, channels_last(net, 2, 5, 3, 4), 1))
MOVES.add("reverse", lambda net: ops.take(net, net.tensor(5, 37), {0: range(4, -1, -2), 1: range(36, -1, -1)}))
MOVES.add("slice_to_the_last_element", lambda net: ops.take(net, net.tensor(3, 38), {1: range(1, 38, 2)}), core=True)
MOVES.add("tile", lambda net: ops.tile(net, net.tensor(2, 1, 3), (2, 5, 3)))
MOVES.add("shuffle_channels", lambda net: ops.shuffle_channels(net, channels_last(net, 2, 18, 3, 2), 2))
MOVES.add("depth_to_space", lambda net: ops.depth_to_space(net, channels_last(net, 1, 12, 3, 5), 2, True))
MOVES.add("space_to_depth", lambda net: ops.space_to_depth(net, net.tensor(1, 3, 6, 10), 2, False))
MOVES.add("nearest_resize", lambda net: net(ops.Resize((1, 5, 6, 9)), channels_last(net, 1, 5, 3, 4)))
MOVES.add("gather", lambda net: net(ops.Gather(1), net.tensor(2, 5, 3), net.given(np.array([[4, -1], [0, 2]]))))
MOVES.add("pad_constant", padding("constant"), core=True)
MOVES.add("pad_reflect", padding("reflect"))


@MOVES.case
def concat_of_everything(net):
    x = net.tensor(2, 3, net.lanes + 1)
    inner = net(ops.Concat(2), x, net.noise(2, 3, 2), net(ops.Neg(), x), x)
    return [inner, net(ops.Concat(0), inner, net(ops.Abs(), inner))]


@MOVES.case
def outputs_that_nothing_computes(net):
    x = net.tensor(2, 3)
    negated = net(ops.Neg(), x)
    return [x, negated, negated, ops.reshape(net, negated, (6,)), net.constant(net.noise(4))]
