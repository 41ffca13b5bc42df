"""A file's cells, kept by column in a temporary file.

The file is parsed once. Inferring the types, checking the rows and storing them then each go over the whole
of it in little memory, and all see the same data even if the file changes or was a pipe.
"""

import marshal
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import IO, Any, TypeVar

from zpage.errors import InvalidValue
from zpage.values import limits

T = TypeVar("T")

_BATCH_ROWS = 4096
_BATCH_CHARACTERS = 1 << 21


class FileTable:
    def __init__(self, spool: IO[bytes], name: str, on_append: Callable[[], None] = lambda: None) -> None:
        self.name = name
        #: What messages call a place in the file: "line", "row" (of a sheet) or "record".
        self.unit = "line"
        self.delimiter: str | None = None
        self.from_json = False
        #: The columns' types, where the file states them.
        self.types: dict[str, str] = {}
        #: When the one row is a whole JSON file, the paths of the empty lists that may have been meant for the rows.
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

    def where(self, row: int, name: str) -> str:
        return f"{self.name}, {self.place(row)}, column {name!r}"

    def find(self, name: str, wanted: Callable[[str], object]) -> tuple[int, str] | None:
        """The index of the first row whose cell is wanted, and the cell."""
        start = 0
        for cells in self.cells(name):
            for cell in filter(wanted, dict.fromkeys(cells)):
                return start + cells.index(cell), cell
            start += len(cells)
        return None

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
