"""All the parts of a measure's index in one partition, which a client keeps once it has read that index often enough.

They are as of one revision (see rows/log.lua), and each scan brings what has changed since. Nothing here is changed
in place, so threads and tasks can share it.
"""

from __future__ import annotations

from struct import iter_unpack
from typing import NamedTuple

import numpy as np

from zpage.indexes.measure import Box
from zpage.indexes.segments.arrays import Array
from zpage.query.scan.reader import Answer
from zpage.storage.view import View

#: A row and its part, as read.lua sends them.
RECORD = np.dtype([("row", "<u4"), ("part", "<f8", 2)])
#: A row's share of the arrays.
ROW_BYTES = 21

#: Two NaNs, which no box holds.
_NO_PART = b"\xff" * 16
#: Every query looks through the late records, so they join the sorted ones when there are more than this.
_MOST_LATE = 2000


class KeptParts(NamedTuple):
    revision: bytes
    #: The rows, and the two numbers of their parts, in the order of the first number.
    rows: Array
    firsts: Array
    seconds: Array
    #: A packed record for each change since those were sorted, oldest first.
    late: bytes
    #: By row: false only if it has no late record. Later versions share it and set more flags, which does no harm.
    may_be_late: Array

    @classmethod
    def of(cls, revision: bytes, packed: bytes) -> KeptParts:
        """From records that were read in steps after the revision, so a row may come twice."""
        records = np.frombuffer(packed, RECORD)
        if np.bincount(records["row"]).max(initial=0) > 1:
            records = _last_of_each(records)
        records = records.take(np.argsort(records["part"][:, 0]))
        return cls._sorted(revision, records["row"].copy(), *records["part"].T.copy())

    @classmethod
    def _sorted(cls, revision: bytes, rows: Array, firsts: Array, seconds: Array) -> KeptParts:
        return cls(revision, rows, firsts, seconds, b"", np.zeros(int(rows.max(initial=0)) + 2, bool))

    @property
    def size_bytes(self) -> int:
        return 20 * len(self.rows) + len(self.may_be_late) + RECORD.itemsize * _MOST_LATE

    @property
    def needs_merging(self) -> bool:
        return len(self.late) > RECORD.itemsize * _MOST_LATE

    def updated(self, view: View, position: int, answer: Answer) -> KeptParts | None:
        """As of the answer to a scan that named its revision. None if the answer does not have all the changes."""
        if answer.revision == self.revision:
            return self
        rows = answer.rows
        if tuple(answer.changes[0] or ()) != (rows, answer.revision) or 4 * len(answer.entries) < len(rows):
            return None
        parts = answer.short_parts(view, [position])[position]
        late = b"".join([rows[4 * at : 4 * at + 4] + (part or _NO_PART) for at, part in enumerate(parts)])
        self.may_be_late.put(np.frombuffer(rows, "<u4"), True, mode="clip")
        return self._replace(revision=answer.revision, late=self.late + late)

    def has_changed(self, earlier: KeptParts, rows: Array, boxes: list[Box]) -> bool:
        """Whether any change since an earlier version, with no merge between, was to one of the rows or into a box."""
        changes = list(iter_unpack("<Idd", self.late[len(earlier.late) :]))
        return not {row for row, _, _ in changes}.isdisjoint(rows.tolist()) or any(
            low <= first <= high and least <= second <= most
            for low, high, least, most in boxes
            for _, first, second in changes
        )

    def merged(self) -> KeptParts:
        late = _last_of_each(np.frombuffer(self.late, RECORD))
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
        rows, late = self.rows.take(places), np.frombuffer(self.late, RECORD)
        if self.may_be_late.take(rows, mode="clip").any():
            places = places[~np.isin(rows, late["row"], kind="table")]
            rows = self.rows.take(places)
        firsts, seconds = self.firsts.take(places), self.seconds.take(places)
        if not (len(late) and _in_boxes(late["part"], boxes).any()):
            return rows, firsts, seconds
        late = _last_of_each(late)
        late = late[_in_boxes(late["part"], boxes) & (bitmap is None or has_rows(bitmap, late["row"]))]
        late_firsts, late_seconds = late["part"].T
        return np.append(rows, late["row"]), np.append(firsts, late_firsts), np.append(seconds, late_seconds)


def _in_boxes(parts: Array, boxes: list[Box]) -> Array:
    firsts, seconds = parts[:, 0], parts[:, 1]
    inside: Array = np.zeros(len(parts), bool)
    for low, high, least, most in boxes:
        [places] = ((firsts >= low) & (firsts <= high)).nonzero()
        if len(places):
            inside[places] |= (seconds[places] >= least) & (seconds[places] <= most)
    return inside


def has_rows(bitmap: Array, rows: Array) -> Array:
    """The bitmap ends with a byte of zeros, which stands for all later rows."""
    found: Array = (bitmap.take(rows >> 3, mode="clip") << (rows.astype(np.uint8) & 7)) >= 128
    return found


def _last_of_each(records: Array) -> Array:
    _, places = np.unique(records["row"][::-1], return_index=True)
    return records[::-1].take(places)
