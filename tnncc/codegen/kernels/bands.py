"""The order of a convolution's tiles where the weights are the outer loop, which is blocked for the cache."""

from tnncc.ir.index import Index, ceil_div, maximum


class Bands:
    """A band is some consecutive tiles of pixels. Each panel of filters meets a whole band, and then the next does.

    All bands have the same length, so the last may end with tiles that do not exist.
    """

    def __init__(self, tiles: Index, panels: int, longest: int | None) -> None:
        self.panels = panels
        self.count = ceil_div(tiles, longest) if longest else 1
        self.length = ceil_div(tiles, maximum(self.count, 1))
        self.items = self.count * self.length * panels

    def tile_and_panel(self, item: Index) -> tuple[Index, Index]:
        tile, panel = item % self.length, item // self.length
        return (tile, panel) if self.count == 1 else (tile + panel // self.panels * self.length, panel % self.panels)
