"""Reads a measure's values for one partition's rows."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np

from zpage.indexes.measure import Measure
from zpage.indexes.segments.arrays import Array
from zpage.query.paging.scored import to_bitmap
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

READ = Script("query.measuring.read")

#: More than this is worked on away from an event loop.
_MANY_BYTES = 2**19


@dataclass
class Reading:
    #: Some matches in rising order, and their values. None of those within reach is missing.
    rows: Array
    values: Array
    revision: bytes
    #: How many rows match, if that was asked.
    count: int
    #: Whether it has every match, however far. One with no part then has an infinite value.
    is_whole: bool


def request(measure: Measure, reach: float) -> dict[str, Any]:
    """For the first step, which also takes a filter."""
    asked = {"kind": measure.folder, "position": measure.position, "reach": measure.request(reach)}
    return asked if measure.is_confined else asked | {"counts": True, "lists": reach == inf}


def finish(view: View, partition: Partition, measure: Measure, asked: dict[str, Any], first: Any) -> Op[Reading]:
    """From the result of the first step."""
    runs, start, revision, count, matches, is_whole = first
    while start is not None:
        more, start, *_ = yield from view.ask(partition, READ, asked | {"from": start})
        runs += more
    is_whole, records = bool(is_whole or asked.get("lists") or measure.is_confined), b"".join(runs)
    work = partial(_measured, measure, records, matches, is_whole and not measure.is_confined)
    rows, values = (yield Blocking(work)) if len(records) > _MANY_BYTES else work()
    return Reading(rows, values, revision, count, is_whole)


def _measured(measure: Measure, packed: bytes, matches: Any, adds_rest: bool) -> tuple[Array, Array]:
    records = np.frombuffer(packed, [("row", "<u4"), ("part", measure.part_type)])
    rows = records["row"]
    if isinstance(matches, bytes):
        bits = np.frombuffer(matches, np.uint8)
        is_match = (bits.take(rows >> 3, mode="clip") << (rows & 7).astype(np.uint8)) >= 128
        records = records[np.flatnonzero(is_match & (rows < 8 * len(bits)))]  # a later step may meet a newer row
    rows, values = records["row"], measure.values(records["part"])
    if measure.is_confined:
        kept = np.flatnonzero(values >= 0)
        rows, values = rows[kept], values[kept]
    if adds_rest:
        rest = np.setdiff1d(np.flatnonzero(np.unpackbits(bits)) if isinstance(matches, bytes) else matches, rows)
        rows, values = np.append(rows, rest.astype(np.uint32)), np.append(values, np.full(len(rest), inf))
    order = np.argsort(rows)
    rows, values = rows[order], values[order]
    if (is_repeat := rows[1:] == rows[:-1]).any():  # a write has moved it from one step's reach to the next
        repeats = np.flatnonzero(is_repeat)
        return np.delete(rows, repeats), np.delete(values, repeats)
    return rows, values


def rows_of(view: View, partition: Partition, measure: Measure) -> Op[tuple[bytes, bytes]]:
    """The rows that meet a measure's condition as a bitmap, and the partition's revision before them."""
    asked = request(measure, inf)
    reading = yield from finish(view, partition, measure, asked, (yield from view.ask(partition, READ, asked)))
    return to_bitmap(reading.rows), reading.revision
