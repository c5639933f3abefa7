"""Grows random graphs. Each step takes recent values, so that ops meet in ways that no written case has."""

import contextlib

import numpy as np

from nets import Net
from tnncc.errors import ShapeError
from tnncc.ir import ops
from tnncc.ir.index import is_symbolic
from tnncc.ir.sizes import require, typical

_MOST_ELEMENTS = 20_000

STEPS = 7  # that a random graph grows by


class RandomNet(Net):
    """Every step is continuous and keeps values near 1, so that one tolerance suits all graphs."""

    def grow(self, steps):
        self.values = [self.first_input()]
        while len(self.values) <= steps:
            with contextlib.suppress(ShapeError):  # a step that does not fit its operand is drawn again
                y = self.pick(*self.STEPS)(self, self.pick(*self.values[-3:], self.values[-1]))
                self.values += [y] if typical(y.type.size) <= _MOST_ELEMENTS else []
        used = self.graph.upstream(self.values[-1:])
        return self.finish([y for y in self.values[1:] if y not in used or self.rng.random() < 0.1] + self.values[-1:])

    def first_input(self):
        return self.tensor(self.pick(1, 1, 2), self.channels(), *self.draw(1, 12))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def draw(self, low, high, count=2):
        return tuple(self.rng.integers(low, high + 1, count).tolist())

    def channels(self):
        return self.pick(1, 2, 3, 4, 6, 8, 9, 16, 17, 24, 33, 64)

    def window(self):
        """Half of the windows keep the size, so that their results can meet their operands again."""
        if self.pick(True, False):
            kernel = self.pick(1, 1, 3, 3, 5)
            return kernel, {"pads": kernel // 2}
        return self.draw(1, 3), {"stride": self.draw(1, 2), "pads": self.draw(0, 2, 4), "dilation": self.draw(1, 2)}

    def partner(self, x, fits):
        """An earlier value whose shape fits, or else a new input."""
        return self.pick(*[y for y in self.values if y is not x and fits(y.shape)] or [self.tensor(*x.shape)])

    def convolve(self, x):
        groups, (kernel, window) = self.pick(1, 1, 1, 2, x.shape[1]), self.window()
        filters = self.pick(x.shape[1], self.channels() if groups == 1 else groups * self.pick(1, 2, 3))
        y = self.conv(x, filters, kernel, groups if x.shape[1] % groups == 0 else 1, **window)
        return self.pick(self.activate, self.scale, lambda y: y)(y)

    def spread(self, x):
        y = self.deconv(x, self.pick(1, 5), self.draw(1, 3), stride=self.draw(1, 2), pads=self.draw(-1, 0, 4))
        return self(ops.Mul(), y, x.shape[1] ** -0.5)

    def connect(self, x):
        return ops.unsqueeze(self, self.conv(ops.flatten(self, x, 1), self.channels()), [2, 3])

    def shrink(self, x):
        kernel, window = self.pick(self.window(), self.window(), (x.shape[2:], {}))
        kind, options = self.pick((ops.MaxPool, {}), (ops.AveragePool, {}), (ops.AveragePool, {"count_pads": True}))
        return self.pool(kind, x, kernel, **window, **options)

    def activate(self, x):
        kinds = (ops.Relu(), ops.Relu(), ops.Clip(-0.5, 1), ops.Silu(), ops.HardSwish(), ops.Sigmoid(), ops.Tanh())
        return self(self.pick(*kinds), x)

    def scale(self, x):
        if self.pick(True, False):
            return self(ops.BatchNorm(), x, self.noise(x.shape[1]) * 2, self.noise(x.shape[1]))
        shape = [self.pick(1, extent) for extent in x.shape][self.pick(0, 1, 3, 4) :]
        return self(self.pick(ops.Add(), ops.Mul(), ops.PRelu(), ops.Sub()), x, self.noise(*shape))

    def combine(self, x):
        other = self.partner(x, lambda shape: all(a == b or 1 in (a, b) for a, b in zip(shape, x.shape)))
        op = self.pick(ops.Add(), ops.Add(), ops.Sub(), ops.Mul(), ops.Maximum())
        return self(op, *self.pick((x, other), (other, x), (x, other), (x, x)))

    def join(self, x):
        axis = self.pick(1, 1, 1, 0, 2, 3)
        other = self.partner(x, lambda shape: (np.delete(shape, axis) == np.delete(x.shape, axis)).all())
        return self(ops.Concat(axis), *self.pick((x, other), (other, x), (x, other, x)))

    def cut(self, x):
        axis = self.pick(1, 1, 0, 2, 3)
        if is_symbolic(extent := x.shape[axis]):
            ends = self.pick((1, extent, 1), (0, -1, 1), (0, extent, 2), (-1, -1000, -1), (-3, extent, 1), (0, 4, 1))
            y = ops.take(self, x, {axis: ops.sliced(extent, *ends)})
            require(typical(y.type.size), "it is empty")
            return y
        start, last = sorted(self.draw(0, x.shape[axis] - 1))
        return ops.take(self, x, {axis: range(start, last + 1)[:: self.pick(1, 1, 2, -1)]})

    def pad(self, x):
        before, after = ((0, self.pick(0, 0, 1), *self.draw(0, 2)) for _ in range(2))
        return self(ops.Pad(before, after, self.pick("constant", "constant", "edge"), self.pick(0, 0, 0.5)), x)

    def permute(self, x):
        return self(ops.Transpose(self.pick((0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2), (1, 0, 2, 3))), x)

    def regroup(self, x):
        n, c, h, w = x.shape
        if self.pick(True, False):
            return ops.reshape(self, x, self.pick((n, c, 1, h * w), (n, c * h, w, 1), (1, n * c, h, w), (n, h, w, c)))
        return ops.shuffle_channels(self, x, 2) if c % 4 else ops.depth_to_space(self, x, 2, self.pick(True, False))

    def resize(self, x):
        sides = self.draw(1, 12)
        if x.type.is_symbolic:
            sides = self.pick(sides, [2 * side for side in x.shape[2:]], [side // 2 + 1 for side in x.shape[2:]])
        return self(ops.Resize((*x.shape[:2], *sides), self.pick("nearest", "linear")), x)

    def reduce(self, x):
        axis = self.pick(1, 2, 3)
        return self(self.pick(ops.Softmax(axis), ops.Reduce("max", (axis,)), ops.Statistic("mean", (2, 3))), x)

    STEPS = (
        *[convolve] * 7,
        *[combine, join, cut, shrink] * 2,
        *(spread, connect, activate, scale, pad, permute, regroup, resize, reduce),
    )


class RandomInt8Net(RandomNet):
    """Without the float sums, whose order is free and could tip a rounding by a whole step."""

    def shrink(self, x):
        kernel, window = self.window()
        return self.pool(ops.MaxPool, x, kernel, **window)

    STEPS = (
        *[RandomNet.convolve] * 6,
        *(RandomNet.combine, RandomNet.join, RandomNet.cut, RandomNet.activate, RandomNet.regroup, shrink),
    )
