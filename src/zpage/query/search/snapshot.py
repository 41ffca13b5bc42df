"""Reads what a search needs of each partition: the rows that its filter allows, and its words' postings.

Which terms a word stands for depends on the segments' words. A client expects the segments that it met last time, and
asks for their postings along with the manifest, so it usually takes one round trip.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain, islice
from operator import and_
from typing import Any
from weakref import WeakKeyDictionary

from zpage.indexes.kind import Index
from zpage.indexes.nodes import Node
from zpage.indexes.search import SearchIndex
from zpage.indexes.search.analysis import Analyser
from zpage.indexes.search.terms import term_id
from zpage.indexes.segments.arrays import Array
from zpage.indexes.segments.manifest import Manifest
from zpage.indexes.segments.reading import Reader, unpack_texts
from zpage.query.filter.evaluation import Evaluation
from zpage.query.search.parsing import Word
from zpage.query.search.rowlists import as_bitmap
from zpage.query.search.segments import Known, Live, Pending, Stored, Tiers, Typed, read_lists
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Blocking, Op
from zpage.wire.link import Link
from zpage.wire.scripts import Script

_SNAPSHOT, _PENDING = Script("query.search.snapshot"), Script("query.search.pending")

#: The most terms of a segment that are asked for before it is known to be there.
_MOST_EXPECTED = 500


@dataclass
class _Memory:
    """What a client met of one index in one partition, the last time."""

    stored: dict[str, Stored] = field(default_factory=dict)
    #: With its stamp, or 0 if it was not read at one instant.
    pending: tuple[int, Pending | None] = 0, None


_memories: WeakKeyDictionary[Link, dict[tuple[bytes, int, Analyser], _Memory]] = WeakKeyDictionary()


@dataclass
class Source:
    """A segment's share of a search."""

    known: Known
    tiers: dict[Word, Tiers]
    ids: dict[str, int]
    #: Each term's postings, and its live rows if not all are.
    lists: dict[str, bytes] = field(default_factory=dict)
    live: Live | None = None

    @classmethod
    def of(cls, known: Known, words: Sequence[Typed]) -> "Source":
        tiers = {typed.word: known.tiers(typed) for typed in words}
        return cls(known, tiers, {term: term_id(term) for each in tiers.values() for term in chain(*each)})


@dataclass
class Snapshot:
    partition: Partition
    revision: bytes
    #: How many row numbers there are, and how many are in use.
    extent: int
    size: int
    #: Bitmaps, or None for all rows: those that may match, and those that statistics are taken from.
    allowed: Array | None
    visible: Array | None
    #: For each searched field.
    sources: list[list[Source]]


def take(
    view: View, plan: Node, scope: Node | None, indexes: list[Index], words: list[Word], shows_holes: bool
) -> Op[list[Snapshot]]:
    """``plan`` includes the ``scope``. Raises ``Superseded`` if a segment is merged away before it has been read.

    No posting has a free row, so ``allowed`` may have those too, unless it ``shows_holes``.
    """
    partitions = view.layout.partitions
    fields = {part: [_Field(view, part, index, words) for index in indexes] for part in partitions}
    requests = yield Blocking(
        lambda: {
            part: {"indexes": [it.expected() for it in fields[part]], "shows_holes": shows_holes} for part in partitions
        }
    )
    results = scoped = yield from Evaluation(view, plan).ask_all(_SNAPSHOT, requests)
    if scope is not None and scope != plan:
        scoped = yield from Evaluation(view, scope).ask_all(_SNAPSHOT, {part: {"indexes": []} for part in partitions})

    snapshots = []
    for partition, (revision, extent, size, matches, living, found) in results.items():
        in_scope = None if scope is None else scoped[partition][3]
        allowed, visible = _in_all(extent, matches, living), _in_all(extent, in_scope, living)
        sources = []
        for each, result in zip(fields[partition], found, strict=True):
            sources.append((yield from each.sources(*result)))
        snapshots.append(Snapshot(partition, revision, extent, size, allowed, visible, sources))
    return snapshots


def _in_all(extent: int, *bitmaps: bytes | None) -> Array | None:
    """None stands for every row."""
    some = [as_bitmap(extent, bitmap) for bitmap in bitmaps if bitmap is not None]
    return reduce(and_, some) if some else None


class _Field:
    """One index in one partition."""

    def __init__(self, view: View, partition: Partition, index: Index, words: list[Word]) -> None:
        self._ask, self._position = partial(view.ask, partition), index.position
        assert isinstance(index.kind, SearchIndex)
        self._analyser, self._words = index.kind.analyser, Typed.each(index.kind.analyser, words)
        key = (partition.home, index.position, self._analyser)
        self._memory = _memories.setdefault(view.link, {}).setdefault(key, _Memory())
        # Another thread may change the memory meanwhile, so this keeps what it tells the server that it has.
        self._expected: dict[str, Source] = {}
        self._pending_stamp, self._pending = self._memory.pending

    def expected(self) -> tuple[int, int, dict[str, tuple[int, list[bytes]]]]:
        asked = {}
        for name, stored in list(self._memory.stored.items()):
            source = self._expected[name] = Source.of(stored, self._words)
            source.live, fields = stored.live, stored.fields(islice(source.ids.values(), _MOST_EXPECTED))
            asked[name] = source.live.stamp if source.live else 0, fields
        return self._position, self._pending_stamp, asked

    def sources(self, manifest: bytes, pending: list[Any] | None, found: list[Any]) -> Op[list[Source]]:
        segments, memory, sources = Manifest.unpack(manifest).segments, self._memory, []
        memory.stored = {it.name: memory.stored[it.name] for it in segments if it.name in memory.stored}
        for segment, (live, values) in zip(segments, found, strict=True):
            reader, source = Reader(self._ask, self._position, segment), self._expected.get(segment.name)
            if not source:
                stored = memory.stored[segment.name] = yield from Stored.read(self._analyser, reader)
                source = yield Blocking(partial(Source.of, stored, self._words))
            assert isinstance(source.known, Stored)
            if live is not None:
                source.live = source.known.live = source.known.with_only(segment.live_stamp, live)
            elif segment.live == segment.initial:  # as it may be again, after a restart that lost writes
                source.live = None
            source.lists = yield from read_lists(reader, source.ids, values)
            sources.append(source)
        if pending is not None:
            known = (yield from self._read_pending(*pending)) if pending else self._pending
            assert known
            sources.append(Source.of(known, self._words))
            sources[-1].lists = known.lists(sources[-1].ids)
        return sources

    def _read_pending(self, stamp: int, first: list[Any], bitmap: bytes | None) -> Op[Pending]:
        rows, texts, start = unpack_texts(first)
        while start is not None:
            request = {"position": self._position, "rows": bitmap, "start": start}
            more_rows, more_texts, start = unpack_texts((yield from self._ask(_PENDING, request)))
            rows, texts, stamp = rows + more_rows, texts + more_texts, 0
        known = self._pending
        if not known or known.source != (rows, texts):
            known = yield Blocking(partial(Pending, self._analyser, rows, texts))
        self._memory.pending = stamp, known
        return known
