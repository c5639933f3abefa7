"""Lets the variants of one package pack a layer's weights alike, so that the package holds them once."""

from collections import defaultdict
from collections.abc import Collection

from tnncc.ir.graph import Value
from tnncc.ir.ops.conv import as_image
from tnncc.ir.schedule import ConvSchedule, Schedule
from tnncc.ir.types import Shape

_WORTH_SHARING = 1 << 16  # weights


class PackingPlan:
    """Variants are lowered one after the other. Each records its packings here, and prefers those that it finds."""

    def __init__(self, vector_widths: Collection[int] = ()) -> None:
        """`vector_widths` has the lanes of each variant. Where they differ, a panel of the widest suits them all."""
        self._common_panel = max(vector_widths) if len(set(vector_widths)) > 1 else None
        self._panels: dict[tuple[str, Shape], dict[Schedule, set[int]]] = defaultdict(dict)

    def packings(self, weights: Value) -> set[Schedule]:
        return set(self._of(weights))

    def panels(self, weights: Value, schedule: ConvSchedule) -> set[int]:
        """The widths of panel that it would pay to have, with this schedule's packing."""
        widths = self._of(weights).get(schedule.packing(as_image(weights.shape)), set())
        if self._common_panel and weights.type.size >= _WORTH_SHARING:
            return widths | {self._common_panel}
        return widths

    def record(self, weights: Value, schedule: ConvSchedule) -> None:
        self._of(weights).setdefault(schedule.packing(as_image(weights.shape)), set()).add(schedule.panel)

    def _of(self, weights: Value) -> dict[Schedule, set[int]]:
        """Every variant starts from the same graph, so a constant has the same name in each."""
        return self._panels[weights.name, weights.shape]
