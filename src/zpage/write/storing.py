"""Adds and replaces records, in batches. One record is a batch of one."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from contextlib import suppress
from operator import lt
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import BaseModel

from zpage.errors import Error
from zpage.query import by_id
from zpage.query.filter.conditions import Q
from zpage.records.batches import SCRIPT_US, Batch
from zpage.storage import failures
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition
from zpage.values import types
from zpage.wire.effects import Op
from zpage.wire.scripts import Script
from zpage.write.chunks import Chunk, Feed
from zpage.write.commit import Bulk, commit, report_stop
from zpage.write.guards import Guard, OnlyIf, Together

if TYPE_CHECKING:
    from zpage.write.appending import Appender

RESERVE = Script("write.reserve")
#: A shorter load would not win back the time that preparing batches takes to begin.
FEWEST_APPENDED = 5000
#: How many times as much a script can store, if the batch is prepared.
_APPENDING_GAIN = 1.6


class Storing:
    """One call of ``add``, ``put`` or their plurals."""

    def __init__(
        self,
        handle: Handle,
        mode: Literal["add", "put"],
        scope: Q | None,
        only_if: OnlyIf[Any] = None,
        skips_conflicts: bool = False,
        together: Together | None = None,
    ) -> None:
        self._handle, self._mode, self._skips_conflicts = handle, mode, skips_conflicts
        self._guard, self._has_condition = Guard(scope, only_if, together), only_if is not None
        #: Set before ``store`` is given several records.
        self.bulk: Bulk | None = None
        self._last_id = b""
        self._position = 0
        self.stored = 0
        self._appender: Appender | None = None
        #: How many records to store in the plain way before a batch is prepared, and how long the next such wait is.
        self._appends_from = self._patience = FEWEST_APPENDED

    def one(self, record: Any, ttl_ms: int | None) -> Op[Any]:
        chunk = Chunk([record], [1], [ttl_ms] if ttl_ms else None)
        yield from self.store(chunk)
        assert chunk.view
        view, encoder = chunk.view, chunk.view.encoder
        if isinstance(record, BaseModel):
            if record.id is not None:  # type: ignore[attr-defined]
                return record
            if encoder.id_field.type is types.INT:
                return record.model_copy(update={"id": types.INT.unkey(self._last_id)})
        written = dict(zip(chunk.batch.names, chunk.batch.values, strict=True))
        projection = view.projection(tuple(it.name for it in view.whole.fields if it.stored_name in written))
        row = [*(written[name][0] for name in projection.names), self._last_id]
        return by_id.to_records(view, projection.decode([row]))[0]

    def many(self, records: Iterable[Any] | AsyncIterable[Any], ttl_ms: int | None) -> Op[int]:
        feed, self.bulk = Feed(self._handle, records, ttl_ms), Bulk()
        plain_size = feed.size

        def work_ahead() -> None:
            feed.size = int(plain_size * _APPENDING_GAIN) if self._appender else plain_size
            ahead = feed.read_ahead()
            if ahead and self._appender and ahead.view is self._appender.view and self._suits_appending(ahead):
                with suppress(Exception):  # it comes up again when the chunk's turn comes
                    self._appender.prepare(ahead.batch)

        try:
            while chunk := (yield from feed.next()):
                yield from self.store(chunk, work_ahead)
        except Exception as error:
            position = feed.count + 1 if error is feed.error else self._position
            if isinstance(error, Error):
                if error.position is not None:
                    raise
                error.position, error.stored = position, self.stored
            report_stop(error, f"at record {position:,}, with {self.stored:,} stored")
            raise
        yield from self.bulk.finish()
        return self.stored

    def store(self, chunk: Chunk, meanwhile: Callable[[], None] | None = None) -> Op[None]:
        return self._handle.current(lambda view: self._attempt(view, chunk, meanwhile))

    def _attempt(self, view: View, chunk: Chunk, meanwhile: Callable[[], None] | None) -> Op[None]:
        self._position = chunk.positions[0]
        if chunk.view is not view:
            chunk.encode(view)
        if chunk.refusal:
            yield from self._reconsider(view, chunk, chunk.refusal)
        if self.stored >= self._appends_from and (yield from self._append(view, chunk, meanwhile)):
            return
        queues = yield from _queue_by_partition(view, chunk.batch)
        retries = self._guard.retries()
        try:
            while queues:
                self._position = chunk.positions[min(rows[0] for rows in queues.values())]
                failed = yield from self._send(view, chunk, queues, meanwhile)
                for row, failure in sorted(failed.items()):
                    self._position = chunk.positions[row]
                    if failure.name == "missing":
                        failure = failures.Failure([b"unmet" if self._has_condition else b"elsewhere"])
                    yield from retries.recover(view, failure, chunk.batch.ids[row] or None)
            if chunk.refusal:
                self._position = chunk.positions[len(chunk.batch.ids)]
                raise chunk.refusal
        except Exception:
            chunk.keep(sorted(row for rows in queues.values() for row in rows))  # in case of another attempt
            raise

    def _suits_appending(self, chunk: Chunk) -> bool:
        """Whether it is one script's worth of whole records, which need no check but that they are new."""
        view, batch = cast(View, chunk.view), chunk.batch
        if chunk.refusal or chunk.ttls_ms or chunk.extras or self._guard.is_set or view.layout.is_keeping:
            return False
        is_plain = len(view.layout.partitions) == 1 and view.schema.storage == "hash" and not view.schema.move
        is_whole = view.encoder.is_whole(batch) and len(batch.names) == len(view.schema.fields)
        return is_plain and is_whole and sum(chunk.costs) <= _APPENDING_GAIN * SCRIPT_US and _ascends(view, batch.ids)

    def _append(self, view: View, chunk: Chunk, meanwhile: Callable[[], None] | None) -> Op[bool]:
        """Stores the chunk as a prepared batch (see appending.py), or returns False."""
        appender, self._appender, partition = self._appender, None, view.layout.partitions[0]
        if not (self.bulk and self._suits_appending(chunk)):
            return False
        if not (appender and appender.view is view):
            from zpage.write.appending import Appender  # only now, since NumPy is slow to import

            appender = yield from Appender.begin(view, partition)
        if appender and (operation := appender.operation(chunk.batch)):
            self._appender = appender
            [outcome] = yield from self.bulk.commit(view, {partition: operation}, meanwhile)
            if outcome.reply[0] == b"ok" and outcome.reply[1]:
                appender.follow(*outcome.reply[1])
                self.stored, self._patience = self.stored + len(chunk.batch.ids), len(chunk.batch.ids)
                return True
        # Others may be writing too, and each try costs about as much as a batch.
        self._appender, self._appends_from, self._patience = None, self.stored + self._patience, 2 * self._patience
        return False

    def _reconsider(self, view: View, chunk: Chunk, refusal: Exception) -> Op[None]:
        """Encodes the chunk again if the records that it replaces may hold the refused value already."""
        rest = chunk.records[len(chunk.batch.ids) :] if self._mode == "put" else ()
        id_keys = list(dict.fromkeys(filter(None, map(view.encoder.id_key_of, rest))))
        yield from self._guard.begin(view, None)
        if found := (yield from self._guard.read_current(view, refusal, id_keys)):
            given = chunk.current or {}
            chunk.current = given | {id_key: {**values, **given.get(id_key, {})} for id_key, values in found.items()}
            chunk.encode(view)

    def _send(
        self, view: View, chunk: Chunk, queues: dict[Partition, Sequence[int]], meanwhile: Callable[[], None] | None
    ) -> Op[dict[int, failures.Failure]]:
        """Sends each partition the next piece of its queue. Returns the failures by row."""
        try:
            yield from self._guard.begin(view, chunk.batch.ids[0])
        except failures.Failure as missing:
            return {0: missing}
        operations, cost_us = {}, 0.0
        for partition, rows in queues.items():
            if len(rows) > 1:
                rows = rows[: next(view.encoder.costs.pieces(map(chunk.costs.__getitem__, rows)))[1]]
            batch, cost_us = chunk.batch.pick(rows), chunk.costs[rows[0]] * len(rows)
            if self._mode == "put":
                batch = yield from self._guard.keep_unknown_fields(view, batch)
            operation = operations[partition] = batch.as_operation() | self._guard.request
            operation["mode"], operation["ascends"] = self._mode, _ascends(view, batch.ids)
            if not view.encoder.is_whole(batch):
                operation["blank"] = view.encoder.blank_entry
            if len(batch.names) < len(view.schema.fields):  # or they would be lost if the field may be None one day
                lacking = [it for it in view.schema.fields.values() if it.stored_name not in batch.names]
                operation["defaults"] = {it.stored_name: it.default for it in lacking if it.default is not None}
            if chunk.ttls_ms:
                operation["ttls_ms"] = [chunk.ttls_ms[row] for row in rows]
            if self._skips_conflicts:
                operation["skips"] = {"taken": True, "duplicate": True}
        if self.bulk:
            outcomes = yield from self.bulk.commit(view, operations, meanwhile)
        else:
            outcomes = [(yield from commit(view, partition, operation, cost_us))]

        failed = {}
        for partition, (reply, _) in zip(operations, outcomes, strict=True):
            passed, stored, self._last_id, failure = reply[1] if reply[0] == b"ok" else (0, 0, b"", reply)
            self.stored += stored
            queues[partition] = queues[partition][passed:]
            if failure:
                failed[queues[partition][0]] = failures.Failure(failure)
            elif not queues[partition]:
                del queues[partition]
        return failed


def _ascends(view: View, ids: list[Any]) -> bool:
    if view.encoder.id_field.type is not types.INT:
        return False
    return all(map(lt, ids, ids[1:])) if all(ids) else not any(ids)


def _queue_by_partition(view: View, batch: Batch) -> Op[dict[Partition, Sequence[int]]]:
    partitions = view.layout.partitions
    if len(partitions) == 1 or not batch.ids:
        return {partitions[0]: range(len(batch.ids))} if batch.ids else {}
    if view.encoder.id_field.type is types.INT:
        # The id decides the partition, so it has to be chosen before the write.
        count = batch.ids.count(False)
        request = {"above": max(filter(None, batch.ids), default=False), "count": count}
        last = int((yield from view.ask(partitions[0], RESERVE, request)))
        reserved = map(types.INT.key, range(last - count + 1, last + 1))
        batch.ids = [id or next(reserved) for id in batch.ids]
    queues: dict[Partition, Any] = {}
    for row, id_key in enumerate(batch.ids):
        queues.setdefault(view.layout.place(id_key), []).append(row)
    return queues
