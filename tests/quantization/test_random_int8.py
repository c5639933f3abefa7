"""Random graphs that move their channels about keep their accuracy in int8, and through TNN's files."""

import numpy as np
import pytest

import tnncc
from kernels.random_graphs import RandomNet
from tnncc import driver
from tnncc.ir import ops
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.quantization.scheme import OUR_KERNELS, TNN_FILES, Scheme

LEAST_SQNR = 20


class TangledNet(RandomNet):
    """Convolutions with slices, shuffles, transposes, concats and branches between them."""

    def grow(self, steps):
        self.values = [self.layer(self.tensor(1, 8, 8, 8))]
        for _ in range(steps):
            self.values.append(self.pick(*self.STEPS)(self, self.pick(*self.values[-2:], self.values[-1])))
        used = self.graph.upstream(self.values[-1:])
        return self.finish([self.conv(y, 8) for y in self.values if y not in used or y is self.values[-1]])[0]

    def layer(self, x, filters=None):
        """Its channels differ in size, so that they get scales of their own."""
        filters, kernel = filters or self.pick(8, 16, 24), self.pick(1, 1, 3)
        y = self.conv(x, filters, kernel, pads=kernel // 2)
        return self(ops.Relu(), self(ops.Mul(), y, 3 ** self.noise(filters, 1, 1)))

    def shuffle(self, x):
        return ops.shuffle_channels(self, x, self.pick(*(n for n in (1, 2, 2, 4) if x.shape[1] % n == 0)))

    def unit(self, x):
        """Half of the channels bypass a layer, as in ShuffleNet."""
        if x.shape[1] < 4:
            return self.layer(x)
        half = x.shape[1] // 2
        kept, branch = ops.split(self, x, 1, [x.shape[1] - half, half])
        return self.shuffle(ops.concat(self, [kept, self.layer(branch, half)], 1))

    def cut(self, x):
        axis = self.pick(1, 1, 2, 3)
        picks = self.pick(np.s_[::2], np.s_[::-1], np.s_[1:], np.s_[x.shape[axis] // 2 :])
        return ops.take(self, x, {axis: range(x.shape[axis])[picks]}) if x.shape[axis] > 3 else self.layer(x)

    def permute(self, x):
        return self(ops.Transpose(self.pick((0, 2, 1, 3), (0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2))), x)

    def join(self, x):
        axis = self.pick(1, 1, 2)
        fits = [y for y in self.values if (np.delete(y.shape, axis) == np.delete(x.shape, axis)).all()]
        return self(ops.Concat(axis), x, self.pick(*fits))

    def branch(self, x):
        return self(ops.Add(), x, self.layer(x, x.shape[1]))

    def shrink(self, x):
        return self.pool(self.pick(ops.MaxPool, ops.AveragePool), x, 3, pads=1)

    STEPS = (layer, layer, shuffle, unit, unit, cut, cut, permute, join, branch, shrink)


def least_sqnr(model, graph):
    samples = [random_inputs(graph, seed) for seed in (100, 101)]
    found, exact = (zip(*(interpret(each, x).values() for x in samples)) for each in (model, graph))
    return min(10 * np.log10(np.var(y) / np.mean(np.subtract(x, y) ** 2)) for x, y in zip(found, exact))


def check(seed, folder):
    graph = TangledNet(seed).grow(10)
    observer = driver.interpreted_observer([random_inputs(graph, sample) for sample in range(24)])
    schemes = (Scheme(each, may_promote=False) for each in (OUR_KERNELS, TNN_FILES))  # it would hide a poor scale
    ours, for_tnn = (driver.quantized(driver.simplified(graph), scheme, observer) for scheme in schemes)
    assert any(isinstance(node.op, ops.QConv) for node in ours)
    stored = tnncc.load(tnncc.save(for_tnn, folder / "int8.tnnproto")[0])
    figures = {"compile": ours, "quantize": for_tnn, "TNN's files": stored}
    figures = {name: least_sqnr(model, graph) for name, model in figures.items()}
    assert min(figures.values()) > LEAST_SQNR, figures


@pytest.mark.parametrize("seed", range(15))
def test_no_channel_is_rounded_away(seed, tmp_path):
    check(seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(15, 200))
def test_no_channel_is_rounded_away_in_many(seed, tmp_path):
    check(seed, tmp_path)
