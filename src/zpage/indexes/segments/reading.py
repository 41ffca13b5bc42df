"""Reads a manifest and its segments back from the server, to merge, verify or search them. See buckets.py."""

import struct
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, fields
from io import BytesIO
from typing import Any, cast

import msgpack
import numpy as np

from zpage.errors import IndexDamaged
from zpage.indexes.kind import Ask
from zpage.indexes.segments import buckets
from zpage.indexes.segments.arrays import Array, unpack_bits
from zpage.indexes.segments.buckets import Segment, SegmentFormat
from zpage.indexes.segments.postings import Postings
from zpage.values import types
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

READ = Script("indexes.segments.read")


class Superseded(Exception):
    """Another client has changed the manifest in a way that makes this client's work needless."""


@dataclass(slots=True)
class Manifest:
    """The fields that a client needs of those in manifest.lua."""

    segments: list[Segment]
    drafts: list[Segment]
    garbage: list[object]
    pending: int
    pending_bytes: int
    is_flush_due: bool
    loaded: int

    @classmethod
    def unpack(cls, packed: bytes) -> "Manifest":
        stored: dict[str, Any] = msgpack.unpackb(packed)
        for name in ("segments", "drafts"):
            stored[name] = [Segment(**segment) for segment in stored[name]]
        return cls(*(stored[each.name] for each in fields(cls)))


class SegmentReader:
    def __init__(self, ask: Ask, position: int, segment: Segment) -> None:
        self._ask, self._position, self.segment = ask, position, segment

    def _read(self, step: str, **request: Any) -> Op[Any]:
        result = yield from self._ask(
            READ, {"step": step, "position": self._position, "name": self.segment.name, **request}
        )
        if result is None:
            raise Superseded
        return result

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, IndexError, struct.error) as error:
            raise IndexDamaged(
                f"The segment {self.segment.name} was changed, and cannot be read. Run `zpage check` with --repair."
            ) from error

    def live_rows(self) -> Op[Array]:
        """A bitmap of the rows that the segment covers, and in which they are live."""
        return np.frombuffer((yield from self._read("rows")), np.uint8)

    def texts(self, start: int) -> Op[tuple[list[int], list[str], int | None]]:
        """Some live rows from a row on, their texts, and where to go on."""
        return unpack_texts((yield from self._read("texts", start=start)))

    def part(self, format: SegmentFormat, number: int, parts: int) -> Op[Postings]:
        """The postings of the terms that would be in bucket ``number`` if there were ``parts`` buckets."""
        count = self.segment.buckets
        numbers = range(number * count // parts, -(-(number + 1) * count // parts))
        with self._decoding():
            stored = b"".join((yield from self._values([b"%d" % each for each in numbers])))
            unpacked = msgpack.Unpacker(BytesIO(stored), raw=True)
            packed_ids, packed_sizes, short_lists, *more = map(b"".join, zip(*unpacked, strict=True))
            ids, sizes = np.frombuffer(packed_ids, ">u8").astype(np.uint64), np.frombuffer(packed_sizes, np.uint8)
            if format.count_bits:
                postings = yield from self._counted(ids, sizes, short_lists, numbers, format.count_bits)
            else:
                postings = yield from self._plain(ids, sizes, short_lists, *more)
            is_wanted = buckets.bucket_of(postings.ids, parts) == number
            return postings.pick(is_wanted & (postings.sizes > 0))  # only a damaged bitmap is empty

    def _plain(self, ids: Array, sizes: Array, short_lists: bytes, stubs: bytes, words: bytes) -> Op[Postings]:
        """Completes some buckets of a text index with their long lists and their bitmaps."""
        apart, numbers = ids[sizes == 0], np.frombuffer(stubs, buckets.STUB)["bitmap"]
        long, common = apart[numbers == 0], apart[numbers > 0]
        fetched = yield from self._values([*map(buckets.list_field, long.tolist()), *numbers[numbers > 0].tolist()])

        def decode() -> Postings:
            long_lists, bitmaps = fetched[: len(long)], fetched[len(long) :]
            list_sizes = np.append(sizes[sizes > 0], _lengths(long_lists))
            listed, counts = buckets.unpack_gaps(b"".join([short_lists, *long_lists]), list_sizes)
            more = [unpack_bits(np.frombuffer(bits, np.uint8)).nonzero()[0].astype(np.uint32) for bits in bitmaps]
            return Postings(
                ids=np.concatenate([ids[sizes > 0], long, common]),
                sizes=np.append(counts, _lengths(more)),
                listed=np.concatenate([listed, *more]) + np.uint32(self.segment.first),
                words=np.array(words.replace(b"?", b"").decode().split(), object),
            )

        postings: Postings = yield Blocking(decode)
        return postings

    def _counted(self, ids: Array, sizes: Array, short_lists: bytes, numbers: range, count_bits: int) -> Op[Postings]:
        """Completes some buckets of a search index with their long lists and their words."""
        long = ids[sizes == 0]
        fetched = yield from self._values([*map(buckets.list_field, long.tolist()), *map(buckets.words_field, numbers)])

        def decode() -> Postings:
            long_lists = list(map(buckets.unpack_fixed, fetched[: len(long)]))
            places = np.argsort(sizes == 0, kind="stable")  # the terms with a short list come first
            return Postings(
                ids=ids[places],
                sizes=np.append(sizes[sizes > 0], _lengths(long_lists) // buckets.POSTING.itemsize),
                listed=np.frombuffer(b"".join([short_lists, *long_lists]), buckets.POSTING),
                count_bits=count_bits,
                words=np.array(b"".join(fetched[len(long) :]).decode().split(" "), object)[places],
            )

        postings: Postings = yield Blocking(decode)
        return postings

    def words(self) -> Op[bytes]:
        """The vocabulary of a search index's segment, with spaces between the words."""
        return b" ".join((yield from self._values(list(map(buckets.words_field, range(self.segment.buckets))))))

    def lists(self, ids: Mapping[str, int], fetched: Sequence[bytes | None] = ()) -> Op[dict[str, bytes]]:
        """Each term's postings with counts. For the first few, the long list or else the bucket may be ``fetched``."""
        found = {term: value for term, value in zip(ids, fetched, strict=False) if value}
        homes = {term: buckets.bucket_field(ids[term], self.segment.buckets) for term in ids.keys() - found}
        found |= yield from self._by_term(homes)
        with self._decoding():
            lists = {term: buckets.list_in(value, ids[term]) for term, value in found.items()}
            long = {term: buckets.list_field(ids[term]) for term, packed in lists.items() if packed is None}
            lists |= {term: buckets.unpack_fixed(value) for term, value in (yield from self._by_term(long)).items()}
        return cast(dict[str, bytes], lists)

    def _by_term(self, wanted: dict[str, bytes]) -> Op[dict[str, bytes]]:
        distinct = list(set(wanted.values()))
        values = dict(zip(distinct, (yield from self._values(distinct)), strict=True))
        return {term: values[field] for term, field in wanted.items()}

    def _values(self, wanted: Sequence[bytes | int]) -> Op[list[bytes]]:
        values: list[bytes] = []
        while len(values) < len(wanted):
            values += yield from self._read("values", wanted=wanted[len(values) : len(values) + 2000])
        return values


def _lengths(items: Sequence[Sized]) -> Array:
    return np.fromiter(map(len, items), np.int64)


def unpack_texts(result: list[Any]) -> tuple[list[int], list[str], int | None]:
    """Decodes what ``manifest:texts`` returns in Lua."""
    rows, keys, following = result
    if b"\x01" in (joined := b"".join(keys)):
        return rows, list(map(types.STR.unkey, keys)), following
    return rows, joined.decode().split("\x00")[:-1], following
