"""Changes to a record that exists: update, modify, increment, expire and delete."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from decimal import MAX_PREC, Context
from inspect import iscoroutinefunction
from typing import Any

from pydantic import BaseModel

from zpage.errors import InvalidQuery, InvalidValue, UnfitRecords
from zpage.query import by_id
from zpage.query.filter.conditions import Q
from zpage.records.batches import Batch
from zpage.records.dicts import Current
from zpage.storage import failures
from zpage.storage.handle import Handle, View
from zpage.values import types
from zpage.values.fields import Field, ZonesUndecided, brief
from zpage.wire.effects import Op
from zpage.write.commit import Operation, Outcome, commit
from zpage.write.guards import Guard, persist, ttl_ms


def _write(view: View, id_key: bytes, operation: Operation, cost_us: float | None = None) -> Op[Outcome]:
    return commit(view, view.layout.place(id_key), operation, cost_us or view.encoder.costs.of_removal)


def _changeable(view: View, name: str) -> Field:
    field = view.schema.own_field(name)
    if name == "id":
        raise InvalidValue("An id cannot change. Add the record under the new id, then delete the old one.")
    return field


def expect_changeable(handle: Handle, names: Iterable[str]) -> Op[None]:
    def attempt(view: View) -> Op[None]:
        for name in names:
            _changeable(view, name)
        yield from ()

    return handle.current(attempt)


def _store(view: View, batch: Batch, guard: Guard, shown: list[str] | None = None) -> Op[Outcome]:
    batch = yield from guard.keep_unknown_fields(view, batch)
    operation = batch.as_operation() | guard.request | {"mode": "update", "shown": shown}
    outcome = yield from _write(view, batch.ids[0], operation, 2 * view.encoder.costs.of(batch)[0])
    if failure := outcome.result()[-1]:
        raise failures.Failure(failure)
    return outcome


def _store_and_read(view: View, batch: Batch, guard: Guard) -> Op[Any]:
    texts = (yield from _store(view, batch, guard, [*view.whole.names, view.schema.id_name])).shown
    if not texts:  # the reply was lost, and the record was deleted before the write was sent again
        raise failures.Failure([b"missing"])
    try:
        return by_id.to_records(view, by_id.to_dicts(view, view.whole, [[*texts[:-1], batch.ids[0]]]))[0]
    except InvalidValue as error:
        raise UnfitRecords(f"The change was made, but another field does not fit. {error}") from None


def _blame_condition(view: View, id_key: bytes, guard: Guard) -> Op[None]:
    """An error may follow from reading a record that only_if rules out. Then the caller is told of that instead."""
    if "only_if" in guard.request and "expect" in guard.request:
        (yield from _write(view, id_key, {"action": "read", "ids": [id_key]} | guard.request)).result()


def _encode_changes(
    view: View, id_key: bytes, changes: dict[str, Any], row: dict[str, Any] | None, guard: Guard, current: Current
) -> Op[Batch]:
    encoder = view.encoder
    try:
        valid = encoder.shape.validate_changes(changes, row, current)
        columns = {name: [value] for name, value in valid.items()}
        batch = encoder.encode_columns([id_key], columns, [current] if current else ())
    except ZonesUndecided:
        yield from guard.read(view, id_key, view.projection(()))  # a missing record must not decide the time zones
        raise
    except InvalidValue as refusal:
        if not current and (found := (yield from guard.read_current(view, refusal, [id_key]))):
            return (yield from _encode_changes(view, id_key, changes, row, guard, found[id_key]))
        yield from _blame_condition(view, id_key, guard)
        raise
    if view.schema.adopted and None in valid.values() and view.schema.storage == "hash":
        batch.write_ids(view.schema.id_name)  # or the hash would be deleted if it lost its last field
    return batch


def update(handle: Handle, guard: Guard, id: object, changes: dict[str, Any]) -> Op[Any]:
    def attempt(view: View, id_key: bytes) -> Op[Any]:
        for name in changes:
            _changeable(view, name)
        yield from guard.begin(view, id_key)
        row = None
        if view.encoder.shape.needs_whole_record():
            row = yield from guard.read(view, id_key, view.whole)
        batch = yield from _encode_changes(view, id_key, changes, row, guard, {})
        return (yield from _store_and_read(view, batch, guard))

    return persist(handle, guard, id, attempt)


def modify(handle: Handle, guard: Guard, id: object, function: Callable[[Any], Any]) -> Op[Any]:
    expect_function(function)

    def attempt(view: View, id_key: bytes) -> Op[Any]:
        yield from guard.begin(view, id_key)
        [old] = by_id.to_records(view, [(yield from guard.read(view, id_key, view.whole))])
        try:
            new = function(old)
            if not isinstance(new, Mapping | BaseModel):
                raise InvalidValue(f"modify's function has to return the record, and returned {brief(new)}.")
            records = [{"id": id, **new} if isinstance(new, Mapping) else new]
            try:
                batch = view.encoder.encode(records)
            except InvalidValue as refusal:
                if not (found := (yield from guard.read_current(view, refusal, [id_key]))):
                    raise
                batch = view.encoder.encode(records, found)
        except Exception:
            yield from _blame_condition(view, id_key, guard)
            raise
        if batch.ids != [id_key]:
            _changeable(view, "id")
        return (yield from _store_and_read(view, batch, guard))

    return persist(handle, guard, id, attempt)


def expect_function(function: object) -> None:
    if not callable(function) or iscoroutinefunction(function):
        raise InvalidQuery(f"modify takes a plain function from a record to the new record, not {brief(function)}.")


def increment(handle: Handle, guard: Guard, id: object, name: str, by: object) -> Op[Any]:
    def attempt(view: View, id_key: bytes) -> Op[Any]:
        field = _changeable(view, name)
        if field.many or field.type not in types.NUMBERS:
            raise InvalidValue(f"Cannot increment {name}: it is {field.type_name}, not a number.")
        try:
            step = field.type.coerce(by)
        except ValueError as error:
            raise field.misfit(by, error) from None
        yield from guard.begin(view, id_key)

        if (counter := view.encoder.counter(name)) and abs(step) < 10**15:
            operation = {"action": "increment", "id": id_key, "by": step, **counter, **guard.request}
            try:
                return int((yield from _write(view, id_key, operation)).result())
            except failures.Failure as failure:
                if failure.name != "inexact":
                    raise

        is_whole = view.encoder.shape.needs_whole_record()
        row = yield from guard.read(view, id_key, view.whole if is_whole else view.projection((name,)))
        old = row.get(name) or 0
        total = Context(prec=MAX_PREC).add(old, step) if field.type is types.DECIMAL else old + step
        batch = yield from _encode_changes(view, id_key, {name: total}, row if is_whole else None, guard, {})
        yield from _store(view, batch, guard)  # not read back: after a lost reply, that could give a later value
        return field.load(batch.values[batch.names.index(field.stored_name)])[0]

    return persist(handle, guard, id, attempt)


def expire(handle: Handle, scope: Q | None, id: object, ttl: object) -> Op[None]:
    guard, lifetime = Guard(scope, None), ttl_ms(ttl) or False

    def attempt(view: View, id_key: bytes) -> Op[None]:
        yield from guard.begin(view, id_key)
        operation = {"action": "expire", "id": id_key, "ttl_ms": lifetime} | guard.request
        (yield from _write(view, id_key, operation)).result()

    return persist(handle, guard, id, attempt)


def delete(handle: Handle, guard: Guard, id: object) -> Op[bool]:
    def attempt(view: View, id_key: bytes) -> Op[bool]:
        try:
            yield from guard.begin(view, id_key)
        except failures.Failure as failure:
            if failure.name != "missing":
                raise
            guard.expect_missing(view)
        operation = {"action": "delete", "ids": [id_key]} | guard.request
        _, deleted, unmet = (yield from _write(view, id_key, operation)).result()
        if unmet:
            raise failures.Failure([b"unmet"])
        return bool(deleted)

    return persist(handle, guard, id, attempt)
