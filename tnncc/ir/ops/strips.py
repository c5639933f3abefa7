"""A chain of layers that runs a few rows at a time, so that the images between them never leave the cache."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from tnncc.ir.index import most, round_up
from tnncc.ir.needs import Needs
from tnncc.ir.op import Op
from tnncc.ir.ops.window import Window, Windowed
from tnncc.ir.record import Record
from tnncc.ir.sizes import require
from tnncc.ir.types import ALIGNMENT, Array, TensorType

T = TypeVar("T")

_RECORD_BYTES = 2 * ALIGNMENT  # the scratch starts with a record of which rows each strip holds


class Stage(NamedTuple):
    op: Op
    operands: list[TensorType]
    result: TensorType
    window: Window

    @property
    def needs(self) -> Needs:
        return self.op.needs(self.operands, self.result)


class Strip(NamedTuple):
    """The rows of an image between two stages that a thread holds in its scratch, with their reader's padding."""

    image: TensorType
    rows: int  # the most that are needed at once
    left: int
    right: int
    fill: int
    start: int  # in the scratch, in bytes

    @property
    def pitch(self) -> int:
        return (self.left + self.image.shape[3] + self.right) * self.image.shape[1]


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

    def unfold(self, operands: Sequence[TensorType]) -> list[Stage]:
        stages, image = [], operands[0]
        for op, others in self.split(operands):
            own = [image, *others]
            image = op.result_type(own)
            window = op.row_window(own) if isinstance(op, Windowed) else None
            require(window and len(self.stages) > 1, "strips needs two or more stages that can work row by row")
            assert window
            stages.append(Stage(op, own, image, window))
        return stages

    def rows_held(self, stages: Sequence[Stage]) -> list[int]:
        """The most rows of each image between two stages that are needed at once."""
        held = [self.rows]
        for stage in reversed(stages[1:]):
            held.append((held[-1] - 1) * stage.window.stride[0] + stage.window.span[0])
        return held[:0:-1]

    def strips(self, stages: Sequence[Stage]) -> tuple[list[Strip], int]:
        """What lies between the stages, and the bytes of scratch that it all takes."""
        strips, size = [], _RECORD_BYTES * (len(stages) - 1)
        for reader, rows in zip(stages[1:], self.rows_held(stages)):
            image, need = reader.operands[0], reader.needs.operands[0]
            strips.append(Strip(image, rows, need.halo[1], need.halo[3], need.fill[0], size))
            size += round_up(rows * strips[-1].pitch * image.itemsize + need.overread, ALIGNMENT)
        return strips, size

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        fits = len(self.others) == len(self.stages) > 0 and min(self.others) >= 0 and sum(self.others) == len(others)
        require(fits, f"stages with {list(self.others)} other operands cannot take {len(others)}")
        result = self.unfold([x, *others])[-1].result
        require(
            result.rank == 4 and 0 < self.rows <= most(result.shape[2]), f"{result} has no strips of {self.rows} rows"
        )
        return result

    def needs(self, operands: Sequence[TensorType], result: TensorType) -> Needs:
        stages = self.unfold(operands)
        # Nothing is overwritten in place, as two threads may both read the rows where their shares meet.
        others = [need._replace(in_place=False) for stage in stages for need in stage.needs.operands[1:]]
        return Needs([stages[0].needs.operands[0], *others], stages[-1].needs.result, self.strips(stages)[1])

    @property
    def algorithms(self) -> list[tuple[str, Record | None]]:
        return [algorithm for stage in self.stages for algorithm in stage.algorithms]

    def reference(self, *operands: Array) -> Array:
        image = operands[0]
        for stage, others in self.split(operands):
            image = stage.reference(image, *others)
        return image

    def operations(self, operands: Sequence[TensorType], result: TensorType) -> int:
        return sum(stage.op.operations(stage.operands, stage.result) for stage in self.unfold(operands))
