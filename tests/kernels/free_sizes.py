"""The kernel cases and the random graphs again, with their batch, height and width free."""

import contextlib
import zlib

import numpy as np
from random_graphs import STEPS, RandomInt8Net, RandomNet

import harness
from nets import Family, Net
from tnncc import driver
from tnncc.errors import ShapeError
from tnncc.formats.composites import indexing
from tnncc.ir import ops
from tnncc.ir.fitting import bind_sizes, nearest_fit, settled
from tnncc.ir.index import Size, is_symbolic, minimum
from tnncc.ir.interpreter import interpret, random_inputs
from tnncc.ir.sizes import noting, only_size, require, typical, with_sizes
from tnncc.quantization.scheme import OUR_KERNELS, Scheme


class FreeNet(Net):
    """The sizes that a case asks for become the typical ones. The second axis, and a matrix's last, stay fixed."""

    def free(self, extent):
        if is_symbolic(extent):
            require(only_size(extent), "an input's size cannot be an expression")
            return extent
        self.count = getattr(self, "count", 0) + 1
        return Size(f"n{self.count}", 1, 2 * extent + 3, extent).index

    def tensor(self, *shape, **options):
        sizes = (
            extent if axis == 1 and not is_symbolic(extent) else self.free(extent) for axis, extent in enumerate(shape)
        )
        return super().tensor(*sizes, **options)

    def noise(self, *shape):
        """A constant is shared along the axes that are free."""
        return super().noise(*(1 if is_symbolic(extent) else extent for extent in shape))

    def finish(self, outputs):
        super().finish(outputs)
        self.graph.erase_dead()
        graph = settled(self.graph)
        return graph, random_inputs(graph) | self.feeds


class FreeRandomNet(FreeNet, RandomNet):
    def __call__(self, op, *operands):
        """A step that does not fit at the typical sizes is drawn again."""
        with noting(always_runs=True):  # which refuses a step that would fix a free size
            y = super().__call__(op, *operands)
        require(typical(op).result_type(typical(y.operand_types)).size, "it is empty")
        return y


class FreeInt8Net(FreeRandomNet, RandomInt8Net):
    pass


class ShrinkingNet(FreeRandomNet):
    """Unpadded layers, crops and strides, which each raise the least size that the input may have."""

    def first_input(self):
        return self.tensor(1, 16, *self.draw(30, 35))

    def channels(self):
        return self.pick(16, 16, 16, 24, 3)

    def window(self):
        return self.pick((3, {}), (3, {}), (1, {}), (self.draw(1, 5), {"stride": self.draw(1, 2)}))

    def crop(self, x):
        ends = self.pick(0, 1, 2), -self.pick(1, 2), self.pick(1, 1, 2)
        cuts = {axis: ops.sliced(x.shape[axis], *ends) for axis in (2, 3)}
        return ops.take(self, x, cuts)

    STEPS = (*[RandomNet.convolve] * 5, crop, crop, RandomNet.shrink, RandomNet.combine, RandomNet.spread)


def shrinking_case(seed):
    return ShrinkingNet(seed).grow(STEPS)


def float_case(seed):
    return FreeRandomNet(seed).grow(STEPS)


def int8_case(seed):
    graph, inputs = FreeInt8Net(seed).grow(STEPS)
    observer = driver.interpreted_observer(samples(graph, inputs))
    return driver.quantized(driver.simplified(graph), Scheme(OUR_KERNELS), observer), inputs


def cases_of(family, names, lanes):
    """Those that can be built with free sizes."""
    built = {}
    for name in names:
        net = FreeNet(zlib.crc32(name.encode()), lanes)
        with contextlib.suppress(ShapeError):
            built[name] = net.finish(family.cases[name](net))
    return built


def samples(graph, inputs):
    """At the largest sizes and then at the least, so that what the first call left is in the way; then at others."""
    rng = np.random.default_rng(len(graph))
    choices = [lambda size: size.most, lambda size: size.least, lambda size: size.typical]
    choices += [lambda size: int(rng.integers(size.least, size.most + 1))] * 3
    found = []
    for choose in choices:
        sizes = nearest_fit(graph, {size: choose(size) for size in graph.input_sizes})
        try:
            bind_sizes(graph, [with_sizes(x.shape, sizes) for x in graph.inputs])
        except ShapeError:
            sizes = {}
        found.append({x.name: _repeated(inputs[x.name], typical(with_sizes(x.shape, sizes))) for x in graph.inputs})
    return found


def _repeated(array, shape):
    return array[np.ix_(*(np.arange(extent) % own for extent, own in zip(shape, array.shape)))]


def check(cases, target, tolerance, run=harness.run_compiled):
    """`cases` has a graph and its inputs for each name."""
    lowered = {name: driver.lowered(driver.simplified(graph), target) for name, (graph, _) in cases.items()}
    each = {name: samples(lowered[name], inputs) for name, (_, inputs) in cases.items()}
    inputs = [harness.prefixed(dict(zip(cases, turn))) for turn in zip(*each.values())]
    graph = harness.merged({name: graph for name, (graph, _) in cases.items()})
    for sample, outputs in zip(inputs, run(graph, target, inputs), strict=True):
        harness.assert_same_outputs(outputs, interpret(graph, sample), tolerance)


COUNTED = Family(1e-5)


def _over(net, x, threshold):
    return ops.pick(net, indexing.non_zero(net, net(ops.Less(), threshold, x)), 0)


for _name, _threshold in {"none": 2.0, "few": 0.9, "all": -2.0}.items():

    def _rows(net, threshold=_threshold):
        """What follows a count: a dense layer, a softmax, extremes, a concat along a late axis, and a ranking."""
        x = net.tensor(30, 5)
        rows = net(ops.Gather(), x, _over(net, ops.pick(net, x, 0, 1), threshold))
        columns = net(ops.Transpose((1, 0)), net(ops.Softmax(1), net.conv(rows, 19)))
        others = net(ops.Gather(1), columns, _over(net, ops.pick(net, rows, 1, 1), 0.0))
        best = indexing.top_k(net, ops.pick(net, rows, 2, 1), minimum(rows.shape[0], 4), 0, largest=True)
        totals = [net(ops.Reduce(kind, (0,)), rows) for kind in ("max", "sum")]
        return [net(ops.Concat(1), net(ops.Relu(), columns), others), *best, *totals]

    def _boxes(net, threshold=_threshold):
        count = net.free(40)
        boxes, scores = net.tensor(2, count, 4), net.tensor(2, 3, count)
        boxes = ops.take(net, ops.tile(net, boxes, [1, 1, 4]), {2: range(4)})
        settings = [net.constant(x) for x in (np.int64(20), np.float32(0.2), np.float32(threshold))]
        return ops.counted(net, ops.Suppress(minimum(count, 20)), boxes, scores, *settings)

    COUNTED.add(f"rows_{_name}", _rows)
    COUNTED.add(f"boxes_{_name}", _boxes)


@COUNTED.case
def regions_of_what_was_found(net):
    image, boxes = net.tensor(1, 9, 7, 8), net.tensor(12, 4)
    picks = _over(net, ops.pick(net, boxes, 0, 1), 0.3)
    regions = net(ops.RoiAlign((3, 3), 8.0), image, net(ops.Gather(), boxes, picks), picks)
    return net.pool(ops.MaxPool, net.conv(regions, 16, 3, pads=1), 2)


@COUNTED.case
def indices_in_three_axes(net):
    return indexing.non_zero(net, net(ops.Relu(), net.tensor(2, 3, 4)))
