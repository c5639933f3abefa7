"""Each op's gradient gives the change that a small step in its inputs really makes."""

import numpy as np
import pytest

from nets import Net
from tnncc.ir import ops
from tnncc.ir.interpreter import trace
from tnncc.quantization.diagnosis.gradients import gradients

STEP = 1e-3

CASES = {
    "conv": lambda net, x: net.conv(x, 6, (3, 2), groups=2, stride=(2, 1), pads=(1, 0, 2, 1), dilation=(1, 2)),
    "depthwise": lambda net, x: net.depthwise(x, 3, pads=1),
    "dense": lambda net, x: net.conv(net(ops.Reshape((2, 168)), x), 5),
    "deconv": lambda net, x: net.deconv(x, 6, 3, groups=2, stride=2, pads=(1, 0, 0, 1)),
    "relu": lambda net, x: net(ops.Relu(), x),
    "clip": lambda net, x: net(ops.Clip(-0.2, 0.5), x),
    "gate": lambda net, x: net(ops.Mul(), x, net(ops.Sigmoid(), net.pool(ops.AveragePool, x, (6, 7)))),
    "residual": lambda net, x: net(ops.Add(), x, net.conv(x, 4)),
    "batch_norm": lambda net, x: net(ops.BatchNorm(), x, net.noise(4), net.noise(4)),
    "average": lambda net, x: net.pool(ops.AveragePool, x, 3, stride=2, pads=1),
    "max_pool": lambda net, x: net.pool(ops.MaxPool, x, 3, stride=2, pads=1),
    "shuffle": lambda net, x: ops.shuffle_channels(net, x, 2),
    "cut_and_join": lambda net, x: ops.concat(net, [ops.take(net, x, {1: range(3, 0, -2)}), x], 1),
    "resize": lambda net, x: net(ops.Resize((2, 4, 9, 11), "linear"), x),
    "product": lambda net, x: net(ops.MatMul(), x, net(ops.Transpose((0, 1, 3, 2)), x)),
    "softmax": lambda net, x: net(ops.Softmax(1), x),
    "log_softmax": lambda net, x: net(ops.Softmax(3, log=True), x),
    "standardize": lambda net, x: net(ops.Standardize((2, 3), 1e-5), x),
    "mean": lambda net, x: net(ops.Statistic("mean", (1, 3)), x),
    "length": lambda net, x: net(ops.Statistic("l2", (1,)), x),
    "max": lambda net, x: net(ops.Reduce("max", (2,)), x),
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    net = Net(0)
    x = net.tensor(2, 4, 6, 7)
    y = CASES[name](net, x)
    graph, _ = net.finish(y)
    # No two elements, and no element and a clamp, are so close that a step would swap them.
    start = np.float32(net.rng.permutation(x.type.size).reshape(x.shape) / 200 - 0.8025)
    probe, values = net.noise(*y.shape), dict(trace(graph, {x.name: start}))
    found = dict(gradients(graph, list(graph.outputs.values()), values, lambda node: node.op, lambda node: probe))[x]

    def weighed(point):
        return np.vdot(np.float64(dict(trace(graph, {x.name: point}))[y]), probe)

    steps = [STEP * net.noise(*x.shape) for _ in range(8)]
    real = np.array([(weighed(start + step) - weighed(start - step)) / 2 for step in steps])
    assert np.linalg.norm([np.vdot(found, step) for step in steps] - real) < 0.02 * np.linalg.norm(real)
