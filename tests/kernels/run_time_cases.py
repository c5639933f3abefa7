"""Kernels whose loops or addresses follow their inputs: recurrence, NMS, scatters, rankings and regions."""

import numpy as np

from nets import Family
from tnncc.formats.composites import recurrent
from tnncc.ir import ops

RUN_TIME = Family(1e-5)
_USUAL = (ops.Sigmoid(), ops.Tanh(), ops.Tanh())


def layer(net, gates, states, size, batch, backward=(False,), lengths=None):
    count = len(backward)
    weights = [net.constant(net.noise(count, gates * size, width) / np.sqrt(width)) for width in (5, size)]
    starts = [net.tensor(count, batch, size) for _ in range(states)]
    biases = net.constant(net.noise(count, 2 * gates * size))
    return net.tensor(4, batch, 5), recurrent.Recurrence(*weights, biases, backward, starts, lengths)


@RUN_TIME.core_case
def lstm_of_two_panels_and_a_part(net):
    lengths = net.given(np.array([4, 1, 0, 3], np.int32))
    return recurrent.lstm(net, *layer(net, 4, 2, 35, 4, (False, True), lengths), _USUAL, net.tensor(2, 105))


@RUN_TIME.case
def gru_of_one_panel(net):
    return recurrent.gru(net, *layer(net, 3, 1, 16, 1), _USUAL[:2], True)


@RUN_TIME.case
def rnn_below_a_vector_with_weights_from_the_caller(net):
    x, rnn = layer(net, 1, 1, 3, 31)
    return recurrent.rnn(net, x, rnn._replace(state_weights=net.tensor(1, 3, 3)), [ops.Tanh()])


RECURRENT_IN_FLOAT = list(RUN_TIME.cases)


def on_bytes(net, size, batch, zero=0, largest=127):
    """An LSTM whose state is quantized at each step. Its inputs are exact, so its roundings must agree."""
    weights = net.rng.integers(-largest, largest + 1, (1, 4 * size, size)) - zero
    scales = net.rng.uniform(0.5, 1, (1, 4 * size)) / (largest + abs(zero)) / np.sqrt(size)
    picks = np.eye(5)[net.rng.integers(0, 5, (1, 4 * size))]  # so that the input's projection has no rounding error
    starts = [net.exactly(1, batch, size) for _ in range(2)]
    constants = [net.constant(x.astype(np.float32)) for x in (picks, weights, scales)]
    lstm = recurrent.Recurrence(*constants[:2], None, [False], starts, state_scales=constants[2])
    return recurrent.lstm(net, net.exactly(net.free(4), batch, 5), lstm, _USUAL)


RUN_TIME.add("byte_lstm_above_its_tiles", lambda net: on_bytes(net, 2 * net.lanes + 3, 7, zero=90), core=True)
RUN_TIME.add("byte_lstm_of_whole_tiles", lambda net: on_bytes(net, 64, 1, largest=63))
RUN_TIME.add("byte_lstm_below_a_vector", lambda net: on_bytes(net, 3, 2))


@RUN_TIME.case
def detectors(net):
    """Scores tie, a quarter of the boxes are inside out, and the last two keep fewer boxes than they have room for."""

    def detect(op, images, kinds):
        low = net.noise(images, 30, kinds, 2) / 2
        boxes = np.concatenate([low, low + net.noise(*low.shape) * 0.6 + 0.5], 3)
        return net(op, net.given(boxes), net.given(np.round(net.noise(images, 30, 3) * 8) / 8))

    anchors = [net.tensor(20, 4), net.tensor(20, 3), net.constant(np.abs(net.noise(20, 4)))]
    return [
        detect(ops.Detect(9, 0.1, 0.3), 2, 1),
        detect(ops.Detect(40, -0.5, 0.9, background=-1, eta=0.7), 2, 3),
        detect(ops.Detect(50, 0.6, 0.2, candidates=4, background=1), 3, 1),
        net(ops.DetectAnchors(25, 0.3, 0.1, (10.0, 10.0, 5.0, 5.0)), *anchors),
    ]


@RUN_TIME.core_case
def nms_over_several_blocks(net):
    """The last pairs overlap by just over a half, and along one axis only, which is the least that the sieve passes."""
    low = net.noise(150, 2) * 4
    scattered = np.concatenate([low, low + net.noise(150, 2) * 0.5 + 1], 1)
    pairs = np.float32([[9, 9, 11, 10], [9, 9, 10.004, 10], [20, 20, 21, 22], [20, 20.996, 21, 22]])
    boxes, scores = np.concatenate([scattered, pairs])[None], np.float32([[[*net.noise(150), -2, -3, -5, -4]]])
    operands = [net.given(boxes), net.given(scores), net.constant(np.int64(154))]
    overlaps = (net.constant(np.float32(overlap)) for overlap in (0.5, 0, -1))
    return [ops.counted(net, ops.Suppress(154), *operands, overlap) for overlap in overlaps]


@RUN_TIME.core_case
def scatters_with_repeated_and_wild_places(net):
    places = net.given(np.array([[2], [-1], [2], [99], [0], [-99]]))
    x, updates = net.noise(5, 300), net.noise(6, 300)
    x[2, 0] = updates[0, 1] = updates[2, 2] = np.nan
    x, updates = net.given(x), net.given(updates)
    whole = [net.given((net.noise(rows, 1) * 9).astype(np.int32)) for rows in (5, 6)]
    kinds = ("replace", "add", "mul", "max", "min")
    return [net(ops.Scatter(kind), a, places, b) for kind in kinds for a, b in ((x, updates), whole)]


@RUN_TIME.core_case
def rankings_with_ties(net):
    floats = np.round(net.noise(3, 70) * 9)  # with both zeros
    floats[1, [5, 9, 60]], floats[2] = (np.inf, np.nan, -np.inf), np.arange(70)
    wide = np.array([[2**62, -(2**63), 2**63 - 1, 0, 2**62 + 1, 0]])
    cases = [(net.given(floats), count) for count in (2, 13, 70)] + [(net.given(wide), 5)]
    return [net(ops.ArgReduce(kind, 1, last, k), x) for x, k in cases for kind, last in (("max", 0), ("min", 1))]


def regions(net, channels, *forms):
    boxes = np.float32(
        [[0, 0, 9, 7], [-9, -7, 4, 30], [5, 5, 5.2, 5.1], [6, 6, 2, 2], [1, np.nan, 3, 3], [0, 0, 1e9, 1]]
    )
    operands = net.tensor(2, channels, 7, 9), net.given(boxes), net.given(np.array([0, 1, -1, 0, 7, 1]))
    return [net(form, *operands) for form in forms]


@RUN_TIME.core_case
def roi_align_over_a_tile(net):
    return regions(net, 9 * net.lanes + 1, ops.RoiAlign((2, 3)), ops.RoiAlign((1, 1), 0.7, 2, "max", False))


@RUN_TIME.case
def roi_align_on_few_channels(net):
    return [*regions(net, 1, ops.RoiAlign((3, 2), kind="max")), *regions(net, net.lanes, ops.RoiAlign((2, 2), 0.5, 3))]
