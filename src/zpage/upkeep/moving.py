"""Renames or drops a field in every record, while others read and write.

1. The change is announced in the schema. A ``get`` checks the schema only now and then, so all are given time to learn
   of it. From then on, theirs is a script that checks the schema's version as every other does.
2. The schema changes. Scripts read the field under either name, and write only the new one.
3. A pass over the keys changes the records that no writer has.

Each step can be repeated, and answers are right between any two, so a kill loses nothing.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from zpage.errors import InvalidValue, Problem, SchemaError, UnfitRecords
from zpage.query import by_id
from zpage.repair.entries import Progress
from zpage.schema import changes, evolution
from zpage.schema.schema import Move, Schema
from zpage.storage import catalog, failures
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle
from zpage.storage.scan import Scan
from zpage.storage.view import View
from zpage.upkeep import building
from zpage.upkeep.waiting import migrate
from zpage.wire.effects import Op, Sleep
from zpage.wire.link import Link
from zpage.wire.scripts import Script

_MOVE = Script("upkeep.move")
_SHOWN = 5


def move_field(link: Link, name: str, old: str, new: str | None, progress: Progress | None) -> Op[None]:
    """``new`` is None to drop the field."""
    evolution.check_name(name)
    handle = Handle(link, (yield from catalog.require(link, name)))
    yield from migrate(handle, progress)

    def is_done(schema: Schema) -> bool:
        return isinstance(old, str) and old not in schema.fields and schema.retired.get(old, "") == new

    def announce(schema: Schema) -> Schema:
        return schema if schema.move or is_done(schema) else changes.announce(schema, old, new)

    while True:
        yield from _finish(handle, progress)
        if is_done(schema := handle.view.schema):
            return
        if announce(schema).move and new and schema.adopted:
            yield from _expect_no_clash(handle, old, new)
        yield from handle.change_schema(announce)
        if not handle.view.schema.move:
            return
        if (handle.view.schema.move.old, handle.view.schema.move.new) == (old, new):
            return (yield from _finish(handle, progress))


def _finish(handle: Handle, progress: Progress | None) -> Op[None]:
    move = handle.view.schema.move
    if not move:
        return

    def is_same(schema: Schema) -> bool:
        return _is_under_way(move, schema)

    def end(schema: Schema) -> Schema:
        return replace(schema, move=None) if is_same(schema) else schema

    if not move.target:
        yield Sleep(by_id.SCHEMA_SECONDS * 1.05)
        try:
            yield from handle.change_schema(lambda schema: changes.begin(schema) if is_same(schema) else schema)
        except SchemaError:
            yield from handle.change_schema(end)
            raise
    if not move.new:
        yield from building.finish(handle, None)  # which removes its indexes
    done = 0
    for number, partition in enumerate(handle.view.layout.partitions):
        scan = Scan(handle.link, partition.state_key, partition.prefix, form_of(handle.view.schema))
        while not scan.is_done and is_same(handle.view.schema):
            ids = _id_keys(handle.view, number, (yield from scan.step()))
            done += len(ids)
            yield from handle.current(partial(_move, move, number, ids))
            if progress:
                progress(done, None)
    yield from handle.change_schema(end)


def _is_under_way(move: Move, schema: Schema) -> bool:
    return bool(schema.move and schema.move.since == move.since)


def _move(move: Move, number: int, ids: list[bytes], view: View) -> Op[None]:
    """Takes each id off the list when it is done. Another process may have finished the whole move meanwhile."""
    while ids and _is_under_way(move, view.schema):
        request = {"ids": ids, "adopted": view.schema.adopted}
        del ids[: (yield from view.ask(view.layout.partitions[number], _MOVE, request))]


def _id_keys(view: View, number: int, keys: list[bytes]) -> list[bytes]:
    start, ids = len(view.layout.partitions[number].prefix), []
    for key in dict.fromkeys(keys):
        with suppress(InvalidValue):
            ids.append(view.encoder.id_key_of_text(key[start:]))
    return ids


def _expect_no_clash(handle: Handle, old: str, new: str) -> Op[None]:
    """Another program may keep something of its own under the new name."""
    view, problems = handle.view, []
    for number, partition in enumerate(view.layout.partitions):
        scan = Scan(view.link, partition.state_key, partition.prefix, form_of(view.schema))
        while not scan.is_done:
            ids = _id_keys(view, number, (yield from scan.step()))
            rows = yield from handle.current(partial(by_id.read_texts, id_keys=ids, names=[old, new]))
            problems += [
                Problem(failures.printable(view.record_key(id)), f"It has another value under {new}.")
                for id, row in zip(ids, rows, strict=True)
                if row and row[1] not in (None, row[0])
            ]
    if problems:
        raise UnfitRecords(
            f"{old} was not renamed, since {len(problems):,} of the records of {handle.name} have a {new} already. "
            "Choose another name." + "".join(f"\n  {key}: {reason}" for key, reason in problems[:_SHOWN]),
            problems,
        )
