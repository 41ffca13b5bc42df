"""All the parts of a measure's index in one partition, which a client keeps once it has read that index often enough.

They are as of one revision (see rows/log.lua), and each scan brings what has changed since. Nothing here is changed
in place, so threads and tasks can share it.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from zpage.indexes.measure import Box
from zpage.indexes.segments.arrays import Array
from zpage.query.scan.reader import Answer
from zpage.storage.handle import View

#: A row and its part, as read.lua sends them.
RECORD = np.dtype([("row", "<u4"), ("part", "<f8", 2)])
#: A row's share of the arrays.
ROW_BYTES = 21

#: Two NaNs, which no box holds.
_NO_PART = b"\xff" * 16
#: Every query looks through the late records, so they join the sorted ones when there are more than this.
_MOST_LATE, _LATE_BYTES = 2000, 130


class KeptParts(NamedTuple):
    revision: bytes
    #: The rows, and the two numbers of their parts, in the order of the first number.
    rows: Array
    firsts: Array
    seconds: Array
    #: By row, the packed record of each that has changed since those were sorted.
    late: dict[int, bytes]
    #: By row: false only if it has no late record. Later versions share it and set more flags, which does no harm.
    may_be_late: Array

    @classmethod
    def of(cls, revision: bytes, packed: bytes) -> KeptParts:
        """From records that were read in steps after the revision, so a row may come twice."""
        records = np.frombuffer(packed, RECORD)
        if np.bincount(records["row"]).max(initial=0) > 1:
            records = records.take(np.unique(records["row"], return_index=True)[1])
        records = records.take(np.argsort(records["part"][:, 0]))
        return cls._sorted(revision, records["row"].copy(), *records["part"].T.copy())

    @classmethod
    def _sorted(cls, revision: bytes, rows: Array, firsts: Array, seconds: Array) -> KeptParts:
        return cls(revision, rows, firsts, seconds, {}, np.zeros(int(rows.max(initial=0)) + 2, bool))

    @property
    def size_bytes(self) -> int:
        return 20 * len(self.rows) + len(self.may_be_late) + _LATE_BYTES * _MOST_LATE

    @property
    def needs_merging(self) -> bool:
        return len(self.late) > _MOST_LATE

    def updated(self, view: View, position: int, answer: Answer) -> KeptParts | None:
        """As of the answer to a scan that named its revision. None if the answer does not have all the changes."""
        if answer.revision == self.revision:
            return self
        rows = answer.rows
        if tuple(answer.changes[0] or ()) != (rows, answer.revision) or 4 * len(answer.entries) < len(rows):
            return None
        parts = answer.short_parts(view, [position])[position]
        self.may_be_late.put(changed := np.frombuffer(rows, "<u4"), True, mode="clip")
        pairs = zip(changed.tolist(), parts, strict=True)
        late = {row: row.to_bytes(4, "little") + (part or _NO_PART) for row, part in pairs}
        return self._replace(revision=answer.revision, late=self.late | late)

    def _late_records(self) -> Array:
        return np.frombuffer(b"".join(self.late.values()), RECORD)

    def merged(self) -> KeptParts:
        late = self._late_records()
        stays = ~np.isin(self.rows, late["row"], kind="table")
        late = late[~np.isnan(late["part"][:, 0])]
        late = late.take(np.argsort(late["part"][:, 0]))
        firsts = self.firsts[stays]
        places = firsts.searchsorted(late["part"][:, 0])
        pairs = zip((self.rows[stays], firsts, self.seconds[stays]), (late["row"], *late["part"].T), strict=True)
        return self._sorted(self.revision, *(np.insert(old, places, new) for old, new in pairs))

    def span(self, box: Box) -> slice:
        """Of the sorted rows whose first number is in the box."""
        return slice(self.firsts.searchsorted(box[0]), self.firsts.searchsorted(box[1], "right"))

    def within(self, boxes: list[Box], bitmap: Array | None = None) -> tuple[Array, Array, Array]:
        """The rows in some boxes, and their two numbers. With a bitmap, only those that it has."""
        found = []
        for box in boxes:
            seconds = self.seconds[span := self.span(box)]
            [places] = ((seconds >= box[2]) & (seconds <= box[3])).nonzero()
            places += span.start
            if bitmap is not None:
                places = places[has_rows(bitmap, self.rows.take(places))]
            found.append(places)
        places = found[0] if len(found) == 1 else np.unique(np.concatenate(found))
        rows = self.rows.take(places)
        [doubtful] = self.may_be_late.take(rows, mode="clip").nonzero()
        if len(doubtful):
            stays = np.ones(len(rows), bool)
            stays[doubtful] = [row not in self.late for row in rows.take(doubtful).tolist()]
            places, rows = places[stays], rows[stays]
        late = _in_boxes(self._late_records(), boxes)
        if bitmap is not None:
            late = late[has_rows(bitmap, late["row"])]
        firsts, seconds = self.firsts.take(places), self.seconds.take(places)
        if not len(late):
            return rows, firsts, seconds
        join, parts = np.concatenate, late["part"]
        return join([rows, late["row"]]), join([firsts, parts[:, 0]]), join([seconds, parts[:, 1]])


def _in_boxes(records: Array, boxes: list[Box]) -> Array:
    firsts, seconds = records["part"].T.copy()  # NumPy compares several times as quickly where there are no gaps
    each = [(firsts >= box[0]) & (firsts <= box[1]) & (seconds >= box[2]) & (seconds <= box[3]) for box in boxes]
    inside: Array = records.take(reduce(or_, each).nonzero()[0])
    return inside


def has_rows(bitmap: Array, rows: Array) -> Array:
    """The bitmap ends with a byte of zeros, which stands for all later rows."""
    found: Array = (bitmap.take(rows >> 3, mode="clip") << (rows.astype(np.uint8) & 7)) >= 128
    return found
