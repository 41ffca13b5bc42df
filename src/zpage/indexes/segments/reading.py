"""Reads a segment back from the server, a part at a time, to merge, verify or search it."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np

from zpage.errors import IndexDamaged
from zpage.indexes.kind import Ask
from zpage.indexes.segments import buckets
from zpage.indexes.segments.arrays import Array
from zpage.indexes.segments.manifest import Segment
from zpage.indexes.segments.postings import Postings
from zpage.values import types
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

READ = Script("indexes.segments.read")


class Superseded(Exception):
    """Another client has changed the manifest in a way that makes this client's work needless."""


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

    def part(self, format: buckets.SegmentFormat, number: int, parts: int) -> Op[Postings]:
        """The postings of the terms that would be in bucket ``number`` if there were ``parts`` buckets."""
        count = self.segment.buckets
        numbers = range(number * count // parts, -(-(number + 1) * count // parts))
        with self._decoding():
            stored = yield from self._values([b"%d" % each for each in numbers])
            fetched = buckets.FetchedBuckets(format, self.segment, numbers, stored)
            postings: Postings = yield Blocking(partial(fetched.decode, (yield from self._values(fetched.wanted))))
        return postings.of_part(number, parts)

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

    def _by_term(self, fields: dict[str, bytes]) -> Op[dict[str, bytes]]:
        distinct = list(set(fields.values()))
        values = dict(zip(distinct, (yield from self._values(distinct)), strict=True))
        return {term: values[field] for term, field in fields.items()}

    def _values(self, wanted: Sequence[bytes | int]) -> Op[list[bytes]]:
        values: list[bytes] = []
        while len(values) < len(wanted):
            values += yield from self._read("values", wanted=wanted[len(values) : len(values) + 2000])
        return values


def unpack_texts(result: list[Any]) -> tuple[list[int], list[str], int | None]:
    """Decodes what ``manifest:texts`` returns in Lua."""
    rows, keys, following = result
    if b"\x01" in (joined := b"".join(keys)):
        return rows, list(map(types.STR.unkey, keys)), following
    return rows, joined.decode().split("\x00")[:-1], following
