"""Copies a collection's records, with all their fields and lifetimes, into another, which may be on another server."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

from pydantic import BaseModel

from zpage.errors import Error, InvalidQuery, InvalidValue, Unsupported
from zpage.query import by_id
from zpage.query.filter.conditions import Q
from zpage.query.spec import Spec, count
from zpage.records.dicts import Current
from zpage.repair.entries import Progress
from zpage.storage import failures
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle, View
from zpage.transfer.extraction import Extraction, Found
from zpage.values import types
from zpage.values.fields import Field, brief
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
    transform: Callable[[Any], Any] | None = None,
) -> Op[int]:
    # The target would refuse a value that an index cannot hold, and stop the copy there.
    needs = tuple(index.position for index in source.view.schema.kept_indexes)
    extraction = Extraction(source, Spec(Q(), scope, order_by=("id",), needs=needs), wants_texts=not transform)
    if not transform:
        target = target.without_model()  # so that fields which its model lacks come along too
    yield Delegate(target_driver, target.refresh())
    yield from source.refresh()
    if transform and (source.name, source.view.schema.generation) == (target.name, target.view.schema.generation):
        raise InvalidQuery(
            f"A copy of {source.name} onto itself would overwrite what others write meanwhile. "
            "Use where().modify(function, all=True)."
        )
    if not transform:
        _expect_same_keys(source.view, target.view)
    as_read = source.view  # a later view might have a field that the extraction does not read
    yield from extraction.begin()
    storing = Storing(target, "put", target_scope)
    had_records = yield Delegate(target_driver, count(target, Spec(Q(), target_scope)))
    bulk = storing.bulk = Bulk()

    def store(found: Found) -> Op[None]:
        yield from _store(storing, extraction.handle.view, target.view, found, is_verbatim=not transform)
        if had_records:
            permanent = [_id_of(record) for record, remainder in found if not remainder.ttl_ms]
            yield from _make_permanent(target, target_scope, permanent)

    def take(found: Found) -> Op[None]:
        if found := _transformed(as_read, found, transform) if transform else found:
            yield Delegate(target_driver, store(found))
        if progress:
            progress(storing.stored, extraction.total)

    yield from extraction.read(take)
    yield Delegate(target_driver, bulk.finish())
    source = extraction.handle
    has_whole_ids = source.view.encoder.id_field.type is target.view.encoder.id_field.type is types.INT
    if has_whole_ids and scope is None:  # the ids of deleted records stay used
        last_id = yield from _last_id(source, above=False)
        yield Delegate(target_driver, _last_id(target, above=types.INT.key(int(last_id))))
    yield from extraction.finish()
    return storing.stored


def _expect_same_keys(source: View, target: View) -> None:
    """Nested JSON is copied as it is, so a model that reads it by name would find none of its aliased values."""
    for field in source.schema.fields.values():
        theirs = target.schema.fields.get(field.name)
        if theirs and field.stored and field.stored.by_alias and not (theirs.stored and theirs.stored.by_alias):
            raise InvalidQuery(
                f"{source.schema.name} stores {field.name} by its aliases, and {target.schema.name} does not. Declare "
                "it there with zpage.Stored(by_alias=True), or convert it with transform=lambda record: record."
            )


def _id_of(record: Any) -> Any:
    return record.get("id") if isinstance(record, Mapping) else getattr(record, "id", None)


def _transformed(view: View, found: Found, transform: Callable[[Any], Any]) -> Found:
    """A result with no id keeps the one it came from, so that running a copy again adds nothing twice."""
    fields, results = view.encoder.shape.fields, []
    records = by_id.to_records(view, [{field.name: row[field.name] for field in fields} for row, _ in found])
    for record, (row, remainder) in zip(records, found, strict=True):
        try:
            result = transform(record)
        except Exception as error:
            error.add_note(f"The copy stopped at {view.schema.name} {brief(row['id'])}.")
            raise
        if isinstance(result, Mapping):
            result = {**result, "id": row["id"] if result.get("id") is None else result["id"]}
        elif isinstance(result, BaseModel) and _id_of(result) is None:
            result = result.model_copy(update={"id": row["id"]})
        if result is not None:
            results.append((result, remainder))
    return results


def _store(storing: Storing, source: View, view: View, found: Found, is_verbatim: bool) -> Op[None]:
    if any(remainder.field_ttls_ms for _, remainder in found):
        yield from _expect_field_ttls(view)
    named = {field.stored_name.encode(): field for field in view.schema.fields.values() if field.name != "id"}
    own = {field.stored_name.encode(): field for field in source.schema.fields.values() if field.name != "id"}
    extras, texts, text_of = [], [], form_of(source.schema).text_of
    for record, remainder in found:
        others, spelled = dict(remainder.fields), {}
        for name in others.keys() & own.keys():
            text, field = text_of(others.pop(name), own[name]), view.schema.fields.get(own[name].name)
            if text and field and isinstance(record, dict) and _spells(field, text, record.get(field.name)):
                spelled[field.stored_name] = text
        for name in others.keys() & named.keys():  # the target may have an index for it
            field = named[name]
            text = text_of(others.pop(name), field)
            if text is not None and isinstance(record, dict) and field.name not in record:
                spelled[field.stored_name], record[field.name] = text, field.read(text)
        texts.append(spelled)
        id_text = others.pop(source.schema.id_name.encode(), False)
        extras.append((id_text, _converted(others, source, view, _id_of(record)), remainder.field_ttls_ms))
    records, ttls_ms = [record for record, _ in found], [remainder.ttl_ms for _, remainder in found]
    current = _under_same_constraints(source, view, records) if is_verbatim else None
    yield from storing.store(Chunk(records, range(1, len(records) + 1), ttls_ms, extras, texts, current))


def _under_same_constraints(source: View, target: View, records: list[Any]) -> dict[bytes, Current]:
    """The values of the fields that have the same constraints in both. The copy keeps them even if they break those."""
    ours = {name: it.constraints for name, it in source.schema.fields.items() if it.constraints}
    names = [name for name, it in target.schema.fields.items() if name in ours and it.constraints == ours[name]]
    return {target.encoder.id_key_of(it): {name: it.get(name) for name in names} for it in records if names}


def _converted(others: dict[bytes, bytes], source: View, target: View, id: object) -> list[bytes]:
    """Names and raw values in turn, as the target stores them."""
    source_form, target_form = form_of(source.schema), form_of(target.schema)
    if source_form is target_form:
        return list(chain.from_iterable(others.items()))
    converted = []
    for name, raw in others.items():
        try:
            if (text := source_form.text_of(raw)) is not None:
                converted += [name.decode().encode(), target_form.raw_of(text)]
        except ValueError:
            raise InvalidValue(
                f"{source.schema.name} {brief(id)} has a field {failures.printable(name)} that is not text, "
                f"so {target_form.plural} cannot hold it."
            ) from None
    return converted


def _spells(field: Field, text: bytes, value: Any) -> bool:
    """Whether the text still means the value. It was read later, so a writer may have changed it."""
    try:
        return bool(field.read(text) == value)
    except InvalidValue:
        return False


def _make_permanent(target: Handle, scope: Q | None, ids: list[Any]) -> Op[None]:
    """Removes the records' TTLs, since a write with no TTL keeps that of the record which it replaces."""
    keys = [target.view.record_key(target.view.encoder.id_key(id)) for id in ids]
    ttls_ms = yield from target.link.call_all([Call((b"PTTL", key), key) for key in keys])
    for id, ttl_ms in zip(ids, ttls_ms, strict=True):
        if ttl_ms > 0:
            yield from updating.expire(target, scope, id, None)


def _expect_field_ttls(view: View) -> Op[None]:
    if view.schema.storage != "hash":
        raise Unsupported("Some fields have a TTL of their own, which only a hash can keep. Copy to hashes.")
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
