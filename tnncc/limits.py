"""Limits far above real use, so that a hostile file is refused before it costs time or memory."""

from tnncc.errors import LimitError

GIB = 1 << 30

FILE_BYTES = 4 * GIB
TEXT_BYTES = 64 << 20
LAYERS = 100_000
NODES = 10 * LAYERS
RANK = 12
TENSOR_BYTES = 2 * GIB
CONSTANT_BYTES = 8 * GIB
ARENA_BYTES = 16 * GIB
# Weights, arena and tensors together. Some 32-bit kernels give a process only 2 GiB, and Python needs its share.
PROCESS_BYTES_32_BIT = 1536 << 20
WINDOW = 16_384  # a kernel extent, stride, dilation or pad
PHASES = 4_096  # a transposed convolution becomes one convolution for each cell of its stride
NESTING = 64
DYNAMIC_SIZE = 1 << 20  # the most that a size can be, if no range is given for it
COMPUTED_SIZE = 1 << 24  # the most that a length can be, if the model computes it and nothing bounds it
TERMS = 4_096  # of the polynomial that gives a size
PIXELS = 300_000_000  # of a picture file


def check(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise LimitError(f"{what} is {amount:,}, over the limit of {limit:,}")
