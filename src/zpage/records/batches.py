"""Rows in the columns that the writing scripts take, cut into short scripts by what they cost the server."""

import struct
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha1
from itertools import accumulate, chain
from typing import Any

from zpage.errors import InvalidValue
from zpage.schema.compound import sources_of
from zpage.schema.schema import Schema
from zpage.values import limits

#: The work that one writing script is given, which leaves it time to split leaves too.
SCRIPT_US = 8000
_MOST_ROWS = 2000
_SHORT_BYTES = 100
#: What a byte of a compound index's member costs, mostly because Lua inverts bytes one at a time.
_JOINED_BYTE_US = 1 / 15


@dataclass(slots=True)
class Batch:
    """Rows in columns. False stands for None, which a Lua array cannot hold."""

    #: Each row's id key, or False for an automatic id.
    ids: list[Any]
    names: list[str]
    values: list[list[Any]]
    positions: list[int]
    parts: list[list[Any]]
    #: For a copy, what else each row's hash holds.
    extras: list[Any] | None = None
    #: Each row's digest, if the batch has every field that one covers.
    digests: list[int] | None = None

    def as_operation(self) -> dict[str, Any]:
        """See write/actions/store.lua."""
        operation = {
            "action": "store",
            "ids": self.ids,
            "names": self.names,
            "values": self.values,
            "positions": self.positions,
            "parts": self.parts,
        }
        if self.extras:
            operation["extras"] = self.extras
        if self.digests:
            operation["digests"] = self.digests
        return operation

    def add_digests(self, digested: Sequence[str], vacant: Sequence[str] = ()) -> None:
        """Adds the digests if the batch has every ``digested`` field, the id first. No record has a ``vacant`` one."""
        by_name = {name: [False] * len(self.ids) for name in vacant} | dict(zip(self.names, self.values, strict=True))
        if all(map(by_name.__contains__, digested)):
            self.digests = digests_of([[b""] * len(self.ids), *map(by_name.__getitem__, digested[1:])])

    def write_ids(self, name: str) -> None:
        """Adds a column for the ids. The script fills it in, since it may be the one that chooses them."""
        self.names.insert(0, name)
        self.values.insert(0, [False] * len(self.ids))

    def pick(self, rows: Sequence[int]) -> "Batch":
        if len(rows) == len(self.ids):
            return self

        def pick(column: list[Any]) -> list[Any]:
            return column[rows.start : rows.stop] if isinstance(rows, range) else [column[row] for row in rows]

        values, parts = list(map(pick, self.values)), list(map(pick, self.parts))
        extras, digests = self.extras and pick(self.extras), self.digests and pick(self.digests)
        return Batch(pick(self.ids), self.names, values, self.positions, parts, extras, digests)


def digests_of(columns: Sequence[Sequence[Any]]) -> list[int]:
    """As storage/records.lua makes them, from the digested fields' texts, with None or False for an absent one.

    The first column is the id's, of which only the presence counts.
    """
    has_ids = [b""] * len(columns[0]) if all(columns[0]) else [b"" if it or it == b"" else b"\xfe" for it in columns[0]]
    filled = [its if all(its) else [it or (it if it == b"" else b"\xfe") for it in its] for its in columns[1:]]
    hashes = b"".join([sha1(text).digest()[:4] for text in map(b"\xff".join, zip(has_ids, *filled, strict=True))])
    return list(struct.unpack(f">{len(has_ids)}I", hashes))


class Costs:
    """Estimates the server's time for writes to a collection."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def of(self, batch: Batch) -> list[float]:
        """What each row is likely to cost the server, in microseconds. Refuses a record that is too large."""
        costs = [self._row_cost] * len(batch.ids)
        sizes = [0] * len(batch.ids)
        has_long_text = max(map(len, filter(None, chain.from_iterable(batch.values))), default=0) > _SHORT_BYTES
        for column in batch.values if has_long_text else ():
            if max(map(len, filter(None, column)), default=0) > _SHORT_BYTES:
                sizes = [size + len(text or b"") for size, text in zip(sizes, column, strict=True)]
        if has_long_text:
            if max(sizes) > limits.RECORD_BYTES:
                raise InvalidValue(f"The record has {max(sizes):,} bytes, and the limit is {limits.RECORD_BYTES:,}.")
            if max(sizes) * limits.TEXT_WEIGHT > limits.INDEXED_RECORD_BYTES:
                self._expect_indexable(batch)
            costs = [cost + size / 200 for cost, size in zip(costs, sizes, strict=True)]
        for position, column in zip(batch.positions, batch.parts, strict=True) if self._growing else ():
            if growing_us := self._growing.get(position):
                costs = [cost + growing_us(part) if part else cost for cost, part in zip(costs, column, strict=True)]
        for position, column in zip(batch.positions, batch.parts, strict=True) if self._joins else ():
            if position in self._joins and max(map(len, filter(None, column)), default=0) > _SHORT_BYTES:
                byte_us = self._joins[position] * _JOINED_BYTE_US
                costs = [cost + byte_us * len(part or b"") for cost, part in zip(costs, column, strict=True)]
        return costs

    def _expect_indexable(self, batch: Batch) -> None:
        indexes = sorted(self._schema.kept_indexes, key=lambda index: index.kind.byte_weight)
        by_name = {it.stored_name: index.kind.byte_weight for index in indexes for it in self._schema.covered(index)}
        weights = [by_name.get(name, 0) for name in batch.names]
        for texts in zip(*batch.values, strict=True):
            size = sum(weight * len(text or b"") for weight, text in zip(weights, texts, strict=True))
            if size > limits.INDEXED_RECORD_BYTES:
                raise InvalidValue(
                    f"The record's indexed values come to {size:,} bytes, with Text counted {limits.TEXT_WEIGHT} "
                    f"times, and the limit is {limits.INDEXED_RECORD_BYTES:,}. Split it, or index fewer of its fields."
                )

    @staticmethod
    def pieces(costs: Iterable[float]) -> Iterator[tuple[int, int]]:
        """Cuts rows into ranges that each suit one script."""
        totals, start = [0, *accumulate(costs)], 0
        while start < len(totals) - 1:
            stop = max(start + 1, bisect(totals, totals[start] + SCRIPT_US) - 1)
            yield start, stop
            start = stop

    @property
    def rows_per_script(self) -> int:
        return min(max(1, int(SCRIPT_US / self._row_cost) - 1), _MOST_ROWS)

    @cached_property
    def of_removal(self) -> float:
        return 2 * self._row_cost + 100 * len(self._growing)

    @property
    def removals_per_script(self) -> int:
        return max(1, int(SCRIPT_US / self.of_removal))

    @cached_property
    def _row_cost(self) -> float:
        return 4 + 0.3 * len(self._schema.fields) + sum(index.kind.row_us for index in self._schema.kept_indexes)

    @cached_property
    def _joins(self) -> Counter[int]:
        """By position, how many compound indexes take a part into their members."""
        return Counter(abs(source) for index in self._schema.kept_indexes for source in sources_of(index))

    @cached_property
    def _growing(self) -> dict[int, Callable[[Any], float]]:
        found = {it.position: it.kind.growing_us(self._schema.covered(it)) for it in self._schema.kept_indexes}
        return {position: growing_us for position, growing_us in found.items() if growing_us}
