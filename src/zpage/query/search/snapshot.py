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
from zpage.indexes.search.inversion import term_id
from zpage.indexes.segments import buckets
from zpage.indexes.segments.arrays import Array, as_bitmap
from zpage.indexes.segments.reading import READ, Manifest, SegmentReader, Superseded, unpack_texts
from zpage.query.filter.evaluation import Evaluation
from zpage.query.search.parsing import SearchWord
from zpage.query.search.segments import LENGTH_IDS, KeptSegment, Live, Pending, Tiers, Typed
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

_SNAPSHOT = Script("query.search.snapshot")

#: At most this many of a cached segment's terms are asked for along with the manifest.
_MOST_EXPECTED = 500


class _Kept(NamedTuple):
    """One index of one partition, as of a revision (see rows/log.lua). Threads share it, so it is never changed."""

    revision: bytes | bool
    #: By identity: each segment, its number of buckets, and its live rows if not all are.
    segments: dict[str, tuple[KeptSegment, int, Live | None]]
    pending: Pending | None = None
    #: See indexes/segments/manifest.lua. False if the pending texts were not read at one instant.
    pending_version: bytes | bool = False


@dataclass
class SegmentShare:
    """What a search needs of one segment."""

    known: KeptSegment
    tiers: dict[SearchWord, Tiers]
    ids: dict[str, int]
    #: Each term's postings, and its live rows if not all are.
    lists: dict[str, bytes] = field(default_factory=dict)
    live: Live | None = None

    @classmethod
    def of(cls, known: KeptSegment, words: Sequence[Typed]) -> "SegmentShare":
        tiers = {typed.word: known.vocabulary.tiers(typed) for typed in words}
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
    #: By the position of each index that is searched.
    shares: dict[int, list[SegmentShare]]


def take(
    view: View, plan: Node, scope: Node | None, indexes: list[StoredIndex], words: list[SearchWord], shows_holes: bool
) -> Op[list[Snapshot]]:
    """Reads each partition. ``plan`` includes the ``scope``.

    No posting has a free row, so ``allowed`` may include free rows too, unless the caller sets ``shows_holes``.
    """
    fields = {part: [_Field(view, part, index, words) for index in indexes] for part in view.layout.partitions}

    def request(partition: Partition) -> dict[str, Any]:
        return {"indexes": [each.request() for each in fields[partition]], "shows_holes": shows_holes}

    while True:
        requests = yield Blocking(lambda: {partition: request(partition) for partition in fields})
        results = scoped = yield from Evaluation(view, plan).ask_all(_SNAPSHOT, requests)
        if scope is not None and scope != plan:
            scoped = yield from Evaluation(view, scope).ask_all(_SNAPSHOT, {part: {"indexes": []} for part in fields})

        snapshots = []
        with suppress(Superseded):  # a segment was merged away before it had been read
            for partition, (revision, extent, size, matches, living, found) in results.items():
                in_scope, shares = None if scope is None else scoped[partition][3], {}
                allowed, visible = _in_all(extent, matches, living), _in_all(extent, in_scope, living)
                for each, result in zip(fields[partition], found, strict=True):
                    shares[each.position] = yield from each.shares(revision, *result)
                snapshots.append(Snapshot(partition, revision, extent, size, allowed, visible, shares))
            return snapshots


def _in_all(extent: int, *bitmaps: bytes | None) -> Array | None:
    """Intersects bitmaps, in which None stands for every row."""
    some = [as_bitmap(extent, bitmap) for bitmap in bitmaps if bitmap is not None]
    return reduce(and_, some) if some else None


class _Field:
    """Reads one index in one partition."""

    def __init__(self, view: View, partition: Partition, index: StoredIndex, words: list[SearchWord]) -> None:
        self._ask, self.position = partial(view.ask, partition), index.position
        assert isinstance(index.kind, SearchIndex)
        self._analyser, self._words = index.kind.analyser, Typed.each(index.kind.analyser, words)
        self._cache, self._key = view.link.cache, ("search", partition.home, index.position, self._analyser)
        self._kept: _Kept = self._cache.get(self._key) or _Kept(False, {})
        #: By identity, the segments that this search has met, so that another attempt need not read them again.
        self._shares: dict[str, SegmentShare] = {}

    def request(self) -> tuple[Any, ...]:
        """What snapshot.lua is told of the index."""
        asked = {}
        for identity, (known, count, live) in self._kept.segments.items():
            share = self._shares[identity] = SegmentShare.of(known, self._words)
            share.live, ids = live, islice(share.ids.values(), _MOST_EXPECTED)
            fields = [it for id in ids for it in (buckets.list_field(id), buckets.bucket_field(id, count))]
            asked[identity] = live.rows if live else 0, fields
        return self.position, self._kept.revision, self._kept.pending_version, asked

    def shares(
        self, revision: bytes, manifest: bytes, pending: list[Any] | None, found: list[Any]
    ) -> Op[list[SegmentShare]]:
        """Completes snapshot.lua's reply with further reads, and updates the cache."""
        shares, segments = [], {}
        for segment, (live, values) in zip(Manifest.unpack(manifest).segments, found, strict=True):
            reader, identity = SegmentReader(self._ask, self.position, segment), segment.identity
            share = self._shares[identity] = self._shares.get(identity) or (yield from self._read_segment(reader))
            if live is not None:
                share.live = share.known.with_only(segment.live, live)
            elif segment.live == segment.initial:  # as it may be again, after a restart that lost writes
                share.live = None
            share.lists = yield from reader.lists(share.ids, values)
            shares.append(share)
            segments[identity] = share.known, segment.buckets, share.live
        known, version = None, self._kept.pending_version
        if pending is not None:
            known, version = (yield from self._read_pending(*pending)) if pending else (self._kept.pending, version)
            assert known
            shares.append(SegmentShare.of(known, self._words))
            shares[-1].lists = known.lists(shares[-1].ids)
        self._kept = _Kept(revision, segments, known, known is not None and version)
        self._cache.put(self._key, self._kept, sum(share.known.size_bytes for share in shares))
        return shares

    def _read_segment(self, reader: SegmentReader) -> Op[SegmentShare]:
        words, lists = (yield from reader.words()), (yield from reader.lists(LENGTH_IDS))
        rows = range(reader.segment.first, reader.segment.first + reader.segment.span)
        share: SegmentShare = yield Blocking(
            lambda: SegmentShare.of(KeptSegment(self._analyser, words.decode().split(), rows, lists), self._words)
        )
        return share

    def _read_pending(self, version: bytes, first: list[Any], bitmap: bytes | None) -> Op[tuple[Pending, bytes | bool]]:
        rows, texts, start = unpack_texts(first)
        while start is not None:
            request = {"step": "pending", "position": self.position, "rows": bitmap, "start": start}
            more_rows, more_texts, start = unpack_texts((yield from self._ask(READ, request)))
            rows, texts = rows + more_rows, texts + more_texts
        known = self._kept.pending
        if not known or known.source != (rows, texts):
            known = yield Blocking(partial(Pending, self._analyser, rows, texts))
        return known, bitmap is None and version
