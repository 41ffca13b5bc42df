"""Renames or drops a field in every record, while others read and write.

1. The change is announced in the schema. A ``get`` checks the schema only now and then, so every client is given time
   to see this. From then on, a ``get`` is a script that checks the schema's version.
2. The schema changes. Scripts read the field under either name, and write only the new one.
3. A pass over the keys changes the records that no writer has.
4. The move ends. Another program may have written the old name behind the pass, so those entries are repaired.

Each step can be repeated, and answers are right between any two, so a kill loses nothing.
"""

import json
from dataclasses import replace
from functools import partial

from redis.exceptions import ResponseError

from zpage.errors import InvalidQuery, Problem, SchemaError
from zpage.lifecycle import building
from zpage.lifecycle.building import migrate
from zpage.lifecycle.verify import unfit_error
from zpage.query import by_id
from zpage.repair.entries import Progress, Repair
from zpage.repair.sweeps import Sweep
from zpage.schema import evolution
from zpage.schema.options import check_name
from zpage.schema.ordering import split_direction
from zpage.schema.renaming import relabel
from zpage.schema.schema import DROPPED, Move, Schema
from zpage.storage import catalog, failures
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition
from zpage.storage.reading import read_texts, scan_ids
from zpage.values import limits
from zpage.values.fields import Field
from zpage.values.spellings import UNREADABLE
from zpage.wire.effects import Op, Sleep
from zpage.wire.link import Call, Link
from zpage.wire.scripts import Script

_MOVE = Script("lifecycle.move")


def move_field(link: Link, name: str, old: str, new: str | None, progress: Progress | None) -> Op[None]:
    """``new`` is None to drop the field."""
    check_name(name)
    handle = Handle(link, (yield from catalog.require(link, name)))
    yield from migrate(handle, progress)

    def is_done(schema: Schema) -> bool:
        return isinstance(old, str) and old not in schema.fields and schema.retired.get(old, "") == new

    def announce(schema: Schema) -> Schema:
        return schema if schema.move or is_done(schema) else _announced(schema, old, new)

    while True:
        was_moving = handle.view.schema.move
        yield from _finish(handle, progress)
        if is_done(schema := handle.view.schema):
            if not was_moving:  # a kill may have cut the last step short
                yield from Sweep("drifted").run(handle, Repair())
            return
        if move := announce(schema).move:
            yield from _expect_editable(handle, move, f"{old} was not {'renamed' if new else 'dropped'}")
        # Another program may keep values of its own under the new name.
        if move and new and (clashes := (yield from _find(handle, [new, old], f"It has another value under {new}."))):
            raise unfit_error(
                f"{old} was not renamed, since {len(clashes):,} of the records of {name} have a {new} already. "
                "Choose another name.",
                clashes,
            )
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
            yield from handle.change_schema(lambda schema: _begun(schema) if is_same(schema) else schema)
        except SchemaError:
            yield from handle.change_schema(end)
            raise
    if not move.new:
        yield from building.finish(handle, None)  # which removes its indexes
    done, clashes = 0, set[bytes]()

    def move_some(partition: Partition, ids: list[bytes]) -> Op[None]:
        nonlocal done
        done += len(ids)
        yield from handle.current(partial(_move, move, partition.tag, ids, clashes))
        if progress:
            progress(done, None)

    if is_same(handle.view.schema):
        yield from scan_ids(handle.view, move_some)
    if is_same(handle.view.schema):  # a record may have grown since the start
        yield from _expect_editable(handle, move, f"The change to {move.old} is unfinished")
    yield from handle.change_schema(end)
    yield from Sweep("drifted").run(handle, Repair())
    if clashes:
        reason = _left_behind(move.source, str(move.new))
        raise unfit_error(
            f"{move.old} is renamed, but {len(clashes):,} of the records of {handle.name} have a value under each "
            "name, since another program wrote one meanwhile.",
            [Problem(failures.printable(key), reason) for key in sorted(clashes)],
        )


def _is_under_way(move: Move, schema: Schema) -> bool:
    return bool(schema.move and schema.move.since == move.since)


def _move(move: Move, tag: str, ids: list[bytes], clashes: set[bytes], view: View) -> Op[None]:
    """Takes each id off the list when it is done. Another process may have finished the whole move meanwhile."""
    while ids and _is_under_way(move, view.schema):
        request = {"ids": ids, "adopted": view.schema.adopted}
        done, with_both = yield from view.ask(view.layout.partitions[view.schema.partitions.index(tag)], _MOVE, request)
        clashes.update(map(view.record_key, with_both))
        del ids[:done]


def _expect_editable(handle: Handle, move: Move, outcome: str) -> Op[None]:
    """Refuses the move if a JSON record is not valid, or would be too long with the new name: scripts skip those."""
    view, form, problems = handle.view, form_of(handle.view.schema), set[Problem]()
    if view.schema.storage != "json":
        return
    before, after = (len(json.dumps(it, ensure_ascii=False).encode()) for it in (move.source, move.new or ""))
    most_bytes = limits.JSON_RECORD_BYTES - max(0, after - before)

    def inspect(_: Partition, ids: list[bytes]) -> Op[None]:
        keys = list(map(view.record_key, ids))
        rows = yield from handle.current(partial(read_texts, id_keys=ids, names=[move.source]))
        sizes = yield from view.link.call_all([Call((b"STRLEN", key), key) for key in keys], None, (ResponseError,))
        for id_key, key, row, size in zip(ids, keys, rows, sizes, strict=True):
            text = (row and row[0]) or b""
            if isinstance(size, int) and size > most_bytes:
                reason = f"It has {size:,} bytes of JSON, and may have {most_bytes:,} for this change."
            elif text.startswith(UNREADABLE):
                reason = text[1:].decode()
            else:
                continue
            [fields] = yield from form.read_whole(view.link, [key])
            if move.source.encode() in fields and _is_ours(view, id_key, fields.get(view.schema.id_name.encode())):
                problems.add(Problem(failures.printable(key), reason))

    yield from scan_ids(view, inspect)
    if problems:
        raise unfit_error(
            f"{outcome}, since {len(problems):,} of the records of {handle.name} cannot be changed. Put them right or "
            "delete them, then repeat the call.",
            sorted(problems),
        )


def find_old_names(link: Link, name: str) -> Op[list[Problem]]:
    """The records in which a program still writes a field under the name that it had before a rename."""
    handle, problems = Handle(link, (yield from catalog.require(link, name))), []
    schema = handle.view.schema
    in_use = {field.stored_name for field in schema.fields.values()}
    for old, new in schema.retired.items() if not schema.move else ():
        if new and new == schema.fields[new].stored_name and old not in in_use:
            problems += yield from _find(handle, [old, new], _left_behind(old, new))
    return problems


def _left_behind(old: str, new: str) -> str:
    return f"It has {old}, which was renamed to {new} and is not read. Have its writer use {new}, and delete {old}."


def _find(handle: Handle, names: list[str], reason: str) -> Op[list[Problem]]:
    """The records that have a value under the first name, and not the same one under the second."""
    view, problems = handle.view, set[Problem]()

    def inspect(_: Partition, ids: list[bytes]) -> Op[None]:
        rows = yield from handle.current(partial(read_texts, id_keys=ids, names=names))
        for id_key, row in zip(ids, rows, strict=True):
            if row and row[0] not in (None, row[1]) and _is_ours(view, id_key, row[-1]):
                problems.add(Problem(view.printable_key(id_key), reason))

    yield from scan_ids(view, inspect)
    return sorted(problems)


def _is_ours(view: View, id_key: bytes, own_id: bytes | None) -> bool:
    """See storage/ownership.lua."""
    return view.schema.adopted or own_id == view.encoder.id_text(id_key)


def _announced(schema: Schema, old: str, new: str | None) -> Schema:
    """The schema after step 1, when every read checks the schema's version. ``new`` is None to drop the field."""
    field = _changeable(schema, old)
    if new is None:
        _expect_unused(schema, field)
    else:
        _expect_free(schema, field, new)
        if field.stored and field.stored.name:  # the records go on spelling it as their other programs do
            return _retired(relabel(schema, old, new), old, new)
    return replace(schema, move=Move(old, new, field.stored_name, schema.version))


def _begun(schema: Schema) -> Schema:
    """The schema after step 2. Until every record is changed, storage/forms/moving.lua reads either name."""
    if not schema.move or schema.move.target:
        return schema
    old, new = schema.move.old, schema.move.new
    target = new or f"{DROPPED}{schema.version}"
    move = schema.move._replace(target=target)
    if new:  # a declaration may have come in between
        _expect_free(schema, schema.fields[old], new)
        return replace(_retired(relabel(schema, old, new), old, new), move=move)
    _expect_unused(schema, schema.fields[old])
    gone = {old, *(name for name, path in schema.paths.items() if path.parent.name == old)}
    schema = evolution.without_indexes(schema, old)
    # A dropped index keeps its place in the digest, under a name that no record has.
    indexes = [replace(it, paths=tuple(target if name in gone else name for name in it.paths)) for it in schema.indexes]
    return replace(
        _retired(schema, old, None),
        fields={name: field for name, field in schema.fields.items() if name not in gone},
        paths={name: path for name, path in schema.paths.items() if name not in gone},
        indexes=tuple(indexes),
        widened=tuple(name for name in schema.widened if name not in gone),
        move=move,
    )


def _retired(schema: Schema, old: str, new: str | None) -> Schema:
    earlier = {name: new if now == old else now for name, now in schema.retired.items() if name != new}
    return replace(schema, retired=earlier | {old: new})


def _changeable(schema: Schema, name: str) -> Field:
    try:
        field = schema.field(name)
    except InvalidQuery as error:
        raise SchemaError(str(error)) from None
    if name == "id":
        raise SchemaError("The id cannot be renamed or dropped: it is the end of each record's key.")
    if name not in schema.fields:
        raise SchemaError(f"{name} is inside {field.root.name}. Change such values with modify.")
    return field


def _expect_free(schema: Schema, field: Field, new: str) -> None:
    if not isinstance(new, str) or not new or new == "only_if" or new.startswith(("-", "zpage:")):
        raise SchemaError(f"{new!r} cannot name a field.")
    others = [it for it in schema.by_name.values() if it.root.name != field.name]
    if new in schema.by_name or any(new == it.stored_name for it in others):
        raise SchemaError(
            f"{schema.name} already has a field {new}. If a newer model added it too soon and it holds nothing that "
            f"you need, remove it with db.drop_field or `zpage drop-field {schema.name} {new}`."
        )


def _expect_unused(schema: Schema, field: Field) -> None:
    if schema.keep and schema.field(schema.keep.field).root.name == field.name:
        raise SchemaError(f"{schema.name} keeps its records by {field.name}. Change that first, with db.set_keep.")
    if any(split_direction(schema, spec)[0].root.name == field.name for spec in schema.order_by):
        raise SchemaError(f"{schema.name} is ordered by {field.name}. Declare it with another order_by first.")
