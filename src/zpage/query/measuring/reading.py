"""Reads a measure's values for some of one partition's rows: from the index, or from the parts that a client keeps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import numpy as np

from zpage.indexes.measure import Box, Measure
from zpage.indexes.segments.arrays import Array
from zpage.query.filter.evaluation import Evaluation
from zpage.query.measuring.kept import RECORD, ROW_BYTES, KeptParts, has_rows
from zpage.query.paging.scored import to_bitmap
from zpage.query.scan.holdings import SCAN
from zpage.query.scan.reader import Answer
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

_READ = Script("query.measuring.read")

#: More records than this are worked on away from an event loop.
_MANY_RECORDS = 25_000
#: What reading from the index takes for a script and for a record, and what it takes to keep a record.
_SCRIPT_US, _RECORD_US, _KEEPING_US = 500, 0.1, 0.1
_NOTE_BYTES = 200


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


class PartReader:
    """Reads one partition's parts. Until the cache holds them, it holds the time that reading the index has taken."""

    def __init__(self, view: View, partition: Partition, measure: Measure) -> None:
        self._view, self._partition, self._measure = view, partition, measure
        # After a restore, an index of another kind may have the position, so the key differs from a column's.
        self._key = "parts", view.link, partition.base, measure.position
        held = view.link.cache.get(self._key)
        self.kept = held if isinstance(held, KeptParts) else None
        #: Of the scan that the kept parts are as of. Reading further out then needs no other.
        self.answer: Answer | None = None

    def scan_request(self) -> dict[str, Any]:
        assert self.kept
        return {"positions": [self._measure.position], "since": [self.kept.revision]}

    def take_changes(self, answer: Answer) -> Op[None]:
        """It keeps nothing afterwards if the answer does not have them all."""
        assert self.kept
        return self.keep(self.kept.updated(self._view, self._measure.position, answer))

    def keep(self, kept: KeptParts | None) -> Op[None]:
        self.kept = (yield Blocking(kept.merged)) if kept and kept.needs_merging else kept
        self._view.link.cache.put(self._key, self.kept, self.kept.size_bytes if self.kept else _NOTE_BYTES)

    def from_scan(self, answer: Answer, reach: float) -> Op[Reading]:
        """The kept parts must be as of the answer, unless it has no matches."""
        assert self.kept
        boxes = self._measure.boxes(reach)
        work = partial(_from_kept, self.kept, self._measure, answer, boxes, reach == inf)
        is_long = sum(len(self.kept.rows[self.kept.span(box)]) for box in boxes) > 8 * _MANY_RECORDS
        rows, values = (yield Blocking(work)) if is_long else work()
        return Reading(rows, values, answer.revision, answer.total, reach == inf or self._measure.is_confined)

    def index_request(self, reach: float) -> dict[str, Any]:
        """For the first step, which also takes a filter."""
        measure = self._measure
        asked = {"kind": measure.folder, "position": measure.position, "reach": measure.request(reach)}
        return asked if measure.is_confined else asked | {"counts": True, "lists": reach == inf}

    def from_index(self, reach: float, first: Any) -> Op[Reading]:
        """From the result of the first step."""
        _, _, revision, count, matches, has_all, size = first
        measure, records = self._measure, (yield from self._all_steps(self.index_request(reach), first))
        is_whole = bool(has_all or reach == inf or measure.is_confined)
        work = partial(_from_records, measure, records, matches, is_whole)
        rows, values = (yield Blocking(work)) if len(records) > _MANY_RECORDS * RECORD.itemsize else work()
        if not has_all:
            yield from self._spend(_SCRIPT_US + _RECORD_US * len(records) / RECORD.itemsize, size)
        return Reading(rows, values, revision, count, is_whole)

    def _all_steps(self, asked: dict[str, Any], first: Any) -> Op[bytes]:
        runs, start, *_ = first
        while start is not None:
            more, start, *_ = yield from self._view.ask(self._partition, _READ, asked | {"from": start})
            runs += more
        return b"".join(runs)

    def _spend(self, us: float, size: int) -> Op[None]:
        """Fetches the whole index once that has become the cheaper course, so a process's first query never does."""
        link, measure = self._view.link, self._measure
        spent_us = link.cache.get(self._key)
        if isinstance(spent_us, KeptParts) or 2 * ROW_BYTES * size > link.cache.most_bytes:
            return
        if not spent_us or spent_us < _KEEPING_US * size:
            link.cache.put(self._key, (spent_us or 0) + us, _NOTE_BYTES)
            return
        yield from self.keep(None)  # so that other threads do not fetch it too
        asked, losses = {"kind": measure.folder, "position": measure.position, "reach": measure.everything}, link.losses
        first = yield from self._view.ask(self._partition, _READ, asked)
        records = yield from self._all_steps(asked, first)
        self.kept, self.answer = (yield Blocking(partial(KeptParts.of, first[2], records))), None
        answer = Answer._make((yield from self._view.ask(self._partition, SCAN, {"scan": self.scan_request()})))
        # After a lost connection, some of it may have come from a server whose last writes were lost too.
        yield from self.take_changes(answer) if link.losses == losses else self.keep(None)


def read(evaluation: Evaluation, sources: Mapping[Partition, PartReader], reach: float) -> Op[list[Reading]]:
    """One for each partition."""
    if scans := {at: {"scan": it.scan_request()} for at, it in sources.items() if it.kept and not it.answer}:
        for partition, result in (yield from evaluation.ask_all(SCAN, scans)).items():
            sources[partition].answer = answer = Answer._make(result)
            if answer.total:
                yield from sources[partition].take_changes(answer)
    readings = {}
    for partition, source in sources.items():
        if source.kept and source.answer:
            readings[partition] = yield from source.from_scan(source.answer, reach)
    if others := {it: source.index_request(reach) for it, source in sources.items() if it not in readings}:
        for partition, first in (yield from evaluation.ask_all(_READ, others)).items():
            readings[partition] = yield from sources[partition].from_index(reach, first)
    return [readings[partition] for partition in sources]


def rows_of(view: View, partition: Partition, measure: Measure) -> Op[tuple[bytes, bytes]]:
    """The rows that meet a measure's condition as a bitmap, and the partition's revision before them."""
    source = PartReader(view, partition, measure)
    if source.kept:
        answer = Answer._make((yield from view.ask(partition, SCAN, {"scan": source.scan_request()})))
        yield from source.take_changes(answer)
    if source.kept:
        reading = yield from source.from_scan(answer, inf)
    else:
        reading = yield from source.from_index(inf, (yield from view.ask(partition, _READ, source.index_request(inf))))
    return to_bitmap(reading.rows), reading.revision


def _from_kept(
    kept: KeptParts, measure: Measure, answer: Answer, boxes: list[Box], is_whole: bool
) -> tuple[Array, Array]:
    bitmap = None if answer.bitmap is None else _as_array(answer.bitmap)
    if answer.listed is not None:
        bitmap = _as_array(to_bitmap(np.sort(np.frombuffer(answer.listed, "<u4"))))
    rows, firsts, seconds = kept.within(boxes, bitmap)
    matches = None
    if is_whole and not measure.is_confined:
        matches = np.arange(answer.extent) if bitmap is None else np.flatnonzero(np.unpackbits(bitmap))
    return _in_order(measure, rows, measure.values(firsts, seconds), matches)


def _from_records(measure: Measure, packed: bytes, matches: Any, is_whole: bool) -> tuple[Array, Array]:
    records, adds_rest = np.frombuffer(packed, RECORD), is_whole and not measure.is_confined
    if isinstance(matches, bytes):
        bitmap = _as_array(matches)
        records = records[np.flatnonzero(has_rows(bitmap, records["row"]))]
        matches = np.flatnonzero(np.unpackbits(bitmap)) if adds_rest else None
    values = measure.values(*records["part"].T)
    rows, values = _in_order(measure, records["row"], values, matches if adds_rest else None)
    if (is_repeat := rows[1:] == rows[:-1]).any():  # a write has moved it from one step's reach to the next
        repeats = np.flatnonzero(is_repeat)
        return np.delete(rows, repeats), np.delete(values, repeats)
    return rows, values


def _in_order(measure: Measure, rows: Array, values: Array, matches: Any) -> tuple[Array, Array]:
    """Without the rows that fail the measure's condition, and with any other ``matches`` infinitely far."""
    if measure.is_confined:
        kept = np.flatnonzero(values >= 0)
        rows, values = rows[kept], values[kept]
    if matches is not None:
        rest = np.setdiff1d(matches, rows)
        rows, values = np.append(rows, rest.astype(np.uint32)), np.append(values, np.full(len(rest), inf))
    order = np.argsort(rows)
    return rows[order], values[order]


def _as_array(bitmap: bytes) -> Array:
    return np.frombuffer(bitmap + b"\0", np.uint8)
