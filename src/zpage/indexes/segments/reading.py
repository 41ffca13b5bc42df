"""Reads a segment back from the server, a part at a time, to merge, verify or search it."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from zpage.errors import IndexDamaged
from zpage.indexes.kind import Ask
from zpage.indexes.segments.arrays import Array
from zpage.indexes.segments.buckets import FetchedBuckets, SegmentFormat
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
    def decoding(self) -> Iterator[None]:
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
        with self.decoding():
            stored = yield from self.values([b"%d" % each for each in numbers])
            buckets = FetchedBuckets(format, self.segment, numbers, stored)
            postings: Postings = yield Blocking(partial(buckets.decode, (yield from self.values(buckets.wanted))))
        return postings.of_part(number, parts)

    def values(self, wanted: Sequence[bytes | int]) -> Op[list[bytes]]:
        values: list[bytes] = []
        while len(values) < len(wanted):
            values += yield from self._read("values", wanted=wanted[len(values) : len(values) + 2000])
        return values


def unpack_texts(result: list[Any]) -> tuple[list[int], list[str], int | None]:
    """What texts.lua returns."""
    rows, keys, following = result
    if b"\x01" in (joined := b"".join(keys)):
        return rows, list(map(types.STR.unkey, keys)), following
    return rows, joined.decode().split("\x00")[:-1], following
