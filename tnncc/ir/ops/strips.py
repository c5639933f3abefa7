"""A chain of layers that runs a few rows at a time, so that the images between them never leave the cache."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from tnncc.ir.op import Op, require
from tnncc.ir.ops.conv import PackedConv
from tnncc.ir.ops.pool import Pool
from tnncc.ir.ops.window import Window
from tnncc.ir.schedule import Depthwise, Gemm
from tnncc.ir.types import Array, TensorType

T = TypeVar("T")


def row_window(op: Op) -> Window | None:
    """The op's window, if its kernel can compute any range of rows by itself."""
    if isinstance(op, Pool):
        return op.window
    if not isinstance(op, PackedConv):
        return None
    by_rows = isinstance(op.schedule, Depthwise) or (isinstance(op.schedule, Gemm) and op.schedule.by_rows)
    return op.conv.window(op.weights) if by_rows else None


class Strips(Op, name="strips"):
    """strips(x, ...): each stage reads the one before. After `x` come the other operands of each stage in turn.

    The last stage computes `rows` rows at a time, and the others stay just far enough ahead of it.
    """

    stages: tuple[Op, ...]
    others: tuple[int, ...]  # how many operands each stage has besides its image
    rows: int = 1

    def split(self, operands: Sequence[T]) -> Iterator[tuple[Op, Sequence[T]]]:
        """Each stage with its other operands."""
        start = 1
        for stage, count in zip(self.stages, self.others):
            yield stage, operands[start : start + count]
            start += count

    def images(self, operands: Sequence[TensorType]) -> list[TensorType]:
        """The input, and the result of each stage."""
        images = [operands[0]]
        for stage, others in self.split(operands):
            images.append(stage.result_type([images[-1], *others]))
        return images

    def first_stage(self, operands: Sequence[TensorType]) -> tuple[Op, TensorType]:
        """The one that reads the input, and its result."""
        return self.stages[0], self.images(operands)[1]

    @property
    def windows(self) -> list[Window]:
        windows = [window for stage in self.stages if (window := row_window(stage))]
        require(len(windows) == len(self.stages) > 1, "strips needs two or more stages that can work row by row")
        return windows

    def rows_held(self) -> list[int]:
        """The most rows of each image between two stages that are needed at once."""
        held = [self.rows]
        for window in reversed(self.windows[1:]):
            held.append((held[-1] - 1) * window.stride[0] + window.span[0])
        return held[:0:-1]

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        fits = len(self.others) == len(self.windows) and min(self.others) >= 0 and sum(self.others) == len(others)
        require(fits, f"stages with {list(self.others)} other operands cannot take {len(others)}")
        result = self.images([x, *others])[-1]
        require(result.rank == 4 and 0 < self.rows <= result.shape[2], f"{result} has no strips of {self.rows} rows")
        return result

    def reference(self, *operands: Array) -> Array:
        image = operands[0]
        for stage, others in self.split(operands):
            image = stage.reference(image, *others)
        return image

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        images = self.images(operands)
        parts = zip(self.split(operands), images, images[1:])
        return sum(stage.operations([x, *others], y) for (stage, others), x, y in parts)
