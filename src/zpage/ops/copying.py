"""Copies a collection's records, with their ids and lifetimes, into another, which may be on another server."""

from zpage.model import kinds
from zpage.model.conditions import Q
from zpage.ops.feed import Chunk
from zpage.ops.handle import Handle
from zpage.ops.iteration import Reader
from zpage.ops.mend import Progress
from zpage.ops.queries import Spec, count
from zpage.ops.storing import RESERVE, Storing
from zpage.wire.effects import Delegate, Op
from zpage.wire.link import Call


def copy(
    source: Handle,
    scope: Q | None,
    target: Handle,
    target_scope: Q | None,
    target_driver: object,
    progress: Progress | None,
) -> Op[int]:
    # By the stored schemas, so that fields which either model lacks come along too.
    source, spec = Handle(source.link, source.view.schema), Spec(Q(), scope, order_by=("id",))
    storing = Storing(Handle(target.link, target.view.schema), "put", target_scope)
    reader, total = Reader(source, spec), (yield from count(source, spec))
    while not reader.is_done:
        records = yield from reader.next()
        view = source.view
        keys = [view.record_key(view.encoder.id_key(record["id"])) for record in records]
        ttls_ms = yield from view.link.call_all([Call((b"PTTL", key), key) for key in keys])
        living = [row for row, ttl_ms in enumerate(ttls_ms) if ttl_ms > 0 or ttl_ms == -1]
        if living:
            lifetimes = [ttls_ms[row] > 0 and ttls_ms[row] for row in living]
            yield Delegate(target_driver, storing.store(Chunk([records[row] for row in living], living, lifetimes)))
        if progress:
            progress(storing.stored, total)
    if source.view.encoder.id_field.kind is kinds.INT and scope is None:  # the ids of deleted records stay used
        last_id = yield from _last_id(source, above=False)
        yield Delegate(target_driver, _last_id(target, above=kinds.INT.key(int(last_id))))
    return storing.stored


def _last_id(handle: Handle, above: bytes | bool) -> Op[bytes]:
    return handle.current(lambda view: view.ask(view.layout.partitions[0], RESERVE, {"above": above, "count": 0}))
