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
from zpage.query.search.segments import Known, Pending, Stored, Tiers, Typed, read_lists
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
    pending: Pending | None = None


_memories: WeakKeyDictionary[Link, dict[tuple[bytes, int, Analyser], _Memory]] = WeakKeyDictionary()


@dataclass
class Source:
    """A segment's share of a search."""

    known: Known
    tiers: dict[Word, Tiers]
    ids: dict[str, int]
    #: Each term's postings, and a bitmap of its live rows if not all are.
    lists: dict[str, bytes] = field(default_factory=dict)
    live: Array | None = None

    @classmethod
    def of(cls, known: Known, words: Sequence[Typed]) -> "Source":
        tiers = {typed.word: known.tiers(typed) for typed in words}
        return cls(known, tiers, {term: term_id(term) for each in tiers.values() for term in chain(*each)})


@dataclass
class Snapshot:
    partition: Partition
    writes: int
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
    for partition, (writes, extent, size, matches, living, found) in results.items():
        in_scope = None if scope is None else scoped[partition][3]
        allowed, visible = _in_all(extent, matches, living), _in_all(extent, in_scope, living)
        sources = []
        for each, result in zip(fields[partition], found, strict=True):
            sources.append((yield from each.sources(*result)))
        snapshots.append(Snapshot(partition, writes, extent, size, allowed, visible, sources))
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
        self._expected: dict[str, Source] = {}

    def expected(self) -> tuple[int, dict[str, list[bytes]]]:
        asked = {}
        for name, stored in list(self._memory.stored.items()):
            source = self._expected[name] = Source.of(stored, self._words)
            asked[name] = stored.fields(islice(source.ids.values(), _MOST_EXPECTED))
        return self._position, asked

    def sources(self, manifest: bytes, pending: Any, found: list[Any]) -> Op[list[Source]]:
        segments, memory, sources = Manifest.unpack(manifest).segments, self._memory, []
        memory.stored = {it.name: memory.stored[it.name] for it in segments if it.name in memory.stored}
        for segment, (live, values) in zip(segments, found, strict=True):
            reader, source = Reader(self._ask, self._position, segment), self._expected.get(segment.name)
            if not source:
                stored = memory.stored[segment.name] = yield from Stored.read(self._analyser, reader)
                source = yield Blocking(partial(Source.of, stored, self._words))
            source.lists = yield from read_lists(reader, source.ids, values)
            source.live = _in_all(segment.span, live)
            sources.append(source)
        if pending:
            sources.append((yield from self._pending(*pending)))
        return sources

    def _pending(self, first: list[Any], bitmap: bytes | None) -> Op[Source]:
        rows, texts, start = unpack_texts(first)
        while start is not None:
            request = {"position": self._position, "rows": bitmap, "start": start}
            more_rows, more_texts, start = unpack_texts((yield from self._ask(_PENDING, request)))
            rows, texts = rows + more_rows, texts + more_texts
        known = self._memory.pending
        if not known or known.source != (rows, texts):
            known = self._memory.pending = yield Blocking(partial(Pending, self._analyser, rows, texts))
        source = Source.of(known, self._words)
        source.lists = known.lists(source.ids)
        return source
