"""A column of a table, with the spelling that converts its cells to values."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from zpage.files.cells import MARKERS, Spelling, escape, unescape
from zpage.files.table import FileTable
from zpage.values.limits import take

#: The types that a column can be declared, and the types of spelling that satisfy each.
DECLARABLE_TYPES = {
    **{type_name: (type_name,) for type_name in ("str", "int", "float", "decimal", "bool", "date", "bytes", "json")},
    "point": ("point",),
    "datetime": ("datetime", "instant"),
    "list": ("list[str]", "list[int]", "list[float]", "list"),
}

#: The markers of a missing value, as the CSV reader gives them when they were in quotes.
QUOTED_MARKERS = frozenset(map(escape, MARKERS))

_CELLS_TO_SAMPLE = 200


@dataclass
class TableColumn:
    table: FileTable
    name: str
    #: The cells that mean None.
    missing: frozenset[str]
    #: None for text.
    spelling: Spelling | None = None
    #: The type that the user or the collection has given it, from DECLARABLE_TYPES.
    declared: str | None = None
    #: What was assumed in choosing the spelling, for the user.
    assumption: str | None = None

    @property
    def type(self) -> str:
        return self.spelling.type if self.spelling else "str"

    def distinct(self) -> Iterator[set[str]]:
        """The cells that have a value, batch by batch."""
        return (set(cells) - self.missing for cells in self.table.cells(self.name))

    def sample(self) -> list[str]:
        cells = chain.from_iterable(self.table.cells(self.name))
        return list(take((cell for cell in cells if cell not in self.missing), _CELLS_TO_SAMPLE, len))

    def values(self) -> Iterator[Sequence[Any]]:
        """Every row's value, batch by batch."""
        return map(self.convert, self.table.cells(self.name))

    def convert(self, cells: Sequence[str]) -> Sequence[Any]:
        distinct = set(cells)
        meaning: dict[str, Any] = dict.fromkeys(distinct & self.missing)
        distinct -= self.missing
        if self.spelling:
            if not meaning and len(distinct) * 2 > len(cells):
                return list(map(self.spelling.convert, cells))
            meaning.update(zip(distinct, map(self.spelling.convert, distinct), strict=True))
        elif "'" in "".join(distinct):
            meaning.update((cell, unescape(cell)) for cell in distinct if cell[0] == "'")
        return list(map(meaning.get, cells, cells)) if meaning else cells

    def fitting(self, candidates: Sequence[Spelling], declared: bool) -> Iterator[Spelling]:
        """The candidates that fit every cell."""
        sample = set(self.sample())
        for spelling in candidates:
            if spelling.fits(sample) and all(map(spelling.fits, self.distinct())):
                must_occur = re.compile(spelling.must_occur).fullmatch
                if declared or not spelling.must_occur or self.table.find(self.name, must_occur):
                    yield spelling

    def likeliest(self, candidates: Sequence[Spelling]) -> tuple[Spelling, float]:
        """The candidate that fits most of the first cells, and the share that it fits."""
        sample = Counter(self.sample())
        fitted = [sum(count for cell, count in sample.items() if one.fits([cell])) for one in candidates]
        return candidates[fitted.index(max(fitted))], max(fitted) / (sample.total() or 1)

    def holds(self, wanted: frozenset[str]) -> frozenset[str]:
        """Those of the wanted cells that the column has."""
        return frozenset().union(*map(wanted.intersection, self.table.cells(self.name))) if wanted else wanted

    def misfit(self, spelling: Spelling) -> tuple[int, str] | None:
        return self.table.find(self.name, lambda cell: cell not in self.missing and not spelling.fits([cell]))


def or_escaped(spelling: Spelling) -> Spelling:
    """Also accepts an escaped cell: a declared type holds even for a value that JSON gave as a string."""

    def convert(cell: str) -> Any:
        text = unescape(cell)
        return text if spelling.type == "json" and text != cell else spelling.convert(text)

    return replace(spelling, pattern=f"'?(?:{spelling.pattern})", convert=convert)
