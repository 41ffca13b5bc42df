"""Cuts the caller's records into chunks, and encodes them."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from zpage.errors import InvalidQuery, InvalidValue
from zpage.records.batches import Batch
from zpage.records.dicts import Current
from zpage.storage.handle import Handle, View
from zpage.values.fields import brief
from zpage.values.limits import BATCH_BYTES, take, weigh
from zpage.wire.effects import Op, Take

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None), Decimal, datetime, date, time, timedelta, UUID})


_MOST_PARTITIONS_AT_ONCE = 8
_BYTES_PER_US = 200


def snapshot(record: Any) -> Any:
    """Copies a record as it is now. A generator may change the record, or anything in it, before it is encoded."""
    try:
        return _copy(record if type(record) is dict or not isinstance(record, Mapping) else dict(record))
    except RecursionError:  # it contains itself; encoding will refuse it, and name the field
        return copy(record)


def _copy(value: Any) -> Any:
    """The same as ``deepcopy``, which takes ten times as long over the usual types."""
    value_type = type(value)
    if value_type is dict:
        if _IMMUTABLE.issuperset(map(type, value.values())):
            return value.copy()
        return {name: item if type(item) in _IMMUTABLE else _copy(item) for name, item in value.items()}
    if value_type is list:
        return [item if type(item) in _IMMUTABLE else _copy(item) for item in value]
    if isinstance(value, BaseModel):
        model = copy(value)
        for values in (vars(model), model.model_extra):
            if values and not _IMMUTABLE.issuperset(map(type, values.values())):
                values.update(_copy(values))
        return model
    if value_type is memoryview:
        return memoryview(bytes(value))
    try:
        return deepcopy(value)
    except TypeError:  # such as an open file, which encoding refuses
        return value


@dataclass
class Chunk:
    """Records on their way in. They are encoded for one view, up to the first that cannot be."""

    records: list[Any]
    #: Each one's place in the whole input, from 1.
    positions: Sequence[int]
    ttls_ms: list[Any] | None = None
    #: For a copy, what else each hash holds: see write/actions/store.lua.
    extras: list[Any] | None = None
    #: For a copy, by field, how each hash spells its values: an adopted 7 may be 007.
    texts: list[dict[str, bytes]] | None = None
    #: By id key, the values that a record may keep although they break a constraint.
    current: dict[bytes, Current] | None = None

    view: View | None = None
    batch: Batch = field(init=False)
    costs: list[float] = field(init=False)
    refusal: Exception | None = None

    def encode(self, view: View) -> None:
        self.view, self.refusal, good = None, None, self.records
        try:
            self._encode(view, good)
        except (InvalidValue, InvalidQuery):
            for count, record in enumerate(self.records):
                try:
                    self._encode(view, [record])
                except (InvalidValue, InvalidQuery) as error:
                    self.refusal, good = error, self.records[:count]
                    break
            self._encode(view, good)
        self.view = view

    def _encode(self, view: View, records: list[Any]) -> None:
        self.batch = view.encoder.encode(records, self.current)
        if self.texts:
            values = [
                [texts.get(name, text) for text, texts in zip(column, self.texts, strict=False)]
                for name, column in zip(self.batch.names, self.batch.values, strict=True)
            ]
            self.batch = view.encoder.with_texts(self.batch, values)
        self.costs = view.encoder.costs.of(self.batch)
        self.batch.add_digests(view.layout.digested, view.layout.vacant)
        if self.extras:
            self.batch.extras = extras = self.extras[: len(records)]
            self.costs = [cost + weigh(extra) / _BYTES_PER_US for cost, extra in zip(self.costs, extras, strict=True)]

    def keep(self, rows: Sequence[int]) -> None:
        """Forgets all but these rows and those that were not encoded."""
        rows = [*rows, *range(len(self.batch.ids), len(self.records))]
        self.records, self.positions = ([self.records[row] for row in rows], [self.positions[row] for row in rows])
        self.extras = self.extras and [self.extras[row] for row in rows]
        self.texts = self.texts and [self.texts[row] for row in rows]
        self.ttls_ms, self.view = self.ttls_ms and [self.ttls_ms[row] for row in rows], None


class Feed:
    """Reads the caller's records one chunk ahead, so that Python encodes while the server indexes."""

    def __init__(self, handle: Handle, records: Iterable[Any] | AsyncIterable[Any], ttl_ms: int | None) -> None:
        if isinstance(records, Mapping | BaseModel | str) or not isinstance(records, Iterable | AsyncIterable):
            raise InvalidValue(f"Expected an iterable of records, not {brief(records)}.")
        self._source: Iterator[Any] | AsyncIterator[Any]
        if isinstance(records, list | tuple):
            self._source = iter(records)
        else:  # a generator may yield one object again and again, changing it in between
            self._source = map(snapshot, records) if isinstance(records, Iterable) else aiter(records)
        self._handle, self._ttl_ms = handle, ttl_ms
        #: How many records a chunk has at most.
        self.size = handle.view.encoder.costs.rows_per_script * min(
            len(handle.view.layout.partitions), _MOST_PARTITIONS_AT_ONCE
        )
        self._ahead: Chunk | None = None
        self.count = 0
        #: What the caller's iterable raised. It is raised in turn once the records before it are stored.
        self.error: Exception | None = None

    def next(self) -> Op[Chunk | None]:
        if not self._ahead and not self.error:
            records: list[Any] = []
            source, size = self._source, self.size
            some = take(source, size) if isinstance(source, Iterator) else _take_async(source, size)
            try:
                yield Take(some, size + 1, records)  # one more, so that the generator runs to its end
            except Exception as error:
                self.error = error
            self._receive(records)
        chunk, self._ahead = self._ahead, None
        if not chunk and self.error:
            raise self.error
        return chunk

    def read_ahead(self) -> Chunk | None:
        """Returns the chunk, if it has read one now."""
        if self._ahead or self.error or not isinstance(self._source, Iterator):
            return None
        records: list[Any] = []
        try:
            records.extend(take(self._source, self.size))
        except Exception as error:
            self.error = error
        if chunk := self._receive(records):
            with suppress(Exception):  # it comes up again when the chunk's turn comes
                chunk.encode(self._handle.view)
        return chunk

    def _receive(self, records: list[Any]) -> Chunk | None:
        if records:
            positions = range(self.count + 1, self.count + 1 + len(records))
            self._ahead = Chunk(records, positions, [self._ttl_ms] * len(records) if self._ttl_ms else None)
            self.count += len(records)
        return self._ahead


async def _take_async(records: AsyncIterator[Any], most: int) -> AsyncIterator[Any]:
    room = BATCH_BYTES
    async for record in records:
        most, room = most - 1, room - weigh(record)
        yield snapshot(record)
        if most == 0 or room <= 0:
            return
