"""What a client does for a segmented index: it flushes pending rows into a segment, and merges and verifies segments.

One client at a time flushes and merges, under a lock (see lock.lua). Queries are exact even if nobody does.
"""

import os
from bisect import bisect
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from zpage.errors import IndexDamaged
from zpage.indexes.kind import Ask
from zpage.indexes.segments.arrays import Array
from zpage.indexes.segments.buckets import Encoded, Segment, SegmentFormat, encode
from zpage.indexes.segments.postings import Postings
from zpage.indexes.segments.reading import READ, Manifest, SegmentReader, Superseded, unpack_texts
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

_UPKEEP, _UPLOAD = Script("indexes.segments.upkeep"), Script("indexes.segments.upload")

#: The most that is inverted at a time. A load that goes on waits until this much is pending.
BATCH_ROWS, BATCH_BYTES = 24_000, 4_000_000
#: A segment is merged with all the smaller ones once it is at most this many times their size together. A
#: higher figure leaves queries fewer segments to ask, and rewrites each posting more often.
_RATIO = 2
#: A load that goes on merges only many segments at a time, and leaves the large ones until it ends.
_LOADING_RATIO, _LOADING_SEGMENTS = 0.25, 32
#: How long others wait for the next step of a client that may have died.
LOCK_MS = 5000
#: How much of each source a merge takes on at a time.
PART_BYTES = 96_000
_UPLOAD_BYTES = 500_000
#: Storing one more value takes a script as long as storing this many more bytes.
_VALUE_BYTES = 200
#: How many rows a client merges for each that has changed, so that one small write never pays for a large merge.
_MERGED_PER_CHANGED = 32


def batches(rows: int, text_bytes: int) -> int:
    """How many whole batches this much text makes."""
    return max(rows // BATCH_ROWS, text_bytes // BATCH_BYTES)


def _to_merge(manifest: Manifest, is_loading: bool) -> list[Segment]:
    """The segments that should become one, among those that no merge has taken yet."""
    taken = {name for draft in manifest.drafts for name in draft.sources}
    free = sorted((each for each in manifest.segments if each.name not in taken), key=lambda each: each.live_size)
    ratio, least = (_LOADING_RATIO, _LOADING_SEGMENTS) if is_loading else (_RATIO, 2)
    count, smaller = 0, 0.0
    for place, segment in enumerate(free, 1):
        if place >= least and segment.live_size <= ratio * smaller:
            count = place
        smaller += segment.live_size
    return free[:count] or [segment for segment in free if segment.is_sparse and not is_loading][:1]


class Upkeep:
    def __init__(self, ask: Ask, position: int, format: SegmentFormat) -> None:
        self._ask, self._position, self._format = ask, position, format
        self._holder, self._steps = _new_name(), 0
        self._live_rows: dict[str, Array] = {}
        self._manifest, self._flushed = Manifest([], [], [], 0, 0, False, 0), 0

    def run(self, changed: int, is_loading: bool, returns: bool = False) -> Op[None]:
        """``changed`` counts the rows of the caller's last write, and ``is_loading`` says that more writes follow.

        Work that is left over passes to the next writer, unless the caller ``returns`` for it.
        """
        has_work = True
        with suppress(Superseded):
            yield from self._step("begin")
            yield from self._work(changed + self._manifest.loaded, is_loading)
            has_work = not returns and bool(self._manifest.drafts or _to_merge(self._manifest, is_loading=False))
        request = {"step": "release", "position": self._position, "lock": {"holder": self._holder}}
        loaded = self._manifest.loaded + self._flushed if is_loading else 0
        yield from self._ask(_UPKEEP, request | {"has_work": has_work, "loaded": loaded})

    def _work(self, changed: int, is_loading: bool) -> Op[None]:
        # The amount of work is fixed now, so that rows which others add meanwhile cannot keep this client busy.
        pending, pending_bytes = self._manifest.pending, self._manifest.pending_bytes
        allowance = float(_MERGED_PER_CHANGED * (changed + pending * self._manifest.is_flush_due))
        flushes = batches(pending, pending_bytes) + 1
        while True:
            manifest = self._manifest
            is_due = batches(manifest.pending, manifest.pending_bytes) if is_loading else manifest.is_flush_due
            if manifest.garbage:
                yield from self._step("collect")
            elif flushes and is_due:
                flushes -= 1
                yield from self._flush()
            elif allowance > 0 and (sources := _to_merge(manifest, is_loading)):
                parts = -(-sum(source.size for source in sources) // (PART_BYTES * len(sources)))
                yield from self._step("open", name=_new_name(), sources=[each.name for each in sources], parts=parts)
            elif allowance > 0 and manifest.drafts:
                draft = min(manifest.drafts, key=lambda draft: draft.initial)
                allowance, flushes = allowance - draft.initial / draft.parts, max(flushes, 1)
                yield from self._merge_part(draft)
            else:
                return

    def _flush(self) -> Op[None]:
        name, rows, texts, size = _new_name(), list[int](), list[str](), 0
        start: int | None = 0
        while start is not None and not batches(len(rows), size):
            taken = yield from self._step("take", name=name, start=start)
            more_rows, more_texts, start = unpack_texts(taken)
            rows, texts, size = rows + more_rows, texts + more_texts, size + sum(map(len, taken[1]))
        if not rows:
            raise Superseded
        [draft] = (draft for draft in self._manifest.drafts if draft.name == name)
        yield from self._store(draft, [(yield Blocking(partial(self._format.invert, texts, rows)))], text_bytes=size)
        self._flushed += len(rows)

    def _merge_part(self, draft: Segment) -> Op[None]:
        found = []
        for source in [each for each in self._manifest.segments if each.name in draft.sources]:
            reader = SegmentReader(self._ask, self._position, source)
            postings = yield from reader.part(self._format, draft.done, draft.parts)
            # A row that changes later leaves the draft too, so an early copy of the live rows will do.
            if source.live < source.initial:
                if source.name not in self._live_rows:
                    self._live_rows[source.name] = yield from reader.live_rows()
                postings = postings.of_rows(source.first, self._live_rows[source.name])
            found.append(postings)
        yield from self._store(draft, found)

    def _store(self, draft: Segment, sources: list[Postings], text_bytes: int = 0) -> Op[None]:
        """Uploads the draft's next part. The last one makes it a segment."""
        encoded: Encoded = yield Blocking(partial(encode, self._format, sources, draft))
        values = [*encoded.bitmaps, *(value for _, value in encoded.fields)]
        costs = list(accumulate((len(value) + _VALUE_BYTES for value in values), initial=0))
        start, bitmaps = 0, len(encoded.bitmaps)
        while start < len(values):
            stop = min(bisect(costs, costs[start] + _UPLOAD_BYTES), len(values))
            yield from self._step(
                "store",
                _UPLOAD,
                name=draft.name,
                bitmaps=encoded.bitmaps[start:stop],
                fields=list(chain.from_iterable(encoded.fields[max(0, start - bitmaps) : max(0, stop - bitmaps)])),
                ending=stop == len(values) and {"buckets": encoded.buckets, "text_bytes": text_bytes},
            )
            start = stop

    def _step(self, step: str, script: Script = _UPKEEP, **request: Any) -> Op[Any]:
        self._steps += 1
        lock = {"holder": self._holder, "step": self._steps, "ms": LOCK_MS}
        result = yield from self._ask(script, {"step": step, "position": self._position, "lock": lock, **request})
        if result is None:
            raise Superseded
        self._manifest = Manifest.unpack(result[0])
        return result[1]


def _new_name() -> str:
    return os.urandom(6).hex()


def damaged_keys(ask: Ask, position: int, format: SegmentFormat) -> Op[list[str]]:
    """Inverts each segment's texts again, and returns the names of the hashes whose postings differ.

    A segment that is merged away meanwhile is passed over.
    """
    wrong = []
    for segment in Manifest.unpack((yield from ask(READ, {"step": "manifest", "position": position}))).segments:
        with suppress(Superseded):
            if not (yield from _is_right(SegmentReader(ask, position, segment), format)):
                wrong.append(f"{segment.name}:terms")
    return wrong


def _is_right(reader: SegmentReader, format: SegmentFormat) -> Op[bool]:
    segment = reader.segment
    stored, words = np.zeros(segment.span), set[str]()
    parts = segment.size // (8 * PART_BYTES) + 1
    try:
        for number in range(parts):
            postings = yield from reader.part(format, number, parts)
            stored += postings.checksums(segment.first, segment.span)
            words.update(postings.words)
    except (IndexDamaged, ValueError):  # it does not decode, or has rows beyond its span
        return False

    # A row that is live now was live all along, so its text is the one that the postings were made from.
    start: int | None = 0
    while start is not None:
        rows, texts, start = yield from reader.texts(start)
        if rows:
            postings = yield Blocking(partial(format.invert, texts, rows))
            places = np.array(rows) - segment.first
            differs = postings.checksums(segment.first, segment.span)[places] != stored[places]
            if differs.any() or not words.issuperset(postings.words):
                return False
    return True
