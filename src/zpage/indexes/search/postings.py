"""A search index's postings in memory, and how analysed texts are inverted into them.

A posting is one 32-bit number: a row, then how often it has the term. A row's length is kept the same way, as the
counts of four special terms that are its digits, so merging and verifying need not know of lengths.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from zpage.indexes.search import terms
from zpage.indexes.search.analysis import PAIRED, WHOLE, Analyser
from zpage.indexes.segments.arrays import Array, begins_run, starts, unpack_bits
from zpage.indexes.segments.numbering import number_symbols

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
    #: Each list's term if it is one symbol, and otherwise "".
    words: Array

    @classmethod
    def join(cls, sources: Sequence[Self]) -> "Postings":
        return cls(
            np.concatenate([source.ids for source in sources]),
            np.concatenate([source.counts for source in sources]),
            np.concatenate([source.entries for source in sources]),
            np.concatenate([source.words for source in sources]),
        )

    def pick(self, is_wanted: Array) -> "Postings":
        entries = self.entries[np.repeat(is_wanted, self.counts)]
        return Postings(self.ids[is_wanted], self.counts[is_wanted], entries, self.words[is_wanted])

    def of_terms(self, is_wanted: Callable[[Array], Array]) -> "Postings":
        return self.pick(is_wanted(self.ids))

    def of_rows(self, first: int, live: Array) -> "Postings":
        """Only the rows in the bitmap ``live``, which begins at the row ``first``."""
        is_live = unpack_bits(live)[(self.entries >> COUNT_BITS) - np.uint32(first)]
        counts = np.add.reduceat(is_live, starts(self.counts), dtype=np.int64)
        is_left = counts > 0
        return Postings(self.ids[is_left], counts[is_left], self.entries[is_live], self.words[is_left])

    def merged(self) -> "Postings":
        """With one list for each term, in order of id."""
        order = np.argsort(self.ids)
        ids, counts = self.ids[order], self.counts[order]
        places = np.repeat(starts(self.counts)[order] - starts(counts), counts)
        places += np.arange(len(places))
        firsts = np.flatnonzero(begins_run(ids))
        return Postings(ids[firsts], np.add.reduceat(counts, firsts), self.entries[places], self.words[order[firsts]])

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
    pieces = list(map(analyser.symbols, texts))
    words, codes, ends = number_symbols(b"".join(pieces))
    firsts = ends.searchsorted(starts(np.fromiter(map(len, pieces), np.intp, len(pieces))))
    owners = np.repeat(np.arange(len(texts), dtype=np.uint32), np.diff(firsts, append=len(codes)))
    ids, base, numbers = ids_of(words), len(words), np.array(rows, np.uint32)

    # Every text begins with a break, so the first list is theirs.
    _, counts, entries = _group(codes, base, owners, numbers)
    singles = Postings(ids[1:], counts[1:], entries[counts[0] :], np.array(words[1:], object))

    # A pair's code has the codes of its two symbols as its digits.
    is_short = np.array([0 < len(word) <= PAIRED for word in words]).take(codes)
    [at] = (is_short[:-1] & is_short[1:]).nonzero()
    keys, counts, entries = _group(codes[at].astype(np.int64) * base + codes[at + 1], base**2, owners[at], numbers)
    pairs = _unspelt(ids[keys // base] * np.uint64(terms.PAIRING) + ids[keys % base], counts, entries)

    is_counted = np.array([word[:1] not in ("", WHOLE) for word in words]).take(codes)
    return Postings.join([singles, pairs, _lengths(np.add.reduceat(is_counted, firsts, dtype=np.uint32), numbers)])


def _group(codes: Array, limit: int, owners: Array, rows: Array) -> tuple[Array, Array, Array]:
    """The distinct codes, how many texts have each, and their postings. A code and its text sort as one number."""
    bits = len(rows).bit_length()
    keys: Array = codes.astype(np.uint32 if limit << bits <= 2**32 else np.int64)
    keys <<= bits
    keys |= owners
    keys.sort()
    [firsts] = begins_run(keys).nonzero()
    keys, times = keys[firsts], np.minimum(np.diff(firsts, append=len(keys)), MOST_COUNT)
    entries = (rows << COUNT_BITS).take(keys & 2**bits - 1) | times.astype(np.uint32)
    keys >>= bits
    [firsts] = begins_run(keys).nonzero()
    return keys[firsts].astype(np.int64), np.diff(firsts, append=len(keys)), entries


def _unspelt(ids: Array, counts: Array, entries: Array) -> Postings:
    return Postings(ids, counts, entries, np.full(len(ids), "", object))


def _lengths(lengths: Array, rows: Array) -> Postings:
    digits = lengths >> COUNT_BITS * np.arange(len(LENGTH_TERMS), dtype=np.uint32)[:, None] & MOST_COUNT
    entries, counts = rows << COUNT_BITS | digits, np.count_nonzero(digits, axis=1)
    return _unspelt(ids_of(LENGTH_TERMS)[counts > 0], counts[counts > 0], entries[digits > 0])
