"""The two ways in which sorted lists of postings are stored.

A text index has a great many postings, so it saves bytes. It stores the **gaps** between a list's numbers, the first
counting from -1. A gap is written in groups of 7 bits, highest first, and each group but the last has 128 added.
text/segment.lua reads the same.

A search decodes many lists in the client, so it saves time, with numbers of a **fixed** width. A short list is its
postings as they are. A long one has the bytes that each gap takes (2 or 4), its lowest posting, and then the gaps.
"""

import struct
from itertools import pairwise

import numpy as np

from zpage.indexes.segments.arrays import Array, edges_of, starts

POSTING = np.dtype("<u4")
#: A long list of fixed width begins with one of these, and a bucket never does.
WIDTHS = 2, 4
_HEAD = struct.Struct("<II")


def pack_gaps(numbers: Array, counts: Array) -> tuple[Array, Array]:
    """The lists of ``counts`` numbers each, end to end, and how many bytes each takes. None may be empty."""
    firsts = starts(counts)
    gaps = np.diff(numbers, prepend=np.uint32(0))
    gaps[firsts] = numbers[firsts] + 1
    sizes = np.ones(len(gaps), np.uint8)
    extra_groups = range(1, (int(gaps.max(initial=0)).bit_length() + 6) // 7)
    for group in extra_groups:
        sizes += gaps >= 128**group
    lasts = np.cumsum(sizes, dtype=np.int64) - 1
    list_sizes = np.diff(lasts[firsts + counts - 1], prepend=-1)
    packed = np.empty(list_sizes.sum(), np.uint8)
    packed[lasts] = gaps.astype(np.uint8) & 127
    for group in extra_groups:
        wide = np.flatnonzero(sizes > group)
        packed[lasts[wide] - group] = (gaps[wide] >> 7 * group).astype(np.uint8) | 128
    return packed, list_sizes


def unpack_gaps(packed: bytes, sizes: Array) -> tuple[Array, Array]:
    """The numbers of lists that take ``sizes`` bytes each, and how many each has."""
    groups = np.frombuffer(packed, np.uint8)
    is_last = groups < 128
    lasts = np.flatnonzero(is_last)
    gaps = groups[lasts].astype(np.uint32)
    widths = np.diff(lasts, prepend=-1)
    for group in range(1, widths.max(initial=0)):
        wide = np.flatnonzero(widths > group)
        gaps[wide] |= (groups[lasts[wide] - group] & 127).astype(np.uint32) << 7 * group
    counts = np.add.reduceat(is_last, starts(sizes), dtype=np.int64)
    firsts, sums = starts(counts), np.cumsum(gaps, dtype=np.uint32)  # an overflow cancels out below
    return sums - np.repeat(sums[firsts] - gaps[firsts] + 1, counts), counts


def pack_fixed(numbers: Array, counts: Array) -> list[bytes]:
    """Long lists of ``counts`` numbers each."""
    firsts = starts(counts)
    gaps = np.diff(numbers, prepend=np.uint32(0))
    gaps[firsts] = 0
    widths = np.where(np.maximum.reduceat(gaps, firsts) < 2**16, *WIDTHS).tolist()
    packed = {width: gaps.astype(f"<u{width}").tobytes() for width in set(widths)}
    lists = zip(widths, numbers[firsts].tolist(), pairwise(edges_of(counts).tolist()), strict=True)
    return [
        _HEAD.pack(width, lowest) + packed[width][width * start : width * end] for width, lowest, (start, end) in lists
    ]


def unpack_fixed(packed: bytes) -> bytes:
    """A long list's postings, as a short list would hold them."""
    width, lowest = _HEAD.unpack_from(packed)
    numbers = np.frombuffer(packed, f"<u{width}", offset=_HEAD.size).astype(POSTING)
    numbers[0] = lowest
    return numbers.cumsum(out=numbers).tobytes()
