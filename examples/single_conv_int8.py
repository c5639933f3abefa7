"""The convolution of single_conv.py in int8: each step in numpy, and then the compiled kernel's equal result."""

import sys
import tempfile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tnncc


def show(title, values):
    print(f"{title:26}{np.squeeze(values).tolist()}")


def to_int8(steps):
    return np.clip(np.rint(steps), -128, 127).astype(np.int8)


def convolve(image, kernel):
    return (sliding_window_view(image, kernel.shape) * kernel).sum((2, 3))


x = np.arange(1, 17, dtype=np.float32).reshape(4, 4)
w = np.eye(3, dtype=np.float32)
y = convolve(x, w)

# 1. Calibrate: each tensor's largest magnitude becomes 127 steps.
x_scale, w_scale, y_scale = (np.abs(values).max() / np.float32(127) for values in (x, w, y))
print(f"{'scales':26}input {x_scale:.6f}, weights {w_scale:.6f}, result {y_scale:.6f}")

# 2. Quantize the operands.
x_int8, w_int8 = to_int8(x / x_scale), to_int8(w / w_scale)
show("int8 input", x_int8)
show("int8 weights", w_int8)

# 3. Multiply and add, exactly, in int32. One unit of the sum is worth x_scale * w_scale.
accumulator = convolve(x_int8.astype(np.int32), w_int8.astype(np.int32))
show("int32 accumulator", accumulator)

# 4. Requantize: one float32 multiply takes the sum to steps of the result, and one rounding makes it int8.
y_int8 = to_int8(accumulator.astype(np.float32) * (x_scale * w_scale / y_scale))
show("requantized result", y_int8)

# The same, compiled.
b = tnncc.GraphBuilder()
quantized = b.quantize(b.input("x", (1, 1, 4, 4)), x_scale)
result = b.quantized_conv(quantized, w_int8.reshape(1, 1, 3, 3), weight_scale=w_scale, output_scale=y_scale)
graph = b.build([result, b.dequantize(result)])
with tempfile.TemporaryDirectory() as folder:
    model = tnncc.load_package(tnncc.compile(graph, f"{folder}/single_conv_int8")).Model()

compiled_int8, compiled_real = model(x.reshape(1, 1, 4, 4))
show("compiled kernel's result", compiled_int8)
show("dequantized", compiled_real.astype(float).round(2))
show("float result", y)
if not np.array_equal(compiled_int8[0, 0], y_int8):
    sys.exit("the compiled kernel differs from numpy")
