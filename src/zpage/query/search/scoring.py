"""Finds a partition's rows that have each word, and scores them by BM25 over the weighted fields.

A word is scored three times: as typed, with its other forms, and with the guesses too (completions and typos). Each
has its own rarity and count, and its share of the word's score, so a closer match collects more of them.

Everything that partitions add up is a whole number, so the scores are the same however the rows are spread.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from zpage.indexes.search.buckets import POSTING
from zpage.indexes.search.postings import COUNT_BITS, MOST_COUNT
from zpage.indexes.segments.arrays import Array
from zpage.query.search.parsing import Word
from zpage.query.search.segments import totals
from zpage.query.search.snapshot import Snapshot, Source

K1, B = 1.2, 0.75
SHARES = np.array([0.3, 0.3, 0.4])
TIERS = len(SHARES)


@dataclass
class Statistics:
    """Of the rows in scope, whatever the filter, so that another tenant's words have no say."""

    rows: int
    #: For each field: how many rows have text there, and how long it is in all.
    lengths: Array
    #: For each word: how many rows have it, at each tier or a closer one.
    frequencies: Array

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(self.rows + other.rows, self.lengths + other.lengths, self.frequencies + other.frequencies)

    def as_list(self) -> list[int]:
        return [self.rows, *self.lengths.ravel().tolist(), *self.frequencies.ravel().tolist()]

    def with_values(self, values: list[int]) -> "Statistics":
        """The reverse of ``as_list``. Raises ValueError if they are not as many."""
        rows, lengths, frequencies = np.split(np.array(values, np.int64), [1, 1 + self.lengths.size])
        return Statistics(rows.item(), lengths.reshape(self.lengths.shape), frequencies.reshape(self.frequencies.shape))


class _Hits(NamedTuple):
    """Some live rows that have a word, and how often."""

    tier: int
    field: int
    rows: Array
    counts: Array


class Scorer:
    """For one partition."""

    def __init__(self, snapshot: Snapshot, words: Sequence[Word]) -> None:
        self.snapshot = snapshot
        self._hits = {word: list(self._find(word)) for word in words}

    def _find(self, word: Word) -> Iterable[_Hits]:
        for tier in range(TIERS):
            for field, sources in enumerate(self.snapshot.sources):
                if packed := b"".join([_postings(source, word, tier) for source in sources]):
                    postings = np.frombuffer(packed, POSTING)
                    yield _Hits(tier, field, (postings >> COUNT_BITS).astype(np.intp), postings & MOST_COUNT)

    def having(self, words: Iterable[Word]) -> Array:
        """A flag for each row: whether it has any of the words."""
        flags = np.zeros(self.snapshot.extent, bool)
        for word in words:
            for hits in self._hits[word]:
                flags[hits.rows] = True
        return flags

    def having_all(self, words: Iterable[Word]) -> Array:
        return reduce(and_, (self.having([word]) for word in words))

    def statistics(self, words: Sequence[Word]) -> Statistics:
        snapshot, visible = self.snapshot, self.snapshot.visible
        lengths = np.zeros((len(snapshot.sources), 2), np.int64)
        for field, sources in enumerate(snapshot.sources):
            for source in sources:
                lengths[field] += _totals(source, visible)
        frequencies = np.zeros((len(words), TIERS), np.int64)
        for place, word in enumerate(words):
            flags = np.zeros(snapshot.extent, bool)
            for hits in self._hits[word]:
                flags[hits.rows if visible is None else hits.rows[visible[hits.rows]]] = True
                frequencies[place, hits.tier :] = np.count_nonzero(flags)
        return Statistics(snapshot.size if visible is None else int(np.count_nonzero(visible)), lengths, frequencies)

    def scores(
        self, matches: Array, rows: Array, words: Sequence[Word], weights: Sequence[float], whole: Statistics
    ) -> Array:
        """Of the ``rows``, which are those that are flagged in ``matches``."""
        places, scores = np.empty(len(matches), np.int32), np.zeros(len(rows))
        places[rows] = np.arange(len(rows))
        # What one occurrence in each field is worth.
        worth = [
            weight / (1 - B + B * max(texts, 1) / max(length, 1) * _lengths(sources, rows))
            for weight, sources, (texts, length) in zip(
                weights, self.snapshot.sources, whole.lengths.tolist(), strict=True
            )
        ]
        rarities = np.log1p((np.maximum(whole.rows - whole.frequencies, 0) + 0.5) / (whole.frequencies + 0.5))
        for word, shares in zip(words, (K1 + 1) * SHARES * rarities, strict=True):
            times, saturated = np.zeros(len(rows)), None
            for tier, share in enumerate(shares):
                for hits in self._hits[word]:
                    if hits.tier == tier:
                        [kept] = matches[hits.rows].nonzero()
                        times += np.bincount(places[hits.rows[kept]], hits.counts[kept], len(rows)) * worth[hits.field]
                        saturated = times / (times + K1)
                if saturated is not None:
                    scores += share * saturated
        return scores


def _postings(source: Source, word: Word, tier: int) -> bytes:
    packed = b"".join([source.lists.get(source.ids[term], b"") for term in source.tiers[word][tier]])
    if source.is_live is None or not packed:
        return packed
    postings = np.frombuffer(packed, POSTING)
    return postings[source.is_live[(postings >> COUNT_BITS) - np.uint32(source.known.first)]].tobytes()


def _totals(source: Source, visible: Array | None) -> tuple[int, int]:
    known = source.known
    if source.is_live is None and visible is None:
        return known.totals
    lengths: Any = known.lengths if source.is_live is None else known.lengths * source.is_live
    if visible is not None:
        visible = visible[known.first : known.first + len(lengths)]
        lengths = lengths[: len(visible)] * visible
    return totals(lengths)


def _lengths(sources: list[Source], rows: Array) -> Array:
    """A row is live in one segment at most."""
    lengths = np.zeros(len(rows), np.uint32)
    for source in sources:
        known = source.known
        start, stop = rows.searchsorted((known.first, known.first + len(known.lengths))).tolist()
        places = rows[start:stop] - known.first
        found = known.lengths[places]
        lengths[start:stop] += found if source.is_live is None else found * source.is_live[places]
    return lengths
