"""Postings in memory: for each term, the rows that have it.

A posting is one 32-bit number. In a text index it is just a row. In a search index its lowest bits count how often
the row has the term, and the row is in the bits above them.

Symbols are numbered in NumPy, because making a Python string of each takes three times as long.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from zpage.indexes.segments.arrays import Array, begins_run, bucket_of, starts, unpack_bits

#: A symbol of up to this many bytes is its own key, read as a number.
_KEY_BYTES = 8
_MASKS = np.array([256**size - 1 for size in range(_KEY_BYTES + 1)], np.uint64)
#: The key of the first longer symbol. No UTF-8 has the byte that it ends in.
_FIRST_LONG = 0xFF << 56
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Bitmap(NamedTuple):
    """A common term's rows, from the row ``first`` on. Postings with counts are never kept this way."""

    id: int
    first: int
    bits: Array
    size: int


@dataclass(slots=True)
class Postings:
    """Lists and bitmaps in no order. A term may have several, as long as they share no row. None is empty."""

    #: Each list's term, and its length.
    ids: Array
    sizes: Array
    #: The lists end to end.
    listed: Array
    count_bits: int = 0
    #: The words among the terms. With counts, there is one for each list, or "" for a term that is no word, since
    #: hashing them again would slow each merge. Otherwise they are in no order, and some may have no postings here.
    words: Array = field(default_factory=lambda: np.empty(0, object))
    bitmaps: list[Bitmap] = field(default_factory=list)

    @classmethod
    def join(cls, sources: Sequence["Postings"]) -> "Postings":
        if len(sources) == 1:
            return sources[0]
        return cls(
            np.concatenate([source.ids for source in sources]),
            np.concatenate([source.sizes for source in sources]),
            np.concatenate([source.listed for source in sources]),
            sources[0].count_bits,
            np.concatenate([source.words for source in sources]),
            [bitmap for source in sources for bitmap in source.bitmaps],
        )

    @property
    def bitmap_ids(self) -> Array:
        return np.array([bitmap.id for bitmap in self.bitmaps], np.uint64)

    def pick(self, lists: Array, bitmaps: Array) -> "Postings":
        """Only the lists and the bitmaps whose flags are set."""
        if lists.all() and bitmaps.all():
            return self
        listed = self.listed[np.repeat(lists, self.sizes)]
        return self._with(lists, self.sizes, listed, list(compress(self.bitmaps, bitmaps)))

    def _with(self, is_kept: Array, sizes: Array, listed: Array, bitmaps: list[Bitmap]) -> "Postings":
        words = self.words[is_kept] if self.count_bits else self.words
        return Postings(self.ids[is_kept], sizes[is_kept], listed, self.count_bits, words, bitmaps)

    def of_part(self, number: int, parts: int) -> "Postings":
        """Only the terms that would be in bucket ``number`` if there were ``parts`` buckets."""
        return self.pick(bucket_of(self.ids, parts) == number, bucket_of(self.bitmap_ids, parts) == number)

    def of_rows(self, first: int, live: Array) -> "Postings":
        """Only the rows in the bitmap ``live``. It begins at the row ``first``, as the terms' bitmaps do."""
        is_live = unpack_bits(live)[(self.listed >> self.count_bits) - np.uint32(first)]
        sizes = np.add.reduceat(is_live, starts(self.sizes), dtype=np.int64)
        masked = ((bitmap.id, bitmap.bits & live) for bitmap in self.bitmaps)
        bitmaps = [Bitmap(id, first, bits, int(unpack_bits(bits).sum())) for id, bits in masked if bits.any()]
        return self._with(sizes > 0, sizes, self.listed[is_live], bitmaps)

    def checksums(self, first: int, span: int) -> Array:
        """For each of ``span`` rows, a sum over its terms. It takes so few bits of each id that floats hold it."""
        lists = self.as_lists()
        weights = np.repeat((lists.ids >> np.uint64(36 + self.count_bits)) + 1.0, lists.sizes)
        weights *= (lists.listed & 2**self.count_bits - 1) + 1
        return np.bincount((lists.listed >> self.count_bits) - np.uint32(first), weights, span)

    def as_lists(self) -> "Postings":
        if not self.bitmaps:
            return self
        more = [np.flatnonzero(unpack_bits(it.bits)).astype(np.uint32) + np.uint32(it.first) for it in self.bitmaps]
        sizes = np.append(self.sizes, np.array([len(rows) for rows in more], np.int64))
        return Postings(np.append(self.ids, self.bitmap_ids), sizes, np.concatenate([self.listed, *more]))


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
        self.ids, ranks = np.unique(np.append(postings.ids, postings.bitmap_ids), return_inverse=True)
        #: For each list and then each bitmap of the postings, its term's place in ``ids``.
        self.ranks = ranks
        sizes = np.append(postings.sizes, [bitmap.size for bitmap in postings.bitmaps])
        self.sizes = np.bincount(ranks, sizes, len(self.ids)).astype(np.int64)
        self.is_common = self.sizes > longest_list
        is_common = self.is_common[ranks]
        in_lists, in_bitmaps = np.split(is_common, [len(postings.ids)])
        self.bitmaps = _unite(postings, self.ids[self.is_common], in_lists, first, span)

        rare = postings.pick(~in_lists, ~in_bitmaps).as_lists()
        pairs = np.repeat(ranks[~is_common].astype(np.int64) << 32, rare.sizes)
        pairs |= rare.listed
        pairs.sort()
        #: The lists of the terms that are not common, end to end.
        self.listed = pairs.astype(np.uint32)


def _unite(postings: Postings, ids: Array, is_wanted: Array, first: int, span: int) -> list[bytes]:
    """A bitmap for each of the terms. ``is_wanted`` picks their lists."""
    lists = {id: list[Array]() for id in ids.tolist()}
    columns = (each[is_wanted].tolist() for each in (postings.ids, starts(postings.sizes), postings.sizes))
    for id, start, size in zip(*columns, strict=True):
        lists[id].append(postings.listed[start : start + size])
    bitmaps = {id: _pack_bits(rows, first, span) for id, rows in lists.items()}
    for id, start, bits, _ in postings.bitmaps:
        if id in bitmaps:
            bitmaps[id][(start - first) // 8 :][: len(bits)] |= bits
    return [bits.tobytes() for bits in bitmaps.values()]


def _pack_bits(lists: list[Array], first: int, span: int) -> Array:
    if not lists:
        return np.zeros(span // 8, np.uint8)
    flags = np.zeros(span, bool)
    for rows in lists:
        flags[np.subtract(rows, first, dtype=np.intp)] = True
    return np.packbits(flags)


def number_symbols(data: bytes) -> tuple[list[str], Array, Array]:
    """Of UTF-8 with a space after each symbol: the distinct ones, each one's place among those, and where each ends.

    The empty symbol, if there is one, is number 0.
    """
    [ends] = (np.frombuffer(data, np.uint8) == ord(" ")).nonzero()
    starts = np.append(0, ends[:-1] + 1)
    sizes = ends - starts
    keys: Array = np.ndarray(len(data), "<u8", data + bytes(_KEY_BYTES), strides=(1,))[starts]
    keys &= _MASKS.take(sizes, mode="clip")

    [long] = (sizes > _KEY_BYTES).nonzero()
    long_keys: defaultdict[bytes, int] = defaultdict(count(_FIRST_LONG).__next__)
    spans = zip(starts[long].tolist(), ends[long].tolist(), strict=True)
    keys[long] = np.fromiter((long_keys[data[start:end]] for start, end in spans), np.uint64, len(long))

    ordered = np.sort(keys)
    distinct = ordered[begins_run(ordered)]
    short = distinct[: len(distinct) - len(long_keys)].astype("<u8").view(f"S{_KEY_BYTES}").tolist()
    return b" ".join([*short, *long_keys]).decode().split(" "), _places(distinct, keys), ends


def _places(distinct: Array, keys: Array) -> Array:
    """The same as ``distinct.searchsorted(keys)``, which is left only the keys that collide in a hash table."""
    bits = len(distinct).bit_length() + 3
    table, shift = np.zeros(2**bits, np.uint32), np.uint64(64 - bits)
    table[distinct * _SPREAD >> shift] = np.arange(len(distinct))
    places = table.take((keys * _SPREAD >> shift).view(np.int64))
    [collided] = (distinct.take(places) != keys).nonzero()
    places[collided] = distinct.searchsorted(keys[collided])
    return places
