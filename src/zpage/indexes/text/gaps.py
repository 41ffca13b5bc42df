"""Packs sorted lists of numbers as the gaps between them, so that a posting takes one or two bytes.

The first gap counts from -1. A gap is written in groups of 7 bits, highest first, and each group but the last has
128 added. segment.lua reads the same.
"""

import numpy as np

from zpage.indexes.segments.arrays import Array, starts


def pack(numbers: Array, counts: Array) -> tuple[Array, Array]:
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


def unpack(packed: bytes, sizes: Array) -> tuple[Array, Array]:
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
