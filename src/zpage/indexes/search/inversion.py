"""Turns analysed texts into postings with counts.

A term's 64-bit id is a cryptographic hash, so no text can be made to pass for another.

A row's length is kept as postings too, as the counts of four special terms that are its digits. So merging and
verifying need not know of lengths.
"""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import count

import numpy as np

from zpage.indexes.search.analysis import PAIRED, WHOLE, Analyser, is_run
from zpage.indexes.segments.arrays import Array, begins_run, starts
from zpage.indexes.segments.postings import Postings, group

COUNT_BITS = 5
MOST_COUNT = 2**COUNT_BITS - 1
#: From the lowest digit up.
LENGTH_TERMS = [f"#{digit}" for digit in range(4)]
#: A pair's id is that of its first symbol times this odd number, plus that of its second.
_PAIRING = 0x9E3779B97F4A7C15

#: A symbol of up to this many bytes is its own key, read as a number.
_KEY_BYTES = 8
_MASKS = np.array([256**size - 1 for size in range(_KEY_BYTES + 1)], np.uint64)
#: The key of the first longer symbol. No UTF-8 has the byte that it ends in.
_FIRST_LONG = 0xFF << 56
_SPREAD = np.uint64(_PAIRING)


def _digest(symbol: str) -> bytes:
    return blake2b(symbol.encode(), digest_size=8).digest()


def term_id(term: str) -> int:
    id = 0
    for symbol in term if is_run(term) else term.split(" "):
        id = (id * _PAIRING + int.from_bytes(_digest(symbol))) % 2**64
    return id


def _ids_of(symbols: Sequence[str]) -> Array:
    return np.frombuffer(b"".join(map(_digest, symbols)), ">u8").astype(np.uint64)


def invert(analyser: Analyser, texts: Sequence[str], rows: Sequence[int]) -> Postings:
    """The postings of these rows' analysed texts. The rows are in order."""
    if rows[-1] >= 2 ** (32 - COUNT_BITS):
        raise OverflowError(f"A partition with a Search field holds at most {2 ** (32 - COUNT_BITS):,} records.")
    pieces = list(map(analyser.symbols, texts))
    words, codes, ends = number_symbols(b"".join(pieces))
    firsts = ends.searchsorted(starts(np.fromiter(map(len, pieces), np.intp, len(pieces))))
    owners = np.repeat(np.arange(len(texts), dtype=np.uint32), np.diff(firsts, append=len(codes)))
    ids, base, numbers = _ids_of(words), len(words), np.array(rows, np.uint32)

    # Every text begins with a break, so the first list is theirs.
    _, sizes, listed = group(codes.copy(), base, owners, numbers, COUNT_BITS)
    singles = Postings(ids[1:], sizes[1:], listed[sizes[0] :], COUNT_BITS, np.array(words[1:], object))

    # A pair's code has the codes of its two symbols as its digits.
    is_short = np.array([0 < len(word) <= PAIRED for word in words]).take(codes)
    [at] = (is_short[:-1] & is_short[1:]).nonzero()
    paired = codes[at].astype(np.int64) * base + codes[at + 1]
    paired, sizes, listed = group(paired, base**2, owners[at], numbers, COUNT_BITS)
    pairs = _unspelt(ids[paired // base] * np.uint64(_PAIRING) + ids[paired % base], sizes, listed)

    is_counted = np.array([word[:1] not in ("", WHOLE) for word in words]).take(codes)
    return Postings.join([singles, pairs, _lengths(np.add.reduceat(is_counted, firsts, dtype=np.uint32), numbers)])


def _unspelt(ids: Array, sizes: Array, listed: Array) -> Postings:
    return Postings(ids, sizes, listed, COUNT_BITS, np.full(len(ids), "", object))


def _lengths(lengths: Array, rows: Array) -> Postings:
    digits = lengths >> COUNT_BITS * np.arange(len(LENGTH_TERMS), dtype=np.uint32)[:, None] & MOST_COUNT
    listed, sizes = rows << COUNT_BITS | digits, np.count_nonzero(digits, axis=1)
    return _unspelt(_ids_of(LENGTH_TERMS)[sizes > 0], sizes[sizes > 0], listed[digits > 0])


def number_symbols(data: bytes) -> tuple[list[str], Array, Array]:
    """Numbers the symbols in UTF-8 that has a space after each. The empty symbol, if there is one, is number 0.

    Returns the distinct symbols, the number of each occurrence, and where each ends. It works in NumPy, because making
    a Python string of each takes twice as long.
    """
    [ends] = (np.frombuffer(data, np.uint8) == ord(" ")).nonzero()
    begins = np.append(0, ends[:-1] + 1)
    sizes = ends - begins
    keys: Array = np.ndarray(len(data), "<u8", data + bytes(_KEY_BYTES), strides=(1,))[begins]
    keys &= _MASKS.take(sizes, mode="clip")

    [long] = (sizes > _KEY_BYTES).nonzero()
    long_keys: defaultdict[bytes, int] = defaultdict(count(_FIRST_LONG).__next__)
    spans = zip(begins[long].tolist(), ends[long].tolist(), strict=True)
    keys[long] = np.fromiter((long_keys[data[start:end]] for start, end in spans), np.uint64, len(long))

    ordered = np.sort(keys)
    distinct = ordered[begins_run(ordered)]
    short = distinct[: len(distinct) - len(long_keys)].astype("<u8").view(f"S{_KEY_BYTES}").tolist()
    return b" ".join([*short, *long_keys]).decode().split(" "), _places(distinct, keys), ends


def _places(distinct: Array, keys: Array) -> Array:
    """A quicker ``distinct.searchsorted(keys)``, which tries a hash table first and bisects only on a collision."""
    bits = len(distinct).bit_length() + 3
    table, shift = np.zeros(2**bits, np.uint32), np.uint64(64 - bits)
    table[distinct * _SPREAD >> shift] = np.arange(len(distinct))
    places = table.take((keys * _SPREAD >> shift).view(np.int64))
    [collided] = (distinct.take(places) != keys).nonzero()
    places[collided] = distinct.searchsorted(keys[collided])
    return places
