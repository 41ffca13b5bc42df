"""Finds a partition's rows that have each word, and scores them by BM25 over the weighted fields.

A word is scored three times: as typed, with its other forms, and with the guesses too (completions and typos). Each
has its own rarity and count, and its share of the word's score, so a closer match collects more of them.

Everything that partitions add up is a whole number, so the scores are the same however the rows are spread.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import log1p
from operator import add
from typing import NamedTuple

import numpy as np

from zpage.indexes.search.inversion import COUNT_BITS, MOST_COUNT
from zpage.indexes.segments.arrays import Array, begins_run, unpack_bits
from zpage.indexes.segments.buckets import POSTING
from zpage.query.search import rowlists
from zpage.query.search.parsing import SearchWord
from zpage.query.search.segments import totals
from zpage.query.search.snapshot import SegmentShare, Snapshot

K1, B = 1.2, 0.75
SHARES = 0.3, 0.3, 0.4
TIERS = len(SHARES)

#: Up to this many terms, merging their lists is quicker than sorting afresh.
_MOST_MERGED = 6


@dataclass
class Statistics:
    """Of the rows in scope, whatever the filter, so that another tenant's words have no say."""

    rows: int
    #: For each field in turn: how many rows have text there, and how long it is in all.
    lengths: list[int]
    #: For each word in turn: how many rows have it, at each tier or a closer one.
    frequencies: list[int]

    def __add__(self, other: "Statistics") -> "Statistics":
        return self.with_values(list(map(add, self.as_list(), other.as_list())))

    def as_list(self) -> list[int]:
        return [self.rows, *self.lengths, *self.frequencies]

    def with_values(self, values: list[int]) -> "Statistics":
        """The reverse of ``as_list``. Raises ValueError if they are not as many."""
        if len(values) != len(self.as_list()):
            raise ValueError(values)
        return Statistics(values[0], values[1 : 1 + len(self.lengths)], values[1 + len(self.lengths) :])


class _Hits(NamedTuple):
    """The live rows that have a word at one tier in one field, and how often."""

    field: int
    rows: Array
    counts: Array


class _Tier(NamedTuple):
    hits: list[_Hits]
    #: Those that have the word at this tier or a closer one.
    rows: Array


class Scorer:
    """For one partition."""

    def __init__(self, snapshot: Snapshot, words: Sequence[SearchWord]) -> None:
        self.snapshot = snapshot
        self._tiers = {word: self._find(word) for word in words}

    def _find(self, word: SearchWord) -> list[_Tier]:
        tiers, rows = [], rowlists.NO_ROWS
        for tier in range(TIERS):
            hits = [
                found
                for field, sources in enumerate(self.snapshot.sources)
                if (terms := {term for source in sources for term in source.tiers[word][tier]})
                and (found := _hits(field, sources, terms))
            ]
            if hits:
                rows = rowlists.union([rows, *(each.rows for each in hits)])
            tiers.append(_Tier(hits, rows))
        return tiers

    def having(self, words: Iterable[SearchWord]) -> Array:
        """The rows that have any of the words."""
        return rowlists.union([self._tiers[word][-1].rows for word in words])

    def having_all(self, words: Iterable[SearchWord]) -> Array:
        return rowlists.intersection([self._tiers[word][-1].rows for word in words])

    def statistics(self, words: Sequence[SearchWord]) -> Statistics:
        visible, lengths = self.snapshot.visible, list[int]()
        flags = None if visible is None else unpack_bits(visible)
        for sources in self.snapshot.sources:
            lengths += map(sum, zip((0, 0), *(_totals(source, flags) for source in sources), strict=True))
        having = [tier.rows for word in words for tier in self._tiers[word]]
        if flags is None:
            return Statistics(self.snapshot.size, lengths, list(map(len, having)))
        return Statistics(int(np.count_nonzero(flags)), lengths, [int(np.count_nonzero(flags[it])) for it in having])

    def scores(self, rows: Array, words: Sequence[SearchWord], weights: Sequence[float], whole: Statistics) -> Array:
        """Each row goes through the same steps whatever else its partition holds, so that equal scores stay equal."""
        scores = np.zeros(len(rows))
        if not len(rows):
            return scores
        # What one occurrence in each field is worth.
        fields = zip(weights, self.snapshot.sources, whole.lengths[::2], whole.lengths[1::2], strict=True)
        worth = [
            weight / (1 - B + B * max(texts, 1) / max(length, 1) * _lengths(sources, rows))
            for weight, sources, texts, length in fields
        ]
        rarities = (log1p((max(whole.rows - having, 0) + 0.5) / (having + 0.5)) for having in whole.frequencies)
        for word in words:
            times = saturated = None
            for tier, share in zip(self._tiers[word], SHARES, strict=True):
                for hits in tier.hits:
                    more = rowlists.look_up(rows, hits.rows, hits.counts) * worth[hits.field]
                    times = more if times is None else times + more
                    saturated = times / (times + K1)
                most = (K1 + 1) * share * next(rarities)
                if saturated is not None:
                    scores += most * saturated
        return scores


def _hits(field: int, sources: list[SegmentShare], terms: set[str]) -> _Hits | None:
    postings = np.frombuffer(bytearray().join([_live_postings(source, terms) for source in sources]), POSTING)
    if not len(postings):
        return None
    postings.sort(kind="stable" if len(terms) <= _MOST_MERGED else None)
    rows, counts = np.right_shift(postings, COUNT_BITS, dtype=np.intp), postings
    counts &= MOST_COUNT
    return _Hits(field, rows, counts) if len(terms) == 1 else _Hits(field, *_added_up(rows, counts))


def _live_postings(source: SegmentShare, terms: set[str]) -> bytes:
    packed = b"".join([source.lists.get(term, b"") for term in terms])
    if source.live is None or not packed:
        return packed
    postings = np.frombuffer(packed, POSTING)
    places = (postings >> COUNT_BITS) - np.uint32(source.known.first)
    return postings[rowlists.is_set(source.live.bitmap, places)].tobytes()


def _added_up(rows: Array, counts: Array) -> tuple[Array, Array]:
    """Each row once, and the sum of its counts."""
    is_first = begins_run(rows)
    if np.count_nonzero(is_first) == len(rows):
        return rows, counts
    # The nth repeat belongs to the row that stands n places before it once the repeats have gone.
    [repeats], sums = (~is_first).nonzero(), counts[is_first]
    np.add.at(sums, repeats - np.arange(1, len(repeats) + 1), counts[repeats])
    return rows[is_first], sums


def _totals(source: SegmentShare, is_visible: Array | None) -> tuple[int, int]:
    known, live = source.known, source.live
    if is_visible is None:
        return (live or known).totals
    is_counted = is_visible[known.first : known.first + len(known.lengths)]
    size = len(is_counted)
    return totals(known.lengths[:size] * (is_counted & unpack_bits(live.bitmap)[:size] if live else is_counted))


def _lengths(sources: list[SegmentShare], rows: Array) -> Array:
    """A row is live in one segment at most."""
    lengths = np.zeros(len(rows), np.uint32)
    for source in sources:
        known = source.known
        start, stop = rows.searchsorted((known.first, known.first + len(known.lengths))).tolist()
        if start < stop:
            places = rows[start:stop] - known.first
            found = known.lengths[places]
            lengths[start:stop] += found if source.live is None else found * rowlists.is_set(source.live.bitmap, places)
    return lengths
