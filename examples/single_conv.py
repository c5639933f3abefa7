"""One 3x3 convolution, built by hand and compiled. It prints [[18, 21], [30, 33]]."""

import tempfile

import numpy as np

import tnncc

b = tnncc.GraphBuilder()
x = b.input("x", (1, 1, 4, 4))
graph = b.build(b.conv(x, np.eye(3).reshape(1, 1, 3, 3)))

with tempfile.TemporaryDirectory() as folder:
    model = tnncc.load_package(tnncc.compile(graph, f"{folder}/single_conv")).Model()

y = model(np.arange(1, 17).reshape(1, 1, 4, 4))
print(np.rint(y[0, 0]).astype(int).tolist())
