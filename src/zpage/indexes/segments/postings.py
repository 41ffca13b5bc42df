"""Postings in memory: for each term, the rows that have it.

A posting is one 32-bit number. In a text index it is just a row. In a search index its lowest bits count how often
the row has the term, and the row is in the bits above them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from zpage.indexes.segments.arrays import Array, begins_run, starts, unpack_bits


@dataclass(slots=True)
class Postings:
    """Lists in no order. A term may have several, as long as they share no row. No list is empty."""

    #: Each list's term, and its length.
    ids: Array
    sizes: Array
    #: The lists end to end.
    listed: Array
    count_bits: int = 0
    #: The words among the terms. With counts, there is one for each list, or "" for a term that is no word, since
    #: hashing them again would slow each merge. Otherwise they are in no order, and some may have no postings here.
    words: Array = field(default_factory=lambda: np.empty(0, object))

    @classmethod
    def join(cls, sources: Sequence["Postings"]) -> "Postings":
        if len(sources) == 1:
            return sources[0]
        columns = zip(*((it.ids, it.sizes, it.listed, it.words) for it in sources), strict=True)
        ids, sizes, listed, words = map(np.concatenate, columns)
        return cls(ids, sizes, listed, sources[0].count_bits, words)

    def pick(self, is_kept: Array) -> "Postings":
        """Keeps only the lists whose flags are set."""
        return self if is_kept.all() else self._with(is_kept, self.sizes, self.listed[np.repeat(is_kept, self.sizes)])

    def of_rows(self, first: int, live: Array) -> "Postings":
        """Keeps only the rows in the bitmap ``live``, which begins at the row ``first``."""
        is_live = unpack_bits(live).take((self.listed >> self.count_bits) - np.uint32(first))
        sizes = np.add.reduceat(is_live, starts(self.sizes), dtype=np.int64)
        return self._with(sizes > 0, sizes, self.listed[is_live])

    def _with(self, is_kept: Array, sizes: Array, listed: Array) -> "Postings":
        words = self.words[is_kept] if self.count_bits else self.words
        return Postings(self.ids[is_kept], sizes[is_kept], listed, self.count_bits, words)

    def checksums(self, first: int, span: int) -> Array:
        """Sums a hash of each row's terms, for ``span`` rows. The hashes are short, so that the floats stay exact."""
        weights = np.repeat((self.ids >> np.uint64(36 + self.count_bits)) + 1.0, self.sizes)
        weights *= (self.listed & 2**self.count_bits - 1) + 1
        return np.bincount((self.listed >> self.count_bits) - np.uint32(first), weights, span)


def group(codes: Array, limit: int, texts: Array, rows: Array, count_bits: int = 0) -> tuple[Array, Array, Array]:
    """Inverts a batch, given a code below ``limit`` for each occurrence of a term, and the number of its text.

    Returns the distinct codes, how many texts have each, and their postings. It may overwrite ``codes``.
    """
    # A code and its text make one number, since NumPy sorts numbers far quicker than it sorts by a key.
    text_bits = (len(rows) - 1).bit_length()
    keys: Array = codes.astype(narrowest(limit << text_bits), copy=False)
    keys <<= keys.dtype.type(text_bits)
    keys |= texts
    keys.sort()
    is_first = begins_run(keys)
    keys = keys[is_first]
    listed = (rows << count_bits).take(keys.astype(np.uint32, copy=False) & np.uint32(2**text_bits - 1))
    if count_bits:
        counts = np.diff(np.flatnonzero(is_first), append=len(is_first))
        listed |= np.minimum(counts, 2**count_bits - 1).astype(np.uint32)
    keys >>= keys.dtype.type(text_bits)
    firsts = np.flatnonzero(begins_run(keys))
    return keys[firsts], np.diff(firsts, append=len(keys)), listed


def narrowest(limit: int) -> type[np.uint32 | np.uint64]:
    """The type for numbers below ``limit``. The narrower they are, the quicker they sort."""
    return np.uint32 if limit < 2**32 else np.uint64


class MergedPostings:
    """Postings with one sorted list or one bitmap for each term, in order of id. Bitmaps begin at the row ``first``."""

    def __init__(self, postings: Postings, first: int, span: int, longest_list: int) -> None:
        #: The terms, and for each list of the postings, its term's place among them.
        self.ids, self.ranks = np.unique(postings.ids, return_inverse=True)
        self.sizes = np.bincount(self.ranks, postings.sizes, len(self.ids)).astype(np.int64)
        self.is_common = self.sizes > longest_list
        is_common = self.is_common[self.ranks]

        common: dict[int, list[Array]] = {}
        columns = (each[is_common].tolist() for each in (self.ranks, starts(postings.sizes), postings.sizes))
        for rank, start, size in sorted(zip(*columns, strict=True)):
            common.setdefault(rank, []).append(postings.listed[start : start + size])
        self.bitmaps = [_pack_bits(lists, first, span) for lists in common.values()]

        rare = postings.pick(~is_common)
        pairs = np.repeat(self.ranks[~is_common].astype(np.int64) << 32, rare.sizes)
        pairs |= rare.listed
        pairs.sort()
        #: The lists of the terms that are not common, end to end.
        self.listed = pairs.astype(np.uint32)


def _pack_bits(lists: list[Array], first: int, span: int) -> bytes:
    flags = np.zeros(span, bool)
    for rows in lists:
        flags[np.subtract(rows, first, dtype=np.intp)] = True
    return np.packbits(flags).tobytes()
