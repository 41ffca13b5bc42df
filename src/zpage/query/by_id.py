"""Reads records by id, straight from their keys."""

import time
from collections.abc import Sequence
from typing import Any, TypeAlias

from zpage.errors import InvalidValue
from zpage.query.filter.evaluation import MOST_ROWS
from zpage.records.dicts import Row
from zpage.storage import failures
from zpage.storage.handle import Handle, Projection, View
from zpage.storage.layout import CATALOG
from zpage.storage.reading import read_some, read_texts
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.link import Call
from zpage.wire.scripts import Script

#: By id key, why a record cannot be read.
Unreadable: TypeAlias = dict[bytes, InvalidValue]

_TOO_OLD = Script("query.too_old")

#: No script checks the schema's version in a ``get``, so its answer rests on a schema that is at most this old.
SCHEMA_SECONDS = 1


def _read_first(view: View, id_keys: list[bytes], names: Sequence[str]) -> Op[dict[bytes, list[Any] | None]]:
    """The texts of as many of the records as one script takes, so that no transaction comes between two of them."""
    if len(id_keys) == 1:
        return {id_keys[0]: (yield from read_texts(view, id_keys, names))[0]}
    found = yield from read_some(view, id_keys, names, at_once=True)
    if view.schema.storage == "hash" and not view.schema.adopted:  # a hash with none of the fields is another program's
        return {id_key: texts if texts and texts.count(None) < len(texts) else None for id_key, texts in found.items()}
    return found


def to_dicts(
    view: View, projection: Projection, rows: Sequence[Row], unreadable: Unreadable | None = None
) -> list[dict[str, Any]]:
    """Raises for a record that cannot be read, unless there is an ``unreadable`` to note it in."""
    try:
        return projection.decode(rows)
    except InvalidValue as error:
        if len(rows) == 1:
            return _leave_out(view, rows[0][-1], error, unreadable)
        return [it for row in rows for it in to_dicts(view, projection, [row], unreadable)]


def to_records(view: View, dicts: list[dict[str, Any]], unreadable: Unreadable | None = None) -> list[Any]:
    try:
        return view.encoder.shape.build(dicts)
    except InvalidValue as error:
        if len(dicts) == 1:
            return _leave_out(view, view.encoder.id_key(dicts[0]["id"]), error, unreadable)
        return [it for row in dicts for it in to_records(view, [row], unreadable)]


def _leave_out(view: View, id_key: bytes, cause: InvalidValue, unreadable: Unreadable | None) -> list[Any]:
    if unreadable is None:
        raise cannot_read(view, id_key, cause) from None
    unreadable[id_key] = cause
    return []


def cannot_read(view: View, id_key: bytes, cause: InvalidValue) -> InvalidValue:
    key = failures.printable(view.record_key(id_key))
    message = f"Cannot read {key}. {cause} Use a model that fits it, or correct it with update or put."
    return InvalidValue(message, field=cause.field)


def get_many(handle: Handle, ids: Sequence[object]) -> Op[list[Any]]:
    def attempt(view: View) -> Op[list[Any]]:
        records = yield from _get_many(view, ids)
        if is_overdue(handle, view):
            yield from expect_recent(handle, view)
        return records

    if is_overdue(handle, handle.view):
        yield from handle.refresh()
    return (yield from Handle.current(handle, attempt))  # it reads no index, so it waits for no follower


def is_overdue(handle: Handle, view: View) -> bool:
    """Whether a field may have been renamed since, so that ``read_texts`` has missed it: see lifecycle/moving.py."""
    return time.monotonic() > handle.refreshed_at + SCHEMA_SECONDS or handle.view is not view


def expect_recent(handle: Handle, view: View) -> Op[None]:
    yield from handle.refresh()
    if handle.view is not view:
        raise failures.Failure([b"stale"])


def _get_many(view: View, ids: Sequence[object]) -> Op[list[Any]]:
    id_keys, fields = list(map(view.encoder.id_key, ids)), view.whole.fields
    names, too_old = view.whole.names, []
    kept_by = view.encoder.id_field
    if view.schema.keep and view.layout.has_age_limit:
        kept_by = view.schema.field(view.schema.keep.field).without_default()
        names, too_old = (
            [*names, kept_by.stored_name],
            (yield from view.ask(view.layout.partitions[0], _TOO_OLD, {"interim_age": view.layout.interim_age})),
        )
    found: dict[bytes, Any] = {}
    waiting = id_keys.copy()
    while some := waiting[:MOST_ROWS]:
        read = yield from _read_first(view, some, names)
        waiting[:MOST_ROWS] = [id_key for id_key in some if id_key not in read]
        rows = {
            id_key: [*texts[: len(fields)], id_key]
            for id_key, texts in read.items()
            if texts and not (too_old and _is_among(kept_by, texts[-2], too_old))
        }
        for row in rows.values():
            if None in row and any(text is None and not it.nullable for it, text in zip(fields, row, strict=False)):
                yield from expect_current(view)  # a newer model may have let the field be None
                break
        found.update(zip(rows, to_records(view, to_dicts(view, view.whole, list(rows.values()))), strict=True))
    return list(map(found.get, id_keys))


def expect_current(view: View) -> Op[None]:
    if (yield from view.link.call(Call((b"HGET", CATALOG, view.schema.name), CATALOG))) != view.schema.stored_text:
        raise failures.Failure([b"stale"])


def _is_among(field: Field, text: bytes | None, ranges: list[list[bytes]]) -> bool:
    [key] = field.keys(field.load([text]))
    return bool(key) and any(low <= key < high for low, high in ranges)
