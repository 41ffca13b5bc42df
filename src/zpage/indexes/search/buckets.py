"""A search segment's postings as they are stored, in the fields of its hash NAME:terms. Only clients read them.

N       bucket N, which the first bits of a term's id choose. It is a MessagePack array of three strings: its terms'
        ids, a byte for each with the count of its postings (0 for a long list), and the short lists end to end.
:ID     a long list: the bytes that each gap takes (2 or 4), its lowest posting, and the gaps from one to the next
wN      bucket N's terms in the same order, each before a space. One that is not a single symbol is left empty.
"""

import struct
from collections.abc import Sequence
from io import BytesIO
from itertools import pairwise

import msgpack
import numpy as np

from zpage.indexes.search.postings import Postings
from zpage.indexes.segments.arrays import bucket_of, cut, edges_of, starts
from zpage.indexes.segments.format import Encoded
from zpage.indexes.segments.manifest import Segment

TERMS_PER_BUCKET = 48
#: The most postings that stand in their term's bucket.
SHORT_LIST = 32

POSTING = np.dtype("<u4")
_HEAD = struct.Struct("<II")
#: A long list begins with one of these, and a bucket never does.
_WIDTHS = 2, 4


def bucket_field(id: int, buckets: int) -> bytes:
    return b"%d" % ((id >> 32) * buckets >> 32)


def list_field(id: int) -> bytes:
    return b":" + id.to_bytes(8)


def words_field(number: int) -> bytes:
    return b"w%d" % number


def encode(sources: Sequence[Postings], draft: Segment) -> Encoded:
    """The draft's next part, from the postings of its terms."""
    postings = Postings.join(sources).merged()
    buckets, numbers = draft.next_buckets(len(postings.ids) // TERMS_PER_BUCKET + 1)
    is_short = postings.counts <= SHORT_LIST
    short, long = postings.pick(is_short), postings.pick(~is_short)
    counts = np.where(is_short, postings.counts, 0).astype(np.uint8)
    edges = np.searchsorted(bucket_of(postings.ids, buckets), np.arange(numbers.start, numbers.stop + 1))
    columns = (
        cut(postings.ids.astype(">u8").tobytes(), 8 * edges),
        cut(counts.tobytes(), edges),
        cut(short.entries.astype(POSTING).tobytes(), POSTING.itemsize * edges_of(counts)[edges]),
    )
    fields = [*map(list_field, long.ids.tolist()), *(b"%d" % it for it in numbers), *map(words_field, numbers)]
    values = _pack_long_lists(long)
    values += map(msgpack.Packer().pack, zip(*columns, strict=True))
    words = postings.words.tolist()
    values += (" ".join([*words[start:end], ""]).encode() for start, end in pairwise(edges.tolist()))
    return Encoded(buckets, list(zip(fields, values, strict=True)), [])


def _pack_long_lists(postings: Postings) -> list[bytes]:
    numbered = np.repeat(np.arange(len(postings.ids)) << 32, postings.counts)
    numbered |= postings.entries
    numbered.sort()
    entries, firsts, edges = numbered.astype(POSTING), starts(postings.counts), edges_of(postings.counts)
    gaps = np.diff(entries, prepend=np.uint32(0))
    gaps[firsts] = 0
    widths = np.where(np.maximum.reduceat(gaps, firsts) < 2**16, *_WIDTHS).tolist()
    packed = {width: gaps.astype(f"<u{width}").tobytes() for width in set(widths)}
    lists = zip(widths, entries[firsts].tolist(), pairwise(edges.tolist()), strict=True)
    return [
        _HEAD.pack(width, lowest) + packed[width][width * start : width * end] for width, lowest, (start, end) in lists
    ]


def long_list(packed: bytes) -> bytes:
    width, lowest = _HEAD.unpack_from(packed)
    entries = np.frombuffer(packed, f"<u{width}", offset=_HEAD.size).astype(POSTING)
    entries[0] = lowest
    return entries.cumsum(out=entries).tobytes()


def list_in(stored: bytes, id: int) -> bytes | None:
    """A term's postings, which may be none, from its long list or its bucket. None if the bucket leaves them out."""
    if stored[0] in _WIDTHS:
        return long_list(stored)
    ids, counts, lists = msgpack.unpackb(stored)
    at = ids.find(id.to_bytes(8))
    while at > 0 and at % 8:
        at = ids.find(id.to_bytes(8), at + 1)
    if at < 0:
        return b""
    start = POSTING.itemsize * sum(counts[: at // 8])
    return lists[start : start + POSTING.itemsize * counts[at // 8]] or None


class Buckets:
    """Some buckets that were read, and what else must be read to have their postings."""

    def __init__(self, segment: Segment, numbers: range, stored: Sequence[bytes]) -> None:
        unpacker = msgpack.Unpacker(BytesIO(b"".join(stored)))
        ids, counts, self._short_lists = map(b"".join, zip(*unpacker, strict=True))
        self._ids, self._counts = np.frombuffer(ids, ">u8").astype(np.uint64), np.frombuffer(counts, np.uint8)
        self._long_ids = self._ids[self._counts == 0]
        self.wanted = [*map(list_field, self._long_ids.tolist()), *map(words_field, numbers)]

    def decode(self, fetched: Sequence[bytes]) -> Postings:
        """The postings, given the values of ``wanted``."""
        long_lists, words = list(map(long_list, fetched[: len(self._long_ids)])), fetched[len(self._long_ids) :]
        long_counts = np.array([len(each) // POSTING.itemsize for each in long_lists], np.int64)
        spelt, is_short = np.array(b"".join(words).decode().split(" ")[:-1], object), self._counts > 0
        return Postings(
            np.append(self._ids[is_short], self._long_ids),
            np.append(self._counts[is_short], long_counts),
            np.frombuffer(b"".join([self._short_lists, *long_lists]), POSTING),
            np.append(spelt[is_short], spelt[~is_short]),
        )
