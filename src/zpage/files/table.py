"""A file's cells, kept by column in a temporary file.

The file is parsed once. Inferring the types, checking the rows and storing them then each go over the whole
of it in little memory, and all see the same data even if the file changes or was a pipe.
"""

import marshal
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, Any, TypeAlias, TypeVar

from zpage.errors import InvalidValue
from zpage.files.cells import MARKERS, Spelling, escape, unescape
from zpage.values import limits
from zpage.values.fields import brief
from zpage.values.limits import take

T = TypeVar("T")
#: The index of a row, and its cell in some column.
Found: TypeAlias = tuple[int, str]

_BATCH_ROWS = 4096
_BATCH_CHARACTERS = 1 << 21
_CELLS_TO_SAMPLE = 200

#: The types that a column can be declared, and the types of spelling that satisfy each.
DECLARABLE_TYPES = {
    **{name: (name,) for name in ("str", "int", "float", "decimal", "bool", "date", "bytes", "json", "point")},
    "datetime": ("datetime", "instant"),
    "list": ("list[str]", "list[int]", "list[float]", "list"),
}

#: The markers of a missing value, as the CSV reader gives them when they were in quotes.
QUOTED_MARKERS = frozenset(map(escape, MARKERS))


class FileTable:
    def __init__(self, spool: IO[bytes], name: str, on_append: Callable[[], None] = lambda: None) -> None:
        self.name = name
        #: What messages call a place in the file: "line", "row" (of a sheet) or "record".
        self.unit = "line"
        self.delimiter: str | None = None
        self.from_json = False
        #: The columns' types, where the file states them.
        self.types: dict[str, str] = {}
        #: If a whole JSON file was read as one row, the paths of its empty lists, which may be meant as the rows.
        self.empty_lists: list[str] = []
        self.rows = 0
        #: No row has more bytes than this.
        self.largest_batch = 0
        self._on_append = on_append
        self._spool = spool
        self._sizes: list[int] = []
        self._places: list[tuple[int, int]] = []
        self._columns: dict[str, dict[int, tuple[int, int]]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def append(self, places: Sequence[Any], columns: Mapping[str, Sequence[str]]) -> None:
        """Adds some rows: where each is in the file, and each column's cells. An empty cell has no value."""
        extents = {name: self._write(cells) for name, cells in columns.items()}
        for name, extent in extents.items():
            self._columns.setdefault(name, {})[len(self._sizes)] = extent
        self.largest_batch = max(self.largest_batch, sum(size for _, size in extents.values()))
        self._places.append(self._write(places))
        self._sizes.append(len(places))
        self.rows += len(places)
        self._on_append()

    def extend(self, records: Iterable[tuple[Any, dict[str, str]]]) -> None:
        """Adds rows that each name their own columns."""
        for places, rows in batches(records, dict.values):
            names = dict.fromkeys(chain.from_iterable(rows))
            self.check_width(len(names | self._columns))
            self.append(places, {name: [row.get(name, "") for row in rows] for name in names})

    def add_column(self, name: str, batches: Iterable[Sequence[str]]) -> None:
        self.check_width(len(self._columns) + 1)
        extents = self._columns[name] = dict(enumerate(map(self._write, batches)))
        self.largest_batch += max((size for _, size in extents.values()), default=0)

    def check_width(self, columns: int) -> None:
        if columns > limits.FIELDS:
            raise InvalidValue(f"{self.name} has over {limits.FIELDS:,} columns, the most that a collection can have.")

    def cells(self, name: str) -> Iterator[Sequence[str]]:
        """A column, batch by batch."""
        extents = self._columns[name]
        for number, size in enumerate(self._sizes):
            yield self._read(extents[number]) if number in extents else ("",) * size

    def cell(self, row: int, name: str) -> str:
        return next(islice(chain.from_iterable(self.cells(name)), row, None))

    def place(self, row: int) -> str:
        """Where the row with this index is in the file."""
        places = chain.from_iterable(map(self._read, self._places))
        return f"{self.unit} {next(islice(places, row, None))}"

    def _write(self, values: Any) -> tuple[int, int]:
        # Version 2 does not look for repeated objects, which takes longer than writing them again.
        return self._spool.seek(0, os.SEEK_END), self._spool.write(marshal.dumps(values, 2))

    def _read(self, extent: tuple[int, int]) -> Any:
        self._spool.seek(extent[0])
        return marshal.loads(self._spool.read(extent[1]))


def batches(
    rows: Iterable[tuple[Any, T]], cells: Callable[[T], Collection[str]]
) -> Iterator[tuple[list[Any], list[T]]]:
    """Groups rows and their places, in batches that take little memory."""
    rows = iter(rows)
    while True:
        places, batch, room = [], [], _BATCH_CHARACTERS
        for place, row in rows:
            places.append(place)
            batch.append(row)
            room -= len("".join(texts := cells(row))) + 8 * len(texts)
            if room < 0 or len(batch) == _BATCH_ROWS:
                break
        if not batch:
            return
        yield places, batch


@dataclass
class TableColumn:
    """A column of a table, with the spelling that converts its cells to values."""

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

    def find(self, wanted: Callable[[str], object]) -> Found | None:
        """The first cell that is wanted."""
        start = 0
        for cells in self.table.cells(self.name):
            for cell in filter(wanted, dict.fromkeys(cells)):
                return start + cells.index(cell), cell
            start += len(cells)
        return None

    def all_match(self, test: Callable[[str], object]) -> bool:
        """Whether every cell that has a value passes the test."""
        return all(all(map(test, cells)) for cells in self.distinct())

    def where(self, row: int) -> str:
        return f"{self.table.name}, {self.table.place(row)}, column {self.name!r}"

    def error(self, found: Found | None, fault: str) -> InvalidValue:
        """Names a cell's place, quotes it, and says what is wrong with it."""
        assert found
        return InvalidValue(f"{self.where(found[0])}: {brief(unescape(found[1]))} {fault}.")

    def type_flag(self, type_name: str) -> str:
        return f"--type {f'{self.name}={type_name}'!r}"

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
                if declared or not spelling.must_occur or self.find(must_occur):
                    yield spelling

    def likeliest(self, candidates: Sequence[Spelling]) -> tuple[Spelling, float]:
        """The candidate that fits most of the first cells, and the share that it fits."""
        sample = Counter(self.sample())
        fitted = [sum(count for cell, count in sample.items() if one.fits([cell])) for one in candidates]
        return candidates[fitted.index(max(fitted))], max(fitted) / (sample.total() or 1)

    def holds(self, wanted: frozenset[str]) -> frozenset[str]:
        """Those of the wanted cells that the column has."""
        return frozenset().union(*map(wanted.intersection, self.table.cells(self.name))) if wanted else wanted

    def misfit(self, spelling: Spelling) -> Found | None:
        return self.find(lambda cell: cell not in self.missing and not spelling.fits([cell]))


def or_escaped(spelling: Spelling) -> Spelling:
    """The same spelling, for escaped cells too. A declared type applies even to a value that JSON gave as a string."""

    def convert(cell: str) -> Any:
        text = unescape(cell)
        return text if spelling.type == "json" and text != cell else spelling.convert(text)

    return replace(spelling, pattern=f"'?(?:{spelling.pattern})", convert=convert)
