"""Seeded graphs of slices, shuffles, transposes, concats and branches, between layers with random windows."""

import numpy as np
from writer_cases import graph_of

from tnncc.ir import ops


class _Grower:
    """Each move adds to the graph, and gives an image from an image."""

    def __init__(self, b, seed):
        self.b, self.rng, self.images = b, np.random.default_rng(seed), []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high, count=2):
        return tuple(self.rng.integers(low, high + 1, count).tolist())

    def noise(self, *shape):
        return (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def window(self, x, most_gap=1):
        """A kernel, a stride, pads and a dilation that fit `x`. Half the time, both ends are padded alike."""
        dilation = self.between(1, most_gap)
        kernel = tuple(min(k, (n - 1) // gap + 1) for k, n, gap in zip(self.between(1, 3), x.shape[2:], dilation))
        pads = tuple(int(self.rng.integers(k)) for k in kernel * 2)
        return kernel, self.between(1, 3), self.pick([pads, pads[:2] * 2]), dilation

    def slice(self, x):
        axis = self.pick((1, 2, 3))
        start = int(self.rng.integers(x.shape[axis] // 2 + 1))
        return ops.take(self.b, x, {axis: range(start, x.shape[axis])[:: self.pick((1, 1, 2, -1))]})

    def shuffle(self, x):
        return ops.shuffle_channels(self.b, x, self.pick([n for n in (1, 2, 3, 4) if x.shape[1] % n == 0]))

    def transpose(self, x):
        return self.b(ops.Transpose((0, *self.rng.permutation((1, 2, 3)).tolist())), x)

    def concat(self, x):
        axis = self.pick((1, 2, 3))
        fitting = [y for y in self.images if np.array_equal(np.delete(y.shape, axis), np.delete(x.shape, axis))]
        return ops.concat(self.b, [x, self.pick(fitting)], axis)

    def join(self, x):
        other = self.pick([y for y in self.images if y.shape == x.shape])
        return self.b(self.pick((ops.Add, ops.Sub, ops.Maximum))(), x, self.activation(other))

    def activation(self, x):
        return self.b(self.pick((ops.Relu(), ops.Clip(0, 6), ops.Silu(), ops.Sigmoid(), ops.HardSwish())), x)

    def conv(self, x):
        kernel, *window = self.window(x, 2)
        filters = self.pick((4, 6, 8))
        return self.b(ops.Conv(*window), x, self.noise(filters, x.shape[1], *kernel), self.noise(filters))

    def deconv(self, x):
        x = ops.take(self.b, x, {axis: range(min(x.shape[axis], 5)) for axis in (2, 3)})
        kernel, *window = self.window(x, 3)
        return self.b(ops.ConvTranspose(*window), x, self.noise(x.shape[1], 4, *kernel), self.noise(4))

    def pool(self, x):
        return self.b(self.pick((ops.MaxPool, ops.AveragePool))(*self.window(x)), x)

    def grow(self, x):
        """Each move starts from one of the last few images, and all loose ends are outputs."""
        moves = (self.slice, self.shuffle, self.transpose, self.concat, self.join)
        moves += (self.activation, self.conv, self.deconv, self.pool)
        self.images.append(x)
        for _ in range(14):
            self.images.append(self.pick(moves)(self.pick(self.images[-3:])))
        loose_ends = [y for y in self.images if not y.users]
        return (*dict.fromkeys([*loose_ends, self.pick(self.images)]),)


def random_graph(seed):
    return graph_of(lambda b, x: _Grower(b, seed).grow(x), (1 + seed % 2, 8, 9, 10))
