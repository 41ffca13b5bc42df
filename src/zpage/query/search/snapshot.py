"""Reads what a search needs of each partition: the rows that its filter allows, and its words' postings.

Which terms a word stands for depends on the segments' words, so a client keeps those in its cache. It asks for the
postings of the segments that it met last time along with the manifest, which usually takes one round trip in all.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain, islice
from operator import and_
from typing import Any, NamedTuple

from zpage.indexes.kind import StoredIndex
from zpage.indexes.nodes import Node
from zpage.indexes.search import SearchIndex
from zpage.indexes.search.terms import term_id
from zpage.indexes.segments.arrays import Array
from zpage.indexes.segments.manifest import Manifest
from zpage.indexes.segments.reading import SegmentReader, Superseded, unpack_texts
from zpage.query.filter.evaluation import Evaluation
from zpage.query.search.parsing import SearchWord
from zpage.query.search.rowlists import as_bitmap
from zpage.query.search.segments import KeptSegment, Live, Pending, StoredSegment, Tiers, Typed, read_lists
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

_SNAPSHOT, _MORE_TEXTS = Script("query.search.snapshot"), Script("query.search.more_texts")

#: The most terms of a segment that are asked for before it is known to be there.
_MOST_EXPECTED = 500


class _Kept(NamedTuple):
    """One index of one partition, as of a revision (see rows/log.lua). Threads share it, so it is never changed."""

    revision: bytes | bool
    #: By identity, each segment and its live rows if not all are.
    segments: dict[str, tuple[StoredSegment, Live | None]]
    pending: Pending | None = None
    #: See indexes/segments/pending.lua. False if the pending texts were not read at one instant.
    pending_version: bytes | bool = False


@dataclass
class SegmentShare:
    """A segment's share of a search."""

    known: KeptSegment
    tiers: dict[SearchWord, Tiers]
    ids: dict[str, int]
    #: Each term's postings, and its live rows if not all are.
    lists: dict[str, bytes] = field(default_factory=dict)
    live: Live | None = None

    @classmethod
    def of(cls, known: KeptSegment, words: Sequence[Typed]) -> "SegmentShare":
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
    sources: list[list[SegmentShare]]


def take(
    view: View, plan: Node, scope: Node | None, indexes: list[StoredIndex], words: list[SearchWord], shows_holes: bool
) -> Op[list[Snapshot]]:
    """``plan`` includes the ``scope``.

    No posting has a free row, so ``allowed`` may have those too, unless it ``shows_holes``.
    """
    fields = {part: [_Field(view, part, index, words) for index in indexes] for part in view.layout.partitions}
    while True:
        with suppress(Superseded):  # a segment was merged away before it had been read
            return (yield from _take(view, plan, scope, fields, shows_holes))


def _take(
    view: View, plan: Node, scope: Node | None, fields: dict[Partition, list["_Field"]], shows_holes: bool
) -> Op[list[Snapshot]]:
    requests = yield Blocking(
        lambda: {
            part: {"indexes": [it.expected() for it in fields[part]], "shows_holes": shows_holes} for part in fields
        }
    )
    results = scoped = yield from Evaluation(view, plan).ask_all(_SNAPSHOT, requests)
    if scope is not None and scope != plan:
        scoped = yield from Evaluation(view, scope).ask_all(_SNAPSHOT, {part: {"indexes": []} for part in fields})

    snapshots = []
    for partition, (revision, extent, size, matches, living, found) in results.items():
        in_scope = None if scope is None else scoped[partition][3]
        allowed, visible = _in_all(extent, matches, living), _in_all(extent, in_scope, living)
        sources = []
        for each, result in zip(fields[partition], found, strict=True):
            sources.append((yield from each.sources(revision, *result)))
        snapshots.append(Snapshot(partition, revision, extent, size, allowed, visible, sources))
    return snapshots


def _in_all(extent: int, *bitmaps: bytes | None) -> Array | None:
    """None stands for every row."""
    some = [as_bitmap(extent, bitmap) for bitmap in bitmaps if bitmap is not None]
    return reduce(and_, some) if some else None


class _Field:
    """One index in one partition."""

    def __init__(self, view: View, partition: Partition, index: StoredIndex, words: list[SearchWord]) -> None:
        self._ask, self._position = partial(view.ask, partition), index.position
        assert isinstance(index.kind, SearchIndex)
        self._analyser, self._words = index.kind.analyser, Typed.each(index.kind.analyser, words)
        self._cache, self._key = view.link.cache, ("search", partition.home, index.position, self._analyser)
        self._kept: _Kept = self._cache.get(self._key) or _Kept(False, {})
        self._expected: dict[str, SegmentShare] = {}
        #: The segments that this search has read, so that another attempt need not read them again.
        self._read: dict[str, StoredSegment] = {}

    def expected(self) -> tuple[Any, ...]:
        """What snapshot.lua is told of the index."""
        asked = {}
        for identity, (stored, live) in self._kept.segments.items():
            source = self._expected[identity] = SegmentShare.of(stored, self._words)
            source.live, fields = live, stored.fields(islice(source.ids.values(), _MOST_EXPECTED))
            asked[identity] = live.rows if live else 0, fields
        return self._position, self._kept.revision, self._kept.pending_version, asked

    def sources(
        self, revision: bytes, manifest: bytes, pending: list[Any] | None, found: list[Any]
    ) -> Op[list[SegmentShare]]:
        sources, segments = [], {}
        for segment, (live, values) in zip(Manifest.unpack(manifest).segments, found, strict=True):
            reader, identity = SegmentReader(self._ask, self._position, segment), segment.identity
            if not (source := self._expected.get(identity)):
                self._read[identity] = self._read.get(identity) or (
                    yield from StoredSegment.read(self._analyser, reader)
                )
                source = yield Blocking(partial(SegmentShare.of, self._read[identity], self._words))
            assert isinstance(source.known, StoredSegment)
            if live is not None:
                source.live = source.known.with_only(segment.live, live)
            elif segment.live == segment.initial:  # as it may be again, after a restart that lost writes
                source.live = None
            source.lists = yield from read_lists(reader, source.ids, values)
            sources.append(source)
            segments[identity] = source.known, source.live
        known, version = None, self._kept.pending_version
        if pending is not None:
            known, version = (yield from self._read_pending(*pending)) if pending else (self._kept.pending, version)
            assert known
            sources.append(SegmentShare.of(known, self._words))
            sources[-1].lists = known.lists(sources[-1].ids)
        self._kept = _Kept(revision, segments, known, known is not None and version)
        self._cache.put(self._key, self._kept, sum(source.known.size_bytes for source in sources))
        return sources

    def _read_pending(self, version: bytes, first: list[Any], bitmap: bytes | None) -> Op[tuple[Pending, bytes | bool]]:
        rows, texts, start = unpack_texts(first)
        while start is not None:
            request = {"position": self._position, "rows": bitmap, "start": start}
            more_rows, more_texts, start = unpack_texts((yield from self._ask(_MORE_TEXTS, request)))
            rows, texts = rows + more_rows, texts + more_texts
        known = self._kept.pending
        if not known or known.source != (rows, texts):
            known = yield Blocking(partial(Pending, self._analyser, rows, texts))
        return known, bitmap is None and version
