"""Adds and replaces records, in batches. One record is a batch of one."""

from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from operator import lt
from typing import Any, Literal

from pydantic import BaseModel

from zpage.errors import Error
from zpage.query import by_id
from zpage.query.filter.conditions import Q
from zpage.records.batches import Batch
from zpage.storage import failures
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition
from zpage.values import types
from zpage.wire.effects import Op
from zpage.wire.scripts import Script
from zpage.write.chunks import Chunk, Feed
from zpage.write.commit import Bulk, commit, report_stop
from zpage.write.guards import Guard, OnlyIf, Together

RESERVE = Script("write.reserve")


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
        try:
            while chunk := (yield from feed.next()):
                yield from self.store(chunk, feed.read_ahead)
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
