"""Small ONNX models that decide a branch, a number of trips or a length as they run, each with three calls."""

from typing import NamedTuple

import numpy as np

from onnx_models import ints, noise, write_onnx

LONG = 700  # more than a computed length has memory for at first
CONSTANTS = {
    **{name: np.array(value) for name, value in {"zero": 0, "one": 1, "six": 6, "yes": True}.items()},
    **{f"at{name}": ints(*values) for name, values in {"0": [0], "1": [1]}.items()},
    "half": np.float32(0.5),
    "limit": np.float32(40),
    "filters": noise(5, 2, 3),
    "square": noise(8, 8) / 2,
    "image_filters": noise(4, 4, 3, 3) / 4,
}


class Model(NamedTuple):
    text: str
    feeds: list[dict[str, np.ndarray]]
    opset: int = 18

    def write(self, path):
        used = {name: np.asarray(value) for name, value in CONSTANTS.items() if name in self.text}
        return write_onnx(path, self.text, self.opset, **used)


def calls(**inputs):
    """An input that is a list has a value for each call."""
    return [{name: np.asarray(x[i] if isinstance(x, list) else x) for name, x in inputs.items()} for i in range(3)]


def shaped(*shapes):
    return [noise(*shape) for shape in shapes]


MODELS = {
    "branches_of_other_sizes": Model(
        """(bool c, float[2,3] x) => (float[] y) {
            picked = If(c) <
                then_branch = a () => (float[] t) { t = Transpose(x) },
                else_branch = b () => (float[] e) { e = Concat<axis = 1>(x, x) }>
            y = Relu(picked) }""",
        calls(c=[True, False, True], x=noise(2, 3)),
    ),
    "a_branch_that_does_not_fit": Model(
        """(bool c, float[n,3] x, float[m,3] z) => (float[] y) {
            y = If(c) <
                then_branch = a () => (float[] t) { t = Add(x, z) },
                else_branch = b () => (float[] e) { e = Concat<axis = 0>(x, z) }> }""",
        calls(c=[True, False, False], x=shaped((2, 3), (2, 3), (0, 3)), z=shaped((2, 3), (5, 3), (4, 3))),
    ),
    "a_count_that_comes_at_run_time": Model(
        """(int64 n, float[2,8] x) => (float[] last, float[] rows) {
            last, rows = Loop(n, yes, x) <
                body = b (int64 i, bool go, float[2,8] s) => (bool on, float[2,8] t, float[2,8] r) {
                on = Identity(go)  p = MatMul(s, square)  q = Add(p, x)  t = Sigmoid(q)  r = Neg(t) }> }""",
        calls(n=[3, LONG, 1], x=noise(2, 8)),
    ),
    "a_condition_alone": Model(
        """(float[3] x) => (float[] last, int64[] trips) {
            last, trips = Loop("", yes, x) <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] t, int64 r) {
                t = Add(s, half)  top = ReduceMax<keepdims = 0>(t)  on = Less(top, limit)  r = Identity(i) }> }""",
        calls(x=[np.float32([start, -400, -500]) for start in (38, 90, -300)]),
    ),
    "states_that_swap": Model(
        """(int64 n, float[4] x, float[4] z) => (float[] p, float[] q) {
            p, q = Loop(n, yes, x, z) <
                body = b (int64 i, bool go, float[4] s, float[4] t) => (bool on, float[4] u, float[4] v) {
                    on = Identity(go)  u = Identity(t)  v = Identity(s) }> }""",
        calls(n=[0, 5, 2], x=noise(4), z=-noise(4)),
    ),
    "a_state_that_grows": Model(
        """(int64 n, float[1,8] x) => (float[] y) {
            y = Loop(n, yes, x) <body = b (int64 i, bool go, float[k,8] s) => (bool on, float[m,8] t) {
                on = Identity(go)  mean = ReduceMean(s, at0)  p = MatMul(mean, square)
                t = Concat<axis = 0>(s, p) }> }""",
        calls(n=[2, LONG, 0], x=noise(1, 8)),
    ),
    "a_branch_in_a_loop_in_a_loop": Model(
        """(int64 n, float[1,4,5,6] x) => (float[] y) {
            y = Loop(n, yes, x) <body = outer (int64 i, bool go, float[1,4,5,6] s) => (bool on, float[1,4,5,6] t) {
                on = Identity(go)
                t = Loop(i, yes, s) <body = inner (int64 j, bool g, float[1,4,5,6] u) => (bool o, float[1,4,5,6] v) {
                    o = Identity(g)  is_first = Equal(j, zero)
                    v = If(is_first) <
                        then_branch = a () => (float[] p) {
                            c = Conv<pads = [1, 1, 1, 1]>(u, image_filters)  p = Tanh(c) },
                        else_branch = b () => (float[] q) { q = Add(u, x) }> }> }> }""",
        calls(n=[4, 0, 2], x=noise(1, 4, 5, 6)),
    ),
    "a_scan_of_any_length": Model(
        """(float[8] first, float[n,8] x) => (float[] last, float[] y) {
            last, y = Scan<num_scan_inputs = 1, body = b (float[8] s, float[8] a) => (float[8] t, float[8] o) {
                p = MatMul(s, square)  q = Add(p, a)  t = Sigmoid(q)  o = Mul(t, a) }>(first, x) }""",
        calls(first=noise(8), x=shaped((1, 8), (33, 8), (5, 8))),
    ),
    "a_range_and_a_convolution": Model(
        """(int64 n, float[1,2,1] x) => (float[] y) {
            places = Range(zero, n, one)  floats = Cast<to = 1>(places)  waves = Sin(floats)  signal = Mul(x, waves)
            y = Conv<pads = [1, 1]>(signal, filters) }""",
        calls(n=[5, LONG, 1], x=noise(1, 2, 1)),
    ),
    "a_slice_at_a_computed_place": Model(
        """(int64[1] start, int64[1] stop, float[3,20] x) => (float[] y, float[] total) {
            y = Slice(x, start, stop, at1)  total = ReduceSum(y, at1) }""",
        calls(start=[[2], [-5], [9]], stop=[[7], [99], [4]], x=noise(3, 20)),
    ),
    "expand_tile_pad_and_reshape": Model(
        """(int64[2] size, int64[4] pads, float[1,1] x, float[2,3] z) => (float[] a, float[] b, float[] c, float[] d) {
            a = Expand(x, size)  b = Tile(z, size)  c = Pad(z, pads, half)
            order = Constant<value_ints = [1, 0]>()  flipped = Gather(size, order)  d = Reshape(a, flipped) }""",
        calls(size=[[2, 3], [1, LONG], [4, 1]], pads=[[0, 1, 2, 0], [0] * 4, [3] * 4], x=noise(1, 1), z=noise(2, 3)),
    ),
    "resize_to_a_computed_size": Model(
        """(int64[4] size, float[4] scales, float[8] box, float[1,2,5,6] x) => (float[] a, float[] b, float[] c) {
            a = Resize<mode = "linear">(x, "", "", size)
            b = Resize<mode = "nearest">(x, "", scales)
            c = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, box, "", size) }""",
        calls(
            size=[[1, 2, 7, 3], [1, 2, 2, 40], [1, 2, 4, 4]],
            scales=[np.float32([1, 1, *pair]) for pair in ((1.7, 0.6), (2, 3), (0.45, 1.3))],
            box=np.float32([0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7]),
            x=noise(1, 2, 5, 6),
        ),
    ),
    "a_scatter_of_a_computed_count": Model(
        """(float[9] x) => (float[] y) {
            is_large = Greater(x, half)  found = NonZero(is_large)  places = Transpose(found)
            large = GatherND(x, places)  updates = Neg(large)  y = ScatterND(x, places, updates) }""",
        calls(x=[noise(9), noise(9) - 9, noise(9) + 9]),
    ),
    "two_lengths_that_must_be_equal": Model(
        """(int64 n, int64[1] m, float[30] x) => (float[] y) {
            places = Range(zero, n, one)  floats = Cast<to = 1>(places)  front = Slice(x, at0, m)
            y = Add(floats, front) }""",
        calls(n=[4, 0, 30], m=[[4], [0], [50]], x=noise(30)),
    ),
    "a_decoders_step_from_an_empty_cache": Model(
        """(float[1,2,n,20] q, float[1,2,past,20] cache) => (float[] y, float[] present) {
            present = Concat<axis = 2>(cache, q)  keys = Transpose<perm = [0, 1, 3, 2]>(present)
            scores = MatMul(q, keys)  scaled = Mul(scores, half)  weights = Softmax(scaled)
            y = MatMul(weights, present) }""",
        calls(
            q=shaped((1, 2, 7, 20), (1, 2, 1, 20), (1, 2, 2, 20)),
            cache=shaped((1, 2, 0, 20), (1, 2, LONG, 20), (1, 2, 15, 20)),
        ),
    ),
    "an_empty_batch": Model(
        """(float[n,4,5,6] x) => (float[] y, float[] total) {
            y = Conv<pads = [1, 1, 1, 1]>(x, image_filters)  total = ReduceSum(y, at0) }""",
        calls(x=shaped((0, 4, 5, 6), (2, 4, 5, 6), (0, 4, 5, 6))),
    ),
    "fourier_transforms": Model(
        """(float[2,n,1] x, float[1,12,2] z) => (float[] frames, float[] spectrum, float[] back) {
            size = Constant<value_int = 16>()  window = HannWindow(size)  frames = STFT(x, six, window)
            spectrum = DFT<axis = 1>(z)  back = DFT<axis = 1, inverse = 1>(z) }""",
        calls(x=shaped((2, 16, 1), (2, 100, 1), (2, 33, 1)), z=noise(1, 12, 2)),
    ),
    "reversed_sequences": Model(
        """(float[n,3,2] x, int64[3] lengths) => (float[] y) { y = ReverseSequence(x, lengths) }""",
        calls(x=shaped((4, 3, 2), (1, 3, 2), (9, 3, 2)), lengths=[[4, 1, 2], [1, 1, 1], [9, 5, 8]]),
    ),
    "pooling_and_its_inverse": Model(
        """(float[1,3,6,8] x) => (float[] y, int64[] places) {
            pooled, places = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
            y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(pooled, places) }""",
        calls(x=[noise(1, 3, 6, 8), -noise(1, 3, 6, 8), np.ones((1, 3, 6, 8), np.float32)]),
    ),
    "doubles": Model(
        """(double[5] x) => (double[] y) { f = Cast<to = 1>(x)  g = Mul(f, half)  y = Cast<to = 11>(g) }""",
        calls(x=noise(5).astype(np.float64)),
    ),
}
