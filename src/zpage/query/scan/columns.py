"""A column as a client holds it: each row's value in one array, and whether that is known.

Numbers, times and booleans are held as numbers, in the narrowest type that fits them. Everything else is held as a
code that stands for its key. A column is filled from the server's own blocks, if it has any, and from entries.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np

from zpage.indexes.kind import DIGEST
from zpage.indexes.segments.arrays import Array, starts
from zpage.indexes.tag import CODES
from zpage.query.scan.numbers import Numbers, from_cells, from_keys, magnitude, multiplied
from zpage.storage.handle import View
from zpage.values import types
from zpage.values.fields import Field

#: What is known of a row. They rise, so that the least among some rows says what is known of them all.
UNKNOWN, NO_VALUE, HAS_VALUE = 0, 1, 2

#: What a reader names to get each entry's digest, which is stored as a number and not as a key.
DIGEST_FIELD = Field("digest", types.INT)

_NUMBER_TYPES = (*types.NUMBERS, types.BOOL, types.DATE, types.DATETIME)
#: About what Python takes for a key in a list and a dict, besides its bytes.
_KEY_BYTES = 130


class Keys(NamedTuple):
    """The values of some rows, as places in a table of keys. The first place is False, and stands for no value."""

    codes: Array
    table: list[Any]
    #: Which rows have a value, unless it is all of them.
    present: Array | None
    #: For a list: how many of the codes are each row's. A row with no items has one, for no value.
    lengths: Array | None = None

    def used(self) -> tuple[Array, list[Any]]:
        """Each code's place among the keys that occur, and those keys."""
        if len(self.table) > 16 * len(self.codes):
            codes, places = np.unique(self.codes, return_inverse=True)
        else:
            is_used = np.zeros(len(self.table), bool)
            is_used[self.codes] = True
            codes, places = is_used.nonzero()[0], (is_used.cumsum() - 1).take(self.codes)
        return places, list(map(self.table.__getitem__, codes.tolist()))


class Column(ABC):
    #: A Decimal is held as a whole number, which stands for itself times ten to this power.
    exponent = 0
    #: The greatest magnitude that it has held as one of Python's whole numbers, which can have thousands of digits.
    _greatest = 0

    def __init__(self, field: Field, revision: bytes) -> None:
        self.field, self.revision = field, revision
        self.values: Array = np.zeros(0, np.int8)
        self.states: Array = np.zeros(0, np.uint8)
        #: The scans under way that count on its staying at its revision.
        self.users = WeakSet[object]()
        #: Set while it changes, so that one which was interrupted is never used.
        self.is_torn = False
        #: How many rows have changed since it was made. Their old keys are still in its table.
        self.changes = 0

    @property
    def size_bytes(self) -> int:
        object_bytes = sys.getsizeof(max(self._greatest, 2**63)) if self.values.dtype == object else 0
        return self.values.nbytes + self.states.nbytes + object_bytes * self.values.size

    def copy(self) -> Self:
        other = copy(self)
        other.values, other.states, other.users = self.values.copy(), self.states.copy(), WeakSet()
        return other

    def undoer(self, rows: Array) -> Callable[[], None]:
        """A function that takes these rows, and the column's revision, back to what they are now."""
        values, states, revision, exponent = self.values[rows], self.states[rows], self.revision, self.exponent

        def undo() -> None:
            self.values[rows], self.states[rows] = values, states if exponent == self.exponent else UNKNOWN
            self.revision = revision

        return undo

    def make_room(self, extent: int) -> None:
        if extent > len(self.states):
            size = extent + extent // 16 if len(self.states) else extent
            self.values, self.states = _longer(self.values, size), _longer(self.states, size)

    def put(self, rows: Array | slice, parts: list[Any]) -> None:
        """Takes the rows' parts, as their entries have them."""
        values, present = self._encode(parts)
        self._store(rows, values, present)

    def filled(self, parts: list[Any]) -> Self:
        """With a row for each part."""
        self.make_room(len(parts))
        self.put(slice(0, len(parts)), parts)
        return self

    def _store(self, rows: Array | slice, values: Array, present: Array | None) -> None:
        """``values`` are those of the rows that are ``present``."""
        if present is not None:
            rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            self.values[rows], self.states[rows] = 0, NO_VALUE
            rows = rows[present]
        if len(values):
            if values.dtype != self.values.dtype and not np.can_cast(wanted := _narrowest(values), self.values.dtype):
                self.values = self.values.astype(np.promote_types(wanted, self.values.dtype))
            self.values[rows], self.states[rows] = values, HAS_VALUE
            if values.dtype == object:
                self._greatest = max(self._greatest, magnitude(values))

    @abstractmethod
    def _encode(self, parts: list[Any]) -> tuple[Array, Array | None]: ...

    @abstractmethod
    def read(self, values: Array, present: Array | None) -> Any:
        """What some of its ``values`` stand for. The result shares no memory with them."""


class NumberColumn(Column):
    def put_cells(self, first: int, cells: Array) -> None:
        """Takes a block of the server's column (see rows/columns.lua)."""
        rows, cells = _known_cells(first, cells, cells != 0)
        present = cells != np.iinfo(cells.dtype).max
        is_whole = present.all()
        numbers = from_cells(self.field.type, cells if is_whole else cells[present])
        self._store(rows, self._scaled(numbers), None if is_whole else present)

    def _encode(self, parts: list[Any]) -> tuple[Array, Array | None]:
        numbers = from_keys(self.field.type, parts)
        return self._scaled(numbers), numbers.present

    def _scaled(self, numbers: Numbers) -> Array:
        if numbers.exponent < self.exponent:
            wide = self.values if self.values.dtype == object else self.values.astype(np.int64)
            self.values, self.exponent = multiplied(wide, 10 ** (self.exponent - numbers.exponent)), numbers.exponent
            self._greatest = magnitude(self.values)
        return multiplied(numbers.array, 10 ** (numbers.exponent - self.exponent))

    def read(self, values: Array, present: Array | None) -> Numbers:
        values = values if present is None else values[present]
        wide = np.float64 if self.field.type is types.FLOAT else object if values.dtype == object else np.int64
        return Numbers(values.astype(wide, copy=values.base is not None), present, self.exponent)


class DigestColumn(NumberColumn):
    def _encode(self, parts: list[Any]) -> tuple[Array, Array | None]:
        return np.array(parts, np.int64), None


class _Table:
    """The keys of a column and of its copies. It only grows, so a code keeps its meaning."""

    def __init__(self) -> None:
        self.keys: list[Any] = [False]
        self._codes: dict[Any, int] = {False: 0}
        #: Of a column of lists: for each list, its length and then its codes.
        self.lists, self._used = np.array([1, 0], np.int32), 2
        self.size_bytes = 0

    def codes(self, keys: Sequence[Any]) -> Array:
        known = self._codes
        if new := set(keys).difference(known):
            added = sorted(new)  # so that groups, which come in the order of their codes, are nearly sorted
            self.keys += added  # first, so that an interrupt leaves no code without its key
            known.update(zip(added, range(len(self.keys) - len(added), len(self.keys)), strict=True))
            self.size_bytes += _KEY_BYTES * len(added) + sum(map(len, added))
        return np.fromiter(map(known.__getitem__, keys), np.intp, len(keys))

    def add_lists(self, lists: list[list[bytes]]) -> Array:
        """Returns where each begins."""
        lengths = np.fromiter(map(len, lists), np.intp, len(lists))
        added = np.insert(self.codes(list(chain.from_iterable(lists))), starts(lengths), lengths)
        first, self._used = self._used, self._used + len(added)
        if self._used > len(self.lists):
            self.size_bytes -= self.lists.nbytes
            self.lists = _longer(self.lists, self._used * 3 // 2)
            self.size_bytes += self.lists.nbytes
        self.lists[first : self._used] = added
        return first + starts(lengths + 1)


class KeyColumn(Column):
    def __init__(self, field: Field, revision: bytes) -> None:
        super().__init__(field, revision)
        self.table = _Table()

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + self.table.size_bytes

    def translation(self, stored: Mapping[bytes, bytes]) -> Array:
        """By each of the server's codes (see indexes/tag/codes.lua), this column's, or -1 if it says nothing."""
        codes = np.full(2**16, -1, np.int32)
        codes[np.frombuffer(b"".join(stored.values()), "<u2")], codes[-1] = self.table.codes(list(stored)), 0
        return codes

    def put_codes(self, first: int, codes: Array) -> None:
        rows, codes = _known_cells(first, codes, codes >= 0)
        self._store(rows, *_with_value(codes))

    def _encode(self, parts: list[Any]) -> tuple[Array, Array | None]:
        return _with_value(self.table.codes(parts))

    def read(self, values: Array, present: Array | None) -> Keys:
        return Keys(values.astype(np.intp), self.table.keys, present)


class ListColumn(KeyColumn):
    """A row's value is where its list begins among the table's."""

    def _encode(self, parts: list[Any]) -> tuple[Array, Array | None]:
        lists = list(filter(None, parts))
        present = None if len(lists) == len(parts) else np.fromiter(map(bool, parts), bool, len(parts))
        return self.table.add_lists(lists), present

    def read(self, values: Array, present: Array | None) -> Keys:
        lists = self.table.lists
        lengths = lists.take(values).astype(np.intp)
        places = np.repeat(values.astype(np.intp) + 1 - starts(lengths), lengths)
        places += np.arange(len(places))
        return Keys(lists.take(places).astype(np.intp), self.table.keys, present, lengths)


def holds_numbers(view: View, position: int, field: Field) -> bool:
    """A tag's codes are quicker to group by than the numbers that they stand for."""
    return field.type in _NUMBER_TYPES and not field.many and view.layout.columns.get(position) != CODES


def new_column(view: View, position: int, field: Field, revision: bytes) -> Column:
    kind = NumberColumn if holds_numbers(view, position, field) else ListColumn if field.many else KeyColumn
    return (DigestColumn if position == DIGEST else kind)(field, revision)


class Stretch:
    """Some matches of one partition, few enough for their values to stay in the processor's cache.

    It reads the columns when it is asked to, so it holds only while ``Reader.take`` runs.
    """

    def __init__(self, columns: Mapping[int, Column], first: int, size: int, places: Array | None = None) -> None:
        """Its rows are at ``places`` from the row ``first``, or else all in a run."""
        self.size, self._columns, self._first, self._places = size, columns, first, places
        #: How many matches each row stands for, if not one.
        self.weights: Array | None = None
        self._present: dict[int, Array | None] = {}
        self._read: dict[int, Any] = {}

    @classmethod
    def of_parts(cls, view: View, fields: Mapping[int, Field], parts: Mapping[int, list[Any]], rows: bytes) -> Self:
        columns = {at: new_column(view, at, field, b"").filled(parts[at]) for at, field in fields.items()}
        stretch = cls(columns, 0, len(rows) // 4)
        stretch.rows = np.frombuffer(rows, "<u4")
        return stretch

    @classmethod
    def of_counts(cls, view: View, position: int, field: Field, counts: Mapping[bytes, int]) -> Self:
        """It has a row for each key, even of a list."""
        column = KeyColumn(field, b"") if field.many else new_column(view, position, field, b"")
        stretch = cls({position: column.filled(list(counts))}, 0, len(counts))
        stretch.weights = np.fromiter(counts.values(), np.int64, len(counts))
        return stretch

    @cached_property
    def rows(self) -> Array:
        return self._first + self._all_places()

    def _all_places(self) -> Array:
        return np.arange(self.size) if self._places is None else self._places

    def halves(self) -> list[Stretch]:
        return [Stretch(self._columns, self._first, len(half), half) for half in np.array_split(self._all_places(), 2)]

    def unknown_rows(self, position: int) -> Array | None:
        states = self._pick(self._columns[position].states)
        least = states.min()
        self._present[position] = None if least == HAS_VALUE else states == HAS_VALUE
        return self.rows[states == UNKNOWN] if least == UNKNOWN else None

    def __getitem__(self, position: int) -> Any:
        """Its ``Numbers`` or its ``Keys``."""
        if position not in self._read:
            if position not in self._present:
                self.unknown_rows(position)
            column = self._columns[position]
            self._read[position] = column.read(self._pick(column.values), self._present[position])
        return self._read[position]

    def _pick(self, array: Array) -> Array:
        if self._places is None:
            return array[self._first : self._first + self.size]
        return (array[self._first :] if self._first else array).take(self._places)


def _known_cells(first: int, cells: Array, is_known: Array) -> tuple[Array | slice, Array]:
    if is_known.all():
        return slice(first, first + len(cells)), cells
    [places] = is_known.nonzero()
    return places + first, cells[places]


def _with_value(codes: Array) -> tuple[Array, Array | None]:
    return (codes, None) if codes.all() else (codes[codes > 0], codes > 0)


def _narrowest(values: Array) -> np.dtype[Any]:
    if values.dtype.kind != "i":
        return values.dtype
    return np.min_scalar_type(-1 - max(int(values.max()), -1 - int(values.min())))


def _longer(array: Array, size: int) -> Array:
    longer = np.zeros(size, array.dtype)
    longer[: len(array)] = array
    return longer
