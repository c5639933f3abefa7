"""Unique names that TNN can read, as near to the source's as they can be."""

import re

from tnncc.formats.tnn.model import SCALE_SUFFIX

_FORBIDDEN = re.compile(r'[\x00-\x20\x7f,"]')
_LONGEST = 200  # characters, so that an ordinary layer's line fits in what TNN reads of it


class Names:
    """One namespace. TNN has one for layers and one for blobs."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}
        self.changed: dict[str, str] = {}  # the forbidden names, and what each became

    def claim(self, wanted: str, is_input: bool = False) -> str:
        stem = _FORBIDDEN.sub("_", wanted).replace(SCALE_SUFFIX, "_scale.data_")[:_LONGEST] or "_"
        name = stem = stem.replace(":", "_") if is_input else stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}.{self._counts[stem]}"
        self._taken.add(name)
        if stem != wanted:
            self.changed.setdefault(wanted, name)
        return name
