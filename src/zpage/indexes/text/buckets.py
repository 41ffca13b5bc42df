"""A segment's postings as they are stored. segment.lua has the format, and reads it for queries."""

from collections.abc import Sequence
from io import BytesIO

import msgpack
import numpy as np

from zpage.indexes.segments.arrays import Array, begins_run, bucket_of, cut, edges_of
from zpage.indexes.segments.format import Encoded
from zpage.indexes.segments.manifest import Segment
from zpage.indexes.text import gaps
from zpage.indexes.text.postings import Bitmap, Merged, Postings, word_ids

TERMS_PER_BUCKET = 32
#: The longest list that stands in its bucket. Its size has to fit in one byte.
SHORT_LIST_BYTES = 160
#: A term gets a bitmap when it has more rows than this, and more than one in so many of the segment's rows.
LONG_LIST, BITMAP_SHARE = 128, 192

_STUB = np.dtype([("count", "<u4"), ("bitmap", "<u4")])


def encode(sources: Sequence[Postings], draft: Segment) -> Encoded:
    """The draft's next part, from the postings of its terms."""
    postings = Postings.join(sources)
    merged = Merged(postings, draft.first, draft.span, max(LONG_LIST, draft.span // BITMAP_SHARE))
    ids, counts, is_common, bitmaps = merged.ids, merged.counts, merged.is_common, merged.bitmaps
    buckets, own = draft.next_buckets(len(ids) // TERMS_PER_BUCKET + 1)
    numbers = np.arange(own.start, own.stop + 1)

    lists, list_sizes = gaps.pack(merged.listed, counts[~is_common])
    sizes = np.zeros(len(ids), np.int64)
    sizes[~is_common] = list_sizes
    is_long = sizes > SHORT_LIST_BYTES
    in_long_list = np.repeat(is_long, sizes)
    long_lists = cut(lists[in_long_list].tobytes(), edges_of(sizes[is_long]))
    sizes[is_long] = 0

    stubs = np.zeros(len(ids), _STUB)
    stubs["count"] = counts
    stubs["bitmap"][is_common] = np.arange(len(bitmaps)) + draft.bitmaps + 1
    edges = np.searchsorted(bucket_of(ids, buckets), numbers)
    columns = (
        cut(ids.astype(">u8").tobytes(), 8 * edges),
        cut(sizes.astype(np.uint8).tobytes(), edges),
        cut(lists[~in_long_list].tobytes(), edges_of(sizes)[edges]),
        cut(stubs[sizes == 0].tobytes(), _STUB.itemsize * edges_of(sizes == 0)[edges]),
        _spellings(postings.words, ids, buckets, numbers),
    )
    packed = map(msgpack.Packer(use_bin_type=False).pack, zip(*columns, strict=True))
    fields = [*_list_fields(ids[is_long]), *(b"%d" % number for number in own)]
    return Encoded(buckets, list(zip(fields, [*long_lists, *packed], strict=True)), bitmaps)


class Buckets:
    """Some buckets that were read, and what else must be read to have their postings."""

    def __init__(self, segment: Segment, numbers: range, stored: Sequence[bytes]) -> None:
        unpacker = msgpack.Unpacker(BytesIO(b"".join(stored)), raw=True)
        ids, sizes, self._short_lists, stubs, self._words = map(b"".join, zip(*unpacker, strict=True))
        self._first, self._sizes = segment.first, np.frombuffer(sizes, np.uint8)
        self._ids, all_stubs = np.frombuffer(ids, ">u8").astype(np.uint64), np.frombuffer(stubs, _STUB)
        has_bitmap, apart = all_stubs["bitmap"] > 0, self._ids[self._sizes == 0]
        self._long_ids, self._common_ids, self._common = apart[~has_bitmap], apart[has_bitmap], all_stubs[has_bitmap]
        #: The fields of the long lists, then the numbers of the bitmaps.
        self.wanted: list[bytes | int] = [*_list_fields(self._long_ids), *self._common["bitmap"].tolist()]

    def decode(self, fetched: Sequence[bytes]) -> Postings:
        """The postings, given the values of ``wanted``."""
        long_lists, bitmaps = fetched[: len(self._long_ids)], fetched[len(self._long_ids) :]
        sizes = np.append(self._sizes[self._sizes > 0], np.array([len(each) for each in long_lists], np.int64))
        listed, counts = gaps.unpack(b"".join([self._short_lists, *long_lists]), sizes)
        common = zip(self._common_ids.tolist(), bitmaps, self._common["count"].tolist(), strict=True)
        return Postings(
            np.append(self._ids[self._sizes > 0], self._long_ids),
            counts,
            listed + np.uint32(self._first),
            [Bitmap(id, self._first, np.frombuffer(bits, np.uint8), count) for id, bits, count in common],
            self._words.replace(b"?", b"").split(),
        )


def _spellings(words: list[bytes], present: Array, buckets: int, numbers: Array) -> list[bytes]:
    """Each bucket's words, with a space before each. One whose rows have all gone is left out."""
    words = list(set(words))
    ids = word_ids(words)
    order = np.argsort(ids)
    order = order[np.searchsorted(present, ids[order], "right") > np.searchsorted(present, ids[order])]
    ids, words = ids[order], [words[at] for at in order.tolist()]
    for at in np.flatnonzero(~begins_run(ids)).tolist():
        words[at - 1 : at + 1] = (word.rstrip(b"?") + b"?" for word in words[at - 1 : at + 1])
    edges = np.searchsorted(bucket_of(ids, buckets), numbers)
    return cut(b" ".join([b"", *words]), edges_of(np.fromiter(map(len, words), np.int64, len(words)) + 1)[edges])


def _list_fields(ids: Array) -> list[bytes]:
    return [b":" + id.to_bytes(8) for id in ids.tolist()]
