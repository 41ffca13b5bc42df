"""Finds a partition's rows that have each word, and scores them by BM25 over the weighted fields.

A word is scored three times: as typed, with its other forms, and with the guesses too (completions and typos). Each
has its own rarity and count, and its share of the word's score, so a closer match collects more of them.

Everything that partitions add up is a whole number, so the scores are the same however the rows are spread.

A set of rows is a rising array, so that the work depends on the postings and not on the size of the collection.
Sorting and bisecting cost more a row than a table with a place for every row, so dense sets go through such a table.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import log1p
from typing import NamedTuple

import numpy as np

from zpage.indexes.search.inversion import COUNT_BITS, MOST_COUNT
from zpage.indexes.segments.arrays import Array, begins_run, is_set, unpack_bits
from zpage.indexes.segments.buckets import POSTING
from zpage.query.search.parsing import SearchWord
from zpage.query.search.segments import totals
from zpage.query.search.snapshot import SegmentShare, Snapshot

K1, B = 1.2, 0.75
_TIER_WEIGHTS = 0.3, 0.3, 0.4

#: Up to this many terms, merging their lists is quicker than sorting afresh.
_MOST_MERGED = 6
#: Bisecting for one row takes as long as storing this many in an array, or as clearing this many of its places.
_STORES, _CLEARS = 12, 500

NO_ROWS = np.empty(0, np.intp)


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
    """Finds and scores the rows of one partition, in the indexes at some positions."""

    def __init__(self, snapshot: Snapshot, positions: Iterable[int], words: Sequence[SearchWord]) -> None:
        self.snapshot = snapshot
        #: The segments of each field.
        self._fields = [snapshot.shares[position] for position in positions]
        self._tiers = {word: self._find(word) for word in words}

    def _find(self, word: SearchWord) -> list[_Tier]:
        tiers, rows = [], NO_ROWS
        for tier in range(len(_TIER_WEIGHTS)):
            hits = [
                found
                for field, shares in enumerate(self._fields)
                if (terms := {term for share in shares for term in share.tiers[word][tier]})
                and (found := _hits(field, shares, terms))
            ]
            if hits:
                rows = union([rows, *(each.rows for each in hits)])
            tiers.append(_Tier(hits, rows))
        return tiers

    def having(self, words: Iterable[SearchWord]) -> Array:
        """The rows that have any of the words."""
        return union([self._tiers[word][-1].rows for word in words])

    def having_all(self, words: Iterable[SearchWord]) -> Array:
        return intersection([self._tiers[word][-1].rows for word in words])

    def statistics(self, words: Sequence[SearchWord]) -> list[int]:
        """Counts the rows in scope, whatever the filter. Another tenant's words then have no effect on the scores.

        The first number is how many rows there are. Then come two for each field: how many rows have text there, and
        how long it is in all. The rest say how many rows have each word, at each tier or a closer one.
        """
        visible, lengths = self.snapshot.visible, list[int]()
        flags = None if visible is None else unpack_bits(visible)
        for shares in self._fields:
            lengths += map(sum, zip((0, 0), *(_totals(share, flags) for share in shares), strict=True))
        having = [tier.rows for word in words for tier in self._tiers[word]]
        if flags is None:
            return [self.snapshot.size, *lengths, *map(len, having)]
        return [int(np.count_nonzero(flags)), *lengths, *(int(np.count_nonzero(flags[it])) for it in having)]

    def scores(self, rows: Array, words: Sequence[SearchWord], weights: list[float], statistics: list[int]) -> Array:
        """Each row goes through the same steps whatever else its partition holds, so that equal scores stay equal."""
        scores = np.zeros(len(rows))
        if not len(rows):
            return scores
        size, counts = statistics[0], iter(statistics[1:])
        worth = []  # of one occurrence in each field
        for weight, shares in zip(weights, self._fields, strict=True):
            texts, length = max(next(counts), 1), max(next(counts), 1)
            worth.append(weight / (1 - B + B * texts / length * _lengths(shares, rows)))
        rarities = (log1p((max(size - having, 0) + 0.5) / (having + 0.5)) for having in counts)
        for word in words:
            times = saturated = None
            for tier, weight in zip(self._tiers[word], _TIER_WEIGHTS, strict=True):
                for hits in tier.hits:
                    more = _look_up(rows, hits.rows, hits.counts) * worth[hits.field]
                    times = more if times is None else times + more
                    saturated = times / (times + K1)
                most = (K1 + 1) * weight * next(rarities)
                if saturated is not None:
                    scores += most * saturated
        return scores


def _hits(field: int, shares: list[SegmentShare], terms: set[str]) -> _Hits | None:
    postings = np.frombuffer(bytearray().join([_live_postings(share, terms) for share in shares]), POSTING)
    if not len(postings):
        return None
    postings.sort(kind="stable" if len(terms) <= _MOST_MERGED else None)
    rows, counts = np.right_shift(postings, COUNT_BITS, dtype=np.intp), postings
    counts &= MOST_COUNT
    return _Hits(field, rows, counts) if len(terms) == 1 else _Hits(field, *_added_up(rows, counts))


def _live_postings(share: SegmentShare, terms: set[str]) -> bytes:
    packed = b"".join([share.lists.get(term, b"") for term in terms])
    if share.live is None or not packed:
        return packed
    postings = np.frombuffer(packed, POSTING)
    places = (postings >> COUNT_BITS) - np.uint32(share.known.first)
    return postings[is_set(share.live.bitmap, places)].tobytes()


def _added_up(rows: Array, counts: Array) -> tuple[Array, Array]:
    """Each row once, and the sum of its counts."""
    is_first = begins_run(rows)
    if np.count_nonzero(is_first) == len(rows):
        return rows, counts
    # The nth repeat belongs to the row that stands n places before it once the repeats have gone.
    [repeats], sums = (~is_first).nonzero(), counts[is_first]
    np.add.at(sums, repeats - np.arange(1, len(repeats) + 1), counts[repeats])
    return rows[is_first], sums


def _totals(share: SegmentShare, is_visible: Array | None) -> tuple[int, int]:
    known, live = share.known, share.live
    if is_visible is None:
        return (live or known).totals
    is_counted = is_visible[known.first : known.first + len(known.lengths)]
    size = len(is_counted)
    return totals(known.lengths[:size] * (is_counted & unpack_bits(live.bitmap)[:size] if live else is_counted))


def _lengths(shares: list[SegmentShare], rows: Array) -> Array:
    """A row is live in one segment at most."""
    lengths = np.zeros(len(rows), np.uint32)
    for share in shares:
        known = share.known
        start, stop = rows.searchsorted((known.first, known.first + len(known.lengths))).tolist()
        if start < stop:
            places = rows[start:stop] - known.first
            found = known.lengths[places]
            lengths[start:stop] += found if share.live is None else found * is_set(share.live.bitmap, places)
    return lengths


def union(lists: Iterable[Array]) -> Array:
    some = [rows for rows in lists if len(rows)]
    if len(some) < 2:
        return some[0] if some else NO_ROWS
    rows, extent = np.concatenate(some), max([each[-1] for each in some]) + 1
    if 8 * len(rows) > extent:
        flags = np.zeros(extent, bool)
        flags[rows] = True
        return flags.nonzero()[0]
    rows.sort(kind="stable")  # which merges the runs that it finds
    distinct: Array = rows[begins_run(rows)]
    return distinct


def intersection(lists: Iterable[Array]) -> Array:
    return reduce(lambda few, many: few[_is_among(few, many)], sorted(lists, key=len))


def difference(rows: Array, unwanted: Array) -> Array:
    kept: Array = rows[~_is_among(rows, unwanted)]
    return kept


def _is_among(wanted: Array, rows: Array) -> Array:
    if not (len(wanted) and len(rows)):
        return np.zeros(len(wanted), bool)
    if _is_dense(wanted, rows):
        return _through_table(wanted, rows, np.array(True))
    found: Array = rows.take(rows.searchsorted(wanted), mode="clip") == wanted
    return found


def _look_up(wanted: Array, rows: Array, values: Array) -> Array:
    """For each wanted row, its value or else 0. Neither list is empty."""
    if wanted is rows:
        return values
    if _is_dense(wanted, rows):
        return _through_table(wanted, rows, values)
    places = rows.searchsorted(wanted)
    found: Array = values.take(places, mode="clip") * (rows.take(places, mode="clip") == wanted)
    return found


def _is_dense(wanted: Array, rows: Array) -> bool:
    return len(wanted) > len(rows) // _STORES + int(rows[-1]) // _CLEARS


def _through_table(wanted: Array, rows: Array, values: Array) -> Array:
    table = np.zeros(max(wanted[-1], rows[-1]) + 1, values.dtype)
    table[rows] = values
    return table.take(wanted)
