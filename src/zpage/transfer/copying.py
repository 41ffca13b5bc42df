"""Copies a collection's hashes, with all their fields and lifetimes, into another, which may be on another server."""

from itertools import chain
from typing import Any

from zpage.errors import Error, InvalidValue, Unsupported
from zpage.query.filter.conditions import Q
from zpage.query.spec import Spec, count
from zpage.repair.entries import Progress
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.transfer.extraction import Extraction, Remainder
from zpage.values import types
from zpage.wire.effects import Delegate, Op
from zpage.wire.link import Call
from zpage.write import updating
from zpage.write.chunks import Chunk
from zpage.write.commit import Bulk
from zpage.write.storing import RESERVE, Storing


def copy(
    source: Handle,
    scope: Q | None,
    target: Handle,
    target_scope: Q | None,
    target_driver: object,
    progress: Progress | None,
) -> Op[int]:
    extraction = Extraction(source, Spec(Q(), scope, order_by=("id",)), wants_texts=True)
    yield from extraction.begin()
    target = target.without_model()  # so that fields which its model lacks come along too
    yield Delegate(target_driver, target.refresh())
    storing = Storing(target, "put", target_scope)
    had_records = yield Delegate(target_driver, count(target, Spec(Q(), target_scope)))
    bulk = storing.bulk = Bulk()
    while not extraction.is_done:
        if found := (yield from extraction.next()):
            yield Delegate(target_driver, _store(storing, target.view, found))
            if had_records:
                permanent = [record["id"] for record, remainder in found if not remainder.ttl_ms]
                yield Delegate(target_driver, _make_permanent(target, target_scope, permanent))
        if progress:
            progress(storing.stored, extraction.total)
    yield Delegate(target_driver, bulk.finish())
    source = extraction.handle
    if source.view.encoder.id_field.type is types.INT and scope is None:  # the ids of deleted records stay used
        last_id = yield from _last_id(source, above=False)
        yield Delegate(target_driver, _last_id(target, above=types.INT.key(int(last_id))))
    yield from extraction.finish()
    return storing.stored


def _store(storing: Storing, view: View, found: list[tuple[dict[str, Any], Remainder]]) -> Op[None]:
    if any(remainder.field_ttls_ms for _, remainder in found):
        yield from _expect_field_ttls(view)
    named = {name.encode(): field for name, field in view.schema.fields.items() if name != "id"}
    extras, texts = [], []
    for record, remainder in found:
        others, spelled = dict(remainder.fields), {}
        for name, value in record.items():
            if name != "id" and (text := others.pop(name.encode(), None)) and _spells(view, name, text, value):
                spelled[name] = text
        for known in others.keys() & named.keys():  # the target may have an index for it
            field = named[known]
            spelled[field.name] = others.pop(known)
            record[field.name] = field.read(spelled[field.name])
        texts.append(spelled)
        extras.append((others.pop(b"id", False), list(chain.from_iterable(others.items())), remainder.field_ttls_ms))
    records, ttls_ms = [record for record, _ in found], [remainder.ttl_ms for _, remainder in found]
    yield from storing.store(Chunk(records, range(1, len(records) + 1), ttls_ms, extras, texts))


def _spells(view: View, name: str, text: bytes, value: Any) -> bool:
    """The text was read after the value, so a writer may have changed it since."""
    try:
        return name in view.schema.fields and bool(view.schema.fields[name].read(text) == value)
    except InvalidValue:
        return False


def _make_permanent(target: Handle, scope: Q | None, ids: list[Any]) -> Op[None]:
    """A write with no TTL leaves that of the record which it replaces."""
    keys = [target.view.record_key(target.view.encoder.id_key(id)) for id in ids]
    ttls_ms = yield from target.link.call_all([Call((b"PTTL", key), key) for key in keys])
    for id, ttl_ms in zip(ids, ttls_ms, strict=True):
        if ttl_ms > 0:
            yield from updating.expire(target, scope, id, None)


def _expect_field_ttls(view: View) -> Op[None]:
    key = view.layout.partitions[0].home + b"absent"
    try:
        yield from view.link.call(Call((b"HPTTL", key, b"FIELDS", 1, b"id"), key))
    except Error as error:
        if "unknown command" not in str(error).lower():
            raise
        raise Unsupported(
            f"Some fields have a TTL of their own, which {view.link.target.label} cannot keep. "
            "Copy to Redis 7.4+ or Valkey 9+."
        ) from None


def _last_id(handle: Handle, above: bytes | bool) -> Op[bytes]:
    return handle.current(lambda view: view.ask(view.layout.partitions[0], RESERVE, {"above": above, "count": 0}))
