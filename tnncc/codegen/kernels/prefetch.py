"""Software prefetching of weights."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tnncc.codegen.emit.functions import Function
from tnncc.codegen.emit.tensors import Pointer
from tnncc.ir.index import Index, ceil_div, is_symbolic, maximum, round_up
from tnncc.ir.sizes import typical
from tnncc.ir.types import ALIGNMENT

_MOST_STREAMS = 8
_PAGE_BYTES = 4096


class Lookahead(NamedTuple):
    """The weights that come next, of which each of some tiles fetches its share while it multiplies by the last."""

    share: Index  # bytes for each step of a tile
    most: int  # that the share can be, with two tiles or more
    streams: Sequence[int] = (0,)  # the offsets at each of which it fetches so much

    @classmethod
    def of(cls, code: Function, step_bytes: int, tiles: Index, streams: Sequence[int] = (0,)) -> "Lookahead":
        share = code.index("share", ceil_div(step_bytes, maximum(tiles, 1)))
        return cls(share, ceil_div(step_bytes, 2) if is_symbolic(share) else share, streams)

    @classmethod
    def in_streams(cls, step_bytes: int, steps: int, tiles: Index) -> "Lookahead":
        """For steps that are long. With a symbolic number of tiles, it fetches as much as the typical number needs.

        One core reads memory half as fast again if it reads several pages at a time, so the weights are cut in parts.
        """
        tiles, total = max(typical(tiles), 1), step_bytes * steps
        most = min(_MOST_STREAMS, ceil_div(step_bytes, tiles * ALIGNMENT), total // _PAGE_BYTES)
        count = 1 << max(most, 1).bit_length() - 1
        share = round_up(ceil_div(step_bytes, tiles * count), ALIGNMENT)
        return cls(share, share, [total // count * stream for stream in range(count)])

    def fetch(self, code: Function, pointer: Pointer, steps: int) -> None:
        """Fetch the share of so many steps from a variable on, and move it past them."""
        for stream, offset in itertools.product(self.streams, range(0, steps * self.most, ALIGNMENT)):
            code.line(f"prefetch({pointer + stream + offset})")
        code.advance(pointer, steps * self.share)


def fetch_stream(code: Function, place: Pointer, step_bytes: int) -> None:
    """Keep ahead of a loop that reads memory once, in order, and moves `place` on by so much in each turn."""
    for offset in range(0, step_bytes, ALIGNMENT):
        code.line(f"prefetch_spread({place.cast('u8') + offset})")
