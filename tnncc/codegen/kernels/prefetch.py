"""Software prefetching of weights."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.tensors import Pointer
from tnncc.ir.index import Index, ceil_div, is_symbolic, maximum, round_up
from tnncc.ir.sizes import typical
from tnncc.ir.types import ALIGNMENT


class Lookahead(NamedTuple):
    """The weights that come next, of which each of some tiles fetches its share while it multiplies by the last."""

    share: Index  # bytes for each step of a tile
    most: int  # that the share can be, with two tiles or more

    @classmethod
    def of(cls, code: Function, step_bytes: int, tiles: Index) -> "Lookahead":
        share = code.index("share", ceil_div(step_bytes, maximum(tiles, 1)))
        return cls(share, ceil_div(step_bytes, 2) if is_symbolic(share) else share)

    @classmethod
    def in_whole_lines(cls, step_bytes: int, tiles: Index) -> "Lookahead":
        """For steps that are long. With a symbolic number of tiles, it fetches as much as the typical number needs."""
        share = round_up(ceil_div(step_bytes, max(typical(tiles), 1)), ALIGNMENT)
        return cls(share, share)

    def fetch(self, code: Function, pointer: Pointer, steps: int, streams: Sequence[int] = (0,)) -> None:
        """Fetch the share of so many steps, at each of some offsets from a variable, and move it past them."""
        for stream, offset in itertools.product(streams, range(0, steps * self.most, ALIGNMENT)):
            code.line(f"prefetch({pointer + stream + offset})")
        code.advance(pointer, steps * self.share)
