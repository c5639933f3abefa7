"""Builds small source-level graphs with seeded weights, and checks families of them on compiled kernels."""

import fnmatch
import zlib

import numpy as np

import harness
from tnncc.ir import ops
from tnncc.ir.builder import Builder
from tnncc.ir.graph import Graph
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.types import DTYPES, Quant, TensorType, dtype_of


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def geometry(stride=1, pads=0, dilation=1):
    """A window's attributes, where one number stands for all axes."""
    return {
        "stride": pair(stride),
        "pads": pads if isinstance(pads, tuple) else (pads,) * 4,
        "dilation": pair(dilation),
    }


class Net(Builder):
    """`lanes` is the width of the target's vectors, so that a case can choose its sizes around the tiles."""

    def __init__(self, seed, lanes=4):
        super().__init__(Graph())
        self.rng, self.lanes, self.feeds = np.random.default_rng(seed), lanes, {}

    def noise(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def tensor(self, *shape, dtype="f32", quant=None):
        return self.input(f"x{len(self.graph.inputs)}", TensorType(shape, quant.dtype if quant else dtype, quant))

    def free(self, extent):
        """`FreeNet` makes this size symbolic."""
        return extent

    def exactly(self, *shape):
        """An input of which `FreeNet` frees no further size."""
        return Net.tensor(self, *shape)

    def given(self, array, quant=None):
        """An input that is fed this array in place of noise."""
        x = self.tensor(*array.shape, dtype=dtype_of(array.dtype), quant=quant)
        self.feeds[x.name] = array
        return x

    def _filters(self, x, filters, kernel, groups, window):
        shape = (filters, x.shape[1] // groups, *pair(kernel))[: x.type.rank]
        return (ops.Conv(groups=groups, **geometry(**window)) if x.type.rank == 4 else ops.Dense()), shape

    def conv(self, x, filters, kernel=1, groups=1, **window):
        """Fully connected if `x` is a matrix. The result is about as large as `x`."""
        op, shape = self._filters(x, filters, kernel, groups, window)
        return self(op, x, self.noise(*shape) * np.sqrt(3 / np.prod(shape[1:])), self.noise(filters) / 2)

    def depthwise(self, x, kernel, **window):
        return self.conv(x, x.shape[1], kernel, x.shape[1], **window)

    def deconv(self, x, filters, kernel, groups=1, **window):
        op = ops.ConvTranspose(groups=groups, **geometry(**window))
        return self(op, x, self.noise(x.shape[1], filters // groups, *pair(kernel)), self.noise(filters))

    def pool(self, kind, x, kernel, stride=1, pads=0, dilation=1, **others):
        return self(kind(pair(kernel), **geometry(stride, pads, dilation), **others), x)

    def grid(self, dtype="i8", zero=0, channels=1, reach=2.0):
        """A grid that spans about twice `reach`. With several channels, each has its own scale and zero point."""
        zeros = zero + self.rng.integers(0, 4, channels) * bool(zero and channels > 1)
        return Quant.of(reach / (8192 if dtype == "i16" else 128) * self.rng.uniform(0.8, 1.2, channels), zeros, dtype)

    def qconv(
        self, x, filters, kernel=1, groups=1, *, to, residual=None, weight_zero=0, fused=None, largest=127, **window
    ):
        """The weights span all of a byte, or up to `largest`, and their scales put the result at about -2..2."""
        conv, shape = self._filters(x, filters, kernel, groups, window)
        dtype, typical = ("i16", 37 * largest * 74) if x.type.dtype == "i16" else ("i8", 74 * 74)
        spread = typical * np.sqrt(np.prod(shape[1:]))
        zeros = self.rng.integers(-weight_zero, weight_zero + 1, filters)
        grid = Quant.of(self.rng.uniform(0.5, 1, filters) / spread, zeros, dtype, 0)
        weights = self.constant(self.rng.integers(-largest - 1, largest + 1, shape).astype(DTYPES[dtype]), grid)
        bias = (self.noise(filters) * spread / 2).astype(np.int32)
        return self(ops.QConv(conv, to, **fused or {}), x, weights, bias, *filter(None, [residual]))

    def real(self, x):
        return self(ops.Dequantize(), x)

    def finish(self, outputs):
        """The graph, and arrays for its inputs."""
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        self.graph.outputs = {f"y{index}": y for index, y in enumerate(outputs)}
        return self.graph, random_inputs(self.graph) | self.feeds


class Family:
    """Cases that share a build. A case is a function from a `Net` to its outputs."""

    def __init__(self, tolerance):
        self.tolerance, self.cases, self.core = tolerance, {}, set()

    def add(self, name, build, core=False):
        """The `core` cases run on every instruction set by default. The others take turns, or need `-m slow`."""
        assert name not in self.cases
        self.cases[name] = build
        self.core |= {name} if core else set()

    def case(self, build):
        self.add(build.__name__, build)

    def core_case(self, build):
        self.add(build.__name__, build, core=True)

    def matching(self, pattern):
        return [name for name in self.cases if fnmatch.fnmatch(name, pattern)]

    def build(self, names, lanes):
        """The named cases as one graph, and its inputs."""
        graphs, inputs = {}, {}
        for name in names:
            net = Net(zlib.crc32(name.encode()), lanes)
            graphs[name], inputs[name] = net.finish(self.cases[name](net))
        return harness.merged(graphs), harness.prefixed(inputs)

    def check(self, names, target, run=harness.run_compiled):
        graph, inputs = self.build(names, target.isa.lanes)
        harness.assert_same_outputs(run(graph, target, inputs), interpret(graph, inputs), self.tolerance)
