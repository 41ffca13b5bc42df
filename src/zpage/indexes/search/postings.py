"""A search index's postings in memory, and how analysed texts are inverted into them.

A posting is one 32-bit number: a row, then how often it has the term. A row's length is kept the same way, as the
counts of four special terms that are its digits, so merging and verifying need not know of lengths.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from zpage.indexes.search import terms
from zpage.indexes.search.analysis import BREAK, PAIRED, WHOLE, Analyser
from zpage.indexes.segments.arrays import Array, begins_run, starts, unpack_bits

COUNT_BITS = 5
MOST_COUNT = 2**COUNT_BITS - 1
#: From the lowest digit up.
LENGTH_TERMS = [f"#{digit}" for digit in range(4)]


@dataclass(slots=True)
class Postings:
    """Lists in no order. A term may have several, as long as they share no row. None is empty."""

    #: Each list's term, and its length.
    ids: Array
    counts: Array
    #: The lists end to end.
    entries: Array
    #: The symbols among the terms. It may have repeats, and others too.
    words: list[str]

    @classmethod
    def join(cls, sources: Sequence[Self]) -> "Postings":
        return cls(
            np.concatenate([source.ids for source in sources]),
            np.concatenate([source.counts for source in sources]),
            np.concatenate([source.entries for source in sources]),
            [word for source in sources for word in source.words],
        )

    def pick(self, is_wanted: Array) -> "Postings":
        entries = self.entries[np.repeat(is_wanted, self.counts)]
        return Postings(self.ids[is_wanted], self.counts[is_wanted], entries, self.words)

    def of_terms(self, is_wanted: Callable[[Array], Array]) -> "Postings":
        return self.pick(is_wanted(self.ids))

    def of_rows(self, first: int, live: Array) -> "Postings":
        """Only the rows in the bitmap ``live``, which begins at the row ``first``."""
        is_live = unpack_bits(live)[(self.entries >> COUNT_BITS) - np.uint32(first)]
        counts = np.add.reduceat(is_live, starts(self.counts), dtype=np.int64)
        return Postings(self.ids[counts > 0], counts[counts > 0], self.entries[is_live], self.words)

    def merged(self) -> "Postings":
        """With one list for each term, in order of id."""
        order = np.argsort(self.ids)
        ids, counts = self.ids[order], self.counts[order]
        places = np.repeat(starts(self.counts)[order] - starts(counts), counts)
        places += np.arange(len(places))
        firsts = np.flatnonzero(begins_run(ids))
        return Postings(ids[firsts], np.add.reduceat(counts, firsts), self.entries[places], self.words)

    def checksums(self, first: int, span: int) -> Array:
        """For each row, a sum over its terms. It takes 24 bits of each id, so that floats hold it exactly."""
        weights = np.repeat((self.ids >> np.uint64(40)) + 1.0, self.counts) * (self.entries & MOST_COUNT)
        return np.bincount((self.entries >> COUNT_BITS) - np.uint32(first), weights, span)


def ids_of(symbols: Sequence[str]) -> Array:
    return np.frombuffer(b"".join(map(terms.digest, symbols)), ">u8").astype(np.uint64)


def invert(analyser: Analyser, texts: Sequence[str], rows: Sequence[int]) -> Postings:
    """The postings of these rows' analysed texts. The rows are in order."""
    if rows[-1] >= 2 ** (32 - COUNT_BITS):
        raise OverflowError(f"A partition with a Search field holds at most {2 ** (32 - COUNT_BITS):,} records.")
    numbers: defaultdict[str, int] = defaultdict(count(2).__next__, {"": 0, BREAK: 1})
    found: list[int] = []
    sizes = np.empty(len(texts), np.intp)
    for place, symbols in enumerate(map(analyser.symbols, texts)):
        found += map(numbers.__getitem__, symbols)
        found.append(0)
        sizes[place] = len(symbols) + 1
    spellings, codes = list(numbers), np.fromiter(found, np.int64, len(found))
    owners, base = np.repeat(np.arange(len(texts)), sizes), len(spellings)

    # A symbol's code is its number, and a pair's has the two numbers as its digits.
    is_symbol = codes > 1
    is_short = (np.fromiter(map(len, spellings), np.intp, base) <= PAIRED)[codes] & is_symbol
    pairs = np.flatnonzero(is_short[:-1] & is_short[1:])
    keys = np.append(codes[is_symbol], codes[pairs] * base + codes[pairs + 1])
    keys, counts, entries = _group(keys, np.append(owners[is_symbol], owners[pairs]), np.array(rows, np.uint32))
    ids = ids_of(spellings)
    ids[0] = 0
    postings = Postings(ids[keys // base] * np.uint64(terms.PAIRING) + ids[keys % base], counts, entries, spellings[2:])

    is_counted = np.array([False, False, *(word[0] != WHOLE for word in postings.words)])[codes]
    return Postings.join([postings, _lengths(np.add.reduceat(is_counted, starts(sizes), dtype=np.uint32), rows)])


def _group(keys: Array, owners: Array, rows: Array) -> tuple[Array, Array, Array]:
    """The distinct keys, how many texts have each, and their postings. A key and its text sort as one number."""
    bits = len(rows).bit_length()
    keys = keys << bits | owners
    keys.sort()
    firsts = np.flatnonzero(begins_run(keys))
    keys, times = keys[firsts], np.minimum(np.diff(firsts, append=len(keys)), MOST_COUNT)
    entries = rows[keys & 2**bits - 1] << COUNT_BITS | times.astype(np.uint32)
    firsts = np.flatnonzero(begins_run(keys >> bits))
    return keys[firsts] >> bits, np.diff(firsts, append=len(keys)), entries


def _lengths(lengths: Array, rows: Sequence[int]) -> Postings:
    digits = lengths >> COUNT_BITS * np.arange(len(LENGTH_TERMS), dtype=np.uint32)[:, None] & MOST_COUNT
    entries, counts = np.array(rows, np.uint32) << COUNT_BITS | digits, np.count_nonzero(digits, axis=1)
    return Postings(ids_of(LENGTH_TERMS)[counts > 0], counts[counts > 0], entries[digits > 0], [])
