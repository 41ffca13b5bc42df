"""A segment's postings as they are stored: in the fields of its hash NAME:terms, and perhaps in some bitmaps.

A text index has a great many postings, so it saves bytes. It stores the **gaps** between a list's numbers, the first
counting from -1. A gap is written in groups of 7 bits, highest first, and each group but the last has 128 added.
text/find.lua reads the same.

A search decodes many lists in the client, so it saves time, with numbers of a **fixed** width. A short list is its
postings as they are. A long one has the bytes that each gap takes (2 or 4), its lowest posting, and then the gaps.

A term has a 64-bit id, whose first bits choose one of the segment's buckets. The fields are:

N       bucket N, a MessagePack array of strings: its terms' ids, a byte for each with the size of its short list (or 0
        if it has none), and the short lists end to end.
:ID     a long list

Scripts read a text index, whose postings have no counts. Its sizes are in bytes, and its rows count from the
segment's first. Its buckets have two more strings, so that a script finds all about a term in one field:

stubs   for each term with no short list, 4 bytes with its number of rows and 4 with the number of its bitmap. That is
        the key NAME:NUMBER, and 0 stands for a long list.
words   the words among the terms, each after a space. Two words that share an id each end in "?".

Only clients read a search index, whose postings have counts. Its sizes are in postings, and it has no bitmaps. A client
reads the whole vocabulary at once, so the words of bucket N are apart from the lists, in the field wN. It has each
term in turn with a space after it, and leaves empty those that are no words.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import msgpack
import numpy as np

from zpage.indexes.segments.arrays import Array, begins_run, cut, edges_of, starts
from zpage.indexes.segments.postings import MergedPostings, Postings

POSTING = np.dtype("<u4")
#: A long list of fixed width begins with one of these, and a bucket never does.
WIDTHS = 2, 4
_HEAD = struct.Struct("<II")

#: The longest list that stands in its bucket: in bytes if it has no counts, and else in postings. One byte holds it.
SHORT_LIST_BYTES, SHORT_LIST = 160, 32
#: A term with no counts gets a bitmap when it has more rows than this, and more than one in so many of the segment's.
LONG_LIST, BITMAP_SHARE = 128, 192

STUB = np.dtype([("size", "<u4"), ("bitmap", "<u4")])


def pack_gaps(numbers: Array, counts: Array) -> tuple[Array, Array]:
    """Packs lists of ``counts`` numbers each, end to end, and returns their sizes too. No list may be empty."""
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
    """Packs long lists of ``counts`` numbers each, with gaps of a fixed width."""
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


@dataclass(slots=True)
class Segment:
    """A segment or a draft, as the manifest describes it (see manifest.lua)."""

    name: str
    initial: int = 0
    live: int = 0
    first: int = 0
    span: int = 0
    buckets: int = 0
    bitmaps: int = 0
    size: int = 0
    is_sparse: bool = False
    rewrite_ms: int = 0
    made_by: str = ""
    #: Only format 2 stored it, and nothing reads it.
    live_stamp: int = 0
    sources: list[str] = field(default_factory=list)
    parts: int = 1
    done: int = 0

    @property
    def identity(self) -> str:
        """Identifies its postings. The name alone does not, since a merge may be finished again after a restore."""
        return self.name + self.made_by

    @property
    def live_size(self) -> float:
        return self.size * self.live / self.initial

    def next_buckets(self, wanted: int) -> tuple[int, range]:
        """How many buckets a draft has, and those of its next part.

        Ids are spread evenly, so every part gets as many buckets as the first one ``wanted``.
        """
        each = self.buckets // self.parts or wanted
        return each * self.parts, range(each * self.done, each * (self.done + 1))


@dataclass(frozen=True)
class SegmentFormat:
    """What a kind of index provides so that its segments can be flushed, merged and verified."""

    #: The postings of some texts, given their rows in order.
    invert: Callable[[Sequence[str], Sequence[int]], Postings]
    terms_per_bucket: int
    count_bits: int = 0
    #: Gives the ids of words. Only postings with no counts need it, because their words are in no order.
    word_ids: Callable[[Sequence[str]], Array] | None = None


class Encoded(NamedTuple):
    #: How many buckets the whole segment has.
    buckets: int
    fields: list[tuple[bytes, bytes]]
    #: They are numbered on from the segment's last.
    bitmaps: list[bytes]


def bucket_of(ids: Array, buckets: int) -> Array:
    return ((ids >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).astype(np.int64)


def bucket_field(id: int, buckets: int) -> bytes:
    return b"%d" % ((id >> 32) * buckets >> 32)


def list_field(id: int) -> bytes:
    return b":" + id.to_bytes(8)


def words_field(number: int) -> bytes:
    return b"w%d" % number


def encode(format: SegmentFormat, sources: Sequence[Postings], draft: Segment) -> Encoded:
    """Encodes the draft's next part, from the postings of that part's terms."""
    postings = Postings.join(sources)
    longest_list = draft.span if format.count_bits else max(LONG_LIST, draft.span // BITMAP_SHARE)
    merged = MergedPostings(postings, draft.first, draft.span, longest_list)
    buckets, numbers = draft.next_buckets(len(merged.ids) // format.terms_per_bucket + 1)

    def edges_in(ids: Array) -> Array:
        return np.searchsorted(bucket_of(ids, buckets), np.arange(numbers.start, numbers.stop + 1))

    edges = edges_in(merged.ids)
    sizes, short_lists, long_lists = _counted_lists(merged) if format.count_bits else _plain_lists(merged, draft.first)
    columns = [
        cut(merged.ids.astype(">u8").tobytes(), 8 * edges),
        cut(sizes.astype(np.uint8).tobytes(), edges),
        cut(short_lists.tobytes(), short_lists.itemsize * edges_of(sizes)[edges]),
    ]
    fields = list(zip(map(list_field, merged.ids[(sizes == 0) & ~merged.is_common].tolist()), long_lists, strict=True))
    if format.word_ids is None:
        aligned = np.empty(len(merged.ids), object)
        aligned[merged.ranks] = postings.words
        fields += zip(map(words_field, numbers), _joined(aligned.tolist(), edges), strict=True)
    else:
        word_ids, words = _spellings(format.word_ids, postings.words, merged.ids)
        stubs = np.zeros(len(merged.ids), STUB)
        stubs["size"] = merged.sizes
        stubs["bitmap"][merged.is_common] = np.arange(len(merged.bitmaps)) + draft.bitmaps + 1
        columns.append(cut(stubs[sizes == 0].tobytes(), STUB.itemsize * edges_of(sizes == 0)[edges]))
        columns.append([b" " + each[:-1] for each in _joined(words, edges_in(word_ids))])
    packed = map(msgpack.Packer(use_bin_type=False).pack, zip(*columns, strict=True))
    fields += zip((b"%d" % number for number in numbers), packed, strict=True)
    return Encoded(buckets, fields, merged.bitmaps)


def _plain_lists(merged: MergedPostings, first: int) -> tuple[Array, Array, list[bytes]]:
    """The size of each term's short list or else 0, the short lists end to end, and the long lists."""
    sizes = np.zeros(len(merged.ids), np.int64)
    packed, sizes[~merged.is_common] = pack_gaps(merged.listed - first, merged.sizes[~merged.is_common])
    is_long = sizes > SHORT_LIST_BYTES
    in_long_list = np.repeat(is_long, sizes)
    return sizes * ~is_long, packed[~in_long_list], cut(packed[in_long_list].tobytes(), edges_of(sizes[is_long]))


def _counted_lists(merged: MergedPostings) -> tuple[Array, Array, list[bytes]]:
    """Returns the same as ``_plain_lists``, for postings with counts."""
    is_long = merged.sizes > SHORT_LIST
    in_long_list = np.repeat(is_long, merged.sizes)
    long_lists = pack_fixed(merged.listed[in_long_list], merged.sizes[is_long])
    return merged.sizes * ~is_long, merged.listed[~in_long_list].astype(POSTING), long_lists


def _joined(words: list[str], edges: Array) -> list[bytes]:
    """Each bucket's words, with a space after each."""
    return [" ".join([*words[start:end], ""]).encode() for start, end in pairwise(edges.tolist())]


def _spellings(word_ids: Callable[[Sequence[str]], Array], found: Array, present: Array) -> tuple[Array, list[str]]:
    """The distinct words and their ids, in order of id. A word whose id is not ``present`` has no rows left."""
    words = list(set(found.tolist()))
    ids = word_ids(words)
    order = np.argsort(ids)
    order = order[np.searchsorted(present, ids[order], "right") > np.searchsorted(present, ids[order])]
    ids, words = ids[order], [words[at] for at in order.tolist()]
    for at in np.flatnonzero(~begins_run(ids)).tolist():
        words[at - 1 : at + 1] = (word.rstrip("?") + "?" for word in words[at - 1 : at + 1])
    return ids, words


def list_in(stored: bytes, id: int) -> bytes | None:
    """A term's postings with counts, from its long list or its bucket. None if they are in a long list."""
    if stored[0] in WIDTHS:
        return unpack_fixed(stored)
    ids, sizes, short_lists = msgpack.unpackb(stored, raw=True)
    at = ids.find(id.to_bytes(8))
    while at > 0 and at % 8:
        at = ids.find(id.to_bytes(8), at + 1)
    if at < 0:
        return b""
    start = POSTING.itemsize * sum(sizes[: at // 8])
    return short_lists[start : start + POSTING.itemsize * sizes[at // 8]] or None
