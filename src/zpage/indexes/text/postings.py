"""Postings in memory: for each term, the rows that have it."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from zpage.indexes.segments.arrays import Array, starts, unpack_bits
from zpage.indexes.text.terms import IS_WORD, SPREAD


class Bitmap(NamedTuple):
    """A common term's rows, from the row ``first`` on."""

    id: int
    first: int
    bits: Array
    rows: int


@dataclass(slots=True)
class Postings:
    """Lists and bitmaps in no order. A term may have several, as long as they share no row. None is empty."""

    #: Each list's term, and its length.
    ids: Array
    counts: Array
    #: The lists end to end, each in order.
    rows: Array
    bitmaps: list[Bitmap] = field(default_factory=list)
    #: The words among the terms. It may have repeats, and others too.
    words: list[bytes] = field(default_factory=list)

    @classmethod
    def join(cls, sources: Sequence["Postings"]) -> "Postings":
        return cls(
            np.concatenate([source.ids for source in sources]),
            np.concatenate([source.counts for source in sources]),
            np.concatenate([source.rows for source in sources]),
            [bitmap for source in sources for bitmap in source.bitmaps],
            [word for source in sources for word in source.words],
        )

    @property
    def bitmap_ids(self) -> Array:
        return np.array([bitmap.id for bitmap in self.bitmaps], np.uint64)

    def pick(self, lists: Array, bitmaps: Array) -> "Postings":
        """Only the lists and the bitmaps whose flags are set."""
        rows, kept = self.rows[np.repeat(lists, self.counts)], list(compress(self.bitmaps, bitmaps))
        return Postings(self.ids[lists], self.counts[lists], rows, kept, self.words)

    def of_rows(self, first: int, live: Array) -> "Postings":
        """Only the rows in the bitmap ``live``, which covers the same rows as the terms' bitmaps."""
        is_live = unpack_bits(live)[self.rows - np.uint32(first)]
        counts = np.add.reduceat(is_live, starts(self.counts), dtype=np.int64)
        masked = ((bitmap.id, bitmap.bits & live) for bitmap in self.bitmaps)
        bitmaps = [Bitmap(id, first, bits, int(unpack_bits(bits).sum())) for id, bits in masked if bits.any()]
        return Postings(self.ids[counts > 0], counts[counts > 0], self.rows[is_live], bitmaps, self.words)

    def of_terms(self, is_wanted: Callable[[Array], Array]) -> "Postings":
        return self.pick(is_wanted(self.ids), is_wanted(self.bitmap_ids))

    def checksums(self, first: int, span: int) -> Array:
        """It takes 28 bits of each id, so that floats hold the sums exactly."""
        lists = self.as_lists()
        weights = np.repeat((lists.ids >> np.uint64(36)) + 1.0, lists.counts)
        return np.bincount(lists.rows - np.uint32(first), weights, span)

    def as_lists(self) -> "Postings":
        more = [
            np.flatnonzero(unpack_bits(each.bits)).astype(np.uint32) + np.uint32(each.first) for each in self.bitmaps
        ]
        counts = np.append(self.counts, np.array([len(rows) for rows in more], np.int64))
        return Postings(np.append(self.ids, self.bitmap_ids), counts, np.concatenate([self.rows, *more]))


class Merged:
    """Postings with one list or one bitmap for each term, in order of id. They count rows from ``first``."""

    def __init__(self, postings: Postings, first: int, span: int, longest_list: int) -> None:
        self.ids, ranks = np.unique(np.append(postings.ids, postings.bitmap_ids), return_inverse=True)
        counts = np.append(postings.counts, [bitmap.rows for bitmap in postings.bitmaps])
        self.counts = np.bincount(ranks, counts, len(self.ids)).astype(np.int64)
        self.is_common = self.counts > longest_list
        is_common = self.is_common[ranks]
        in_lists, in_bitmaps = np.split(is_common, [len(postings.ids)])
        self.bitmaps = _unite(postings, self.ids[self.is_common], in_lists, first, span)

        # A term's rank and a row make one number, since NumPy sorts numbers far quicker than it sorts by a key.
        rare = postings.pick(~in_lists, ~in_bitmaps).as_lists()
        pairs = np.repeat(ranks[~is_common].astype(np.int64) << 32, rare.counts)
        pairs |= rare.rows
        pairs.sort()
        #: The lists of the terms that are not common, end to end.
        self.listed = pairs.astype(np.uint32) - np.uint32(first)


def _unite(postings: Postings, ids: Array, is_wanted: Array, first: int, span: int) -> list[bytes]:
    """A bitmap for each of the terms. ``is_wanted`` picks their lists."""
    lists = {id: list[Array]() for id in ids.tolist()}
    columns = (each[is_wanted].tolist() for each in (postings.ids, starts(postings.counts), postings.counts))
    for id, start, count in zip(*columns, strict=True):
        lists[id].append(postings.rows[start : start + count])
    bitmaps = {id: _pack_bits(rows, first, span) for id, rows in lists.items()}
    for id, start, bits, _ in postings.bitmaps:
        if id in bitmaps:
            bitmaps[id][(start - first) // 8 :][: len(bits)] |= bits
    return [bits.tobytes() for bits in bitmaps.values()]


def word_ids(words: Sequence[bytes]) -> Array:
    """``terms.word_id`` of each."""
    return (np.fromiter(map(zlib.crc32, words), np.uint64, len(words)) | np.uint64(IS_WORD)) * np.uint64(SPREAD)


def _pack_bits(lists: list[Array], first: int, span: int) -> Array:
    if not lists:
        return np.zeros(span // 8, np.uint8)
    flags = np.zeros(span, bool)
    for rows in lists:
        flags[np.subtract(rows, first, dtype=np.intp)] = True
    return np.packbits(flags)
