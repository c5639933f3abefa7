"""Each method of the builder against plain numpy, and its errors."""

import numpy as np
import pytest

import tnncc

X = np.arange(-8, 24, dtype=np.float32).reshape(1, 2, 4, 4) / 4
BLOCKS = X.reshape(1, 2, 2, 2, 2, 2)
SWAP = np.eye(2)[::-1].reshape(2, 2, 1, 1)
SIGMOID = 1 / (1 + np.exp(-X))

CASES = {
    "conv": (lambda b, x: b.conv(x, SWAP, [1, 1], stride=2), X[:, ::-1, ::2, ::2] + 1),
    "padding": (
        lambda b, x: b.conv(x, SWAP, padding=(1, 0, 0, 2)),
        np.pad(X[:, ::-1], [(0, 0)] * 2 + [(1, 0), (0, 2)]),
    ),
    "deconv": (
        lambda b, x: b.conv_transpose(x, np.ones((2, 1, 2, 2)), stride=2, groups=2),
        np.kron(X, np.ones((2, 2))),
    ),
    "dense": (lambda b, x: b.dense(x, np.ones((1, 32)), [2]), [[X.sum() + 2]]),
    "batch_norm": (lambda b, x: b.batch_norm(x, [6, 6], [1, 1], [2, 2], [4, 4], epsilon=0), (X - 2) * 3 + 1),
    "relu": (lambda b, x: b.relu(x), X.clip(0)),
    "prelu": (lambda b, x: b.prelu(x, [0.5, 0]), np.maximum(X, X / 2)),
    "clip": (lambda b, x: b.clip(x, -1, 2), X.clip(-1, 2)),
    "sigmoid": (lambda b, x: b.sigmoid(x) + b.tanh(x), SIGMOID + np.tanh(X)),
    "gates": (lambda b, x: b.silu(x) + b.hard_swish(x), X * (SIGMOID + (X / 6 + 0.5).clip(0, 1))),
    "softmax": (lambda b, x: b.softmax(x, -1), np.exp(X) / np.exp(X).sum(-1, keepdims=True)),
    "operators": (lambda b, x: (1 - x) * 2 / (x * x + np.ones(4)) @ x, (1 - X) * 2 / (X * X + 1) @ X),
    "pools": (lambda b, x: b.max_pool(x, 2) - b.average_pool(x, 2), BLOCKS.max((3, 5)) - BLOCKS.mean((3, 5))),
    "global pool": (lambda b, x: b.global_average_pool(x), X.mean((2, 3), keepdims=True)),
    "moves": (
        lambda b, x: b.transpose(b.reshape(b.concat([x, X]), (8, -1)), (1, 0)),
        np.vstack([X, X]).reshape(8, 8).T,
    ),
    "pad": (lambda b, x: b.pad(x, [(0, 0), (1, 0), (0, 0), (0, 0)], mode="edge"), X[:, [0, 0, 1]]),
    "resize": (lambda b, x: b.resize(x, 8), np.kron(X, np.ones((2, 2)))),
    "linear resize": (lambda b, x: b.resize(x, 2, mode="linear"), BLOCKS.mean((3, 5))),
    "cast": (lambda b, x: b.cast(x, np.int32), np.trunc(X)),
    "int8": (lambda b, x: b.dequantize(b.quantize(x, 0.5)), np.rint(X * 2) / 2),
}


@pytest.fixture
def b():
    return tnncc.GraphBuilder()


@pytest.mark.parametrize("name", CASES)
def test_a_method_computes_what_it_says(b, name):
    build, expected = CASES[name]
    graph = b.build({"y": build(b, b.input("x", X.shape))})
    np.testing.assert_allclose(tnncc.interpret(graph, {"x": X})["y"], expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda b, x: b.conv(x, np.ones((1, 3, 1, 1)), name="stem"), r"'stem'.*\[1,3,1,1\].*\[1,2,4,4\]"),
        (lambda b, x: b.relu(x, name="x"), "a name of its own"),
        (lambda b, x: tnncc.GraphBuilder().relu(x), "a tensor of this builder"),
        (lambda b, x: b.input("z", (1, -3)), "whole numbers.* not -3"),
        (lambda b, x: b.cast(x, np.int16), "int16 are not supported"),
        (lambda b, x: b.quantized_conv(b.quantize(x, 1), SWAP / 2, weight_scale=1, output_scale=1), "whole numbers"),
    ],
)
def test_a_mistake_is_explained(b, build, words):
    with pytest.raises(tnncc.Error, match=words):
        build(b, b.input("x", X.shape))
