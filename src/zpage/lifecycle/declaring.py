"""Opens and declares collections."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from zpage.errors import (
    AccessDenied,
    IndexDamaged,
    Problem,
    SchemaError,
    ServerError,
    ServerFull,
    UnfitRecords,
    Unsupported,
)
from zpage.lifecycle import adoption, building, checking, verify
from zpage.lifecycle.building import WaitingHandle, migrate
from zpage.lifecycle.dropping import finish_drop
from zpage.records.dicts import DictShape
from zpage.records.models import ModelShape
from zpage.repair.entries import Progress, Repair
from zpage.schema import evolution
from zpage.schema.declaration import Declaration, declare
from zpage.schema.options import Keep, Options, check_name
from zpage.schema.renaming import as_declared, change_as_declared
from zpage.schema.schema import Schema
from zpage.storage import catalog
from zpage.storage.failures import printable
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle, View
from zpage.storage.layout import CATALOG
from zpage.values import constraints
from zpage.wire import shards
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

log = logging.getLogger("zpage")

_FILL = Script("lifecycle.fill")
_NOTHING = Declaration({}, {}, {}, is_whole=False)


class Follower(Protocol):
    """What opening a collection needs from ``follower/``, which itself builds on this package."""

    def begin(self, handle: Handle, is_new: bool) -> Op[None]: ...

    def delay(self, handle: Handle) -> Op[None] | None: ...

    def catch_up(self, handle: Handle, progress: Progress | None = None) -> Op[None]: ...


def open_collection(
    link: Link,
    name: str,
    model: object,
    options: Options,
    progress: Progress | None,
    following: Follower | None = None,
) -> Op[Handle]:
    check_name(name)
    declaration = None if model is None else declare(model)
    yield from _refuse_evicting_server(link)
    schema, is_new, has_migrated = None, False, False
    while not schema:
        stored = yield from (catalog.load if declaration else catalog.require)(link, name)
        if stored and stored.dropping:
            yield from finish_drop(link, stored)
        elif stored and not stored.tagged and (yield from shards.is_sharded(link, CATALOG)):
            raise Unsupported(
                f"{link.target.label} has several shards behind one address, and the keys of {name} have no hash tag "
                "to keep them with their index. Export it from a server with one shard, and import it here."
            )
        elif stored and stored.is_migrating:
            if (yield from _migrate_if_needed(link, stored, declaration, options, progress)):
                has_migrated = True
            else:
                schema = stored
        elif stored:
            schema = yield from _extend(link, stored, declaration or _NOTHING, options)
        elif declaration:
            schema, is_new = yield from _create(link, name, declaration, options)

    if declaration:
        schema = replace(schema, normalisers=declaration.normalisers, declared_paths=declaration.paths)
        schema = as_declared(replace(schema, declared=frozenset(declaration.fields)))
        _report_wider_constraints(schema, declaration)
    shape = DictShape(schema, declaration.fields if declaration and declaration.fields else None)
    if declaration and isinstance(model, type):
        shape = ModelShape(schema, model, declaration)
    handle = WaitingHandle(link, schema, shape)
    delay = following.delay if following else None
    if schema.is_migrating:
        handle.delay = delay
        return handle
    if following:  # before the build, which could miss what is written meanwhile
        yield from following.begin(handle, is_new)
    declaration = declaration or (_NOTHING if options.indexes else None)
    problems = (yield from _build(handle, declaration, options, progress, is_new)) if declaration else []
    if declaration and None in evolution.indexes_for(handle.view.schema, declaration, options):
        # Another process that shared the build has withdrawn an index, and only it was told why.
        return (yield from open_collection(link, name, model, options, None, following))
    if options.adopt and stored and not stored.adopted:
        yield from building.finish(handle, progress)
        problems = list(dict.fromkeys(problems + (yield from checking.sync(handle, progress)).problems))
    if options.keep or has_migrated:  # not before the declared rule has loosened the stored one
        yield from building.trim(handle)
    if options.keep:
        _report_looser_rule(handle.view.schema, options.keep)
    if problems:
        raise verify.unfit_error(
            f"{name} is indexed and can be opened, but {len(problems):,} of its records have problems. Those whose "
            f"values do not fit are left out of queries until they are put right. `zpage check {name}` lists them all.",
            problems,
        )
    handle.delay = delay
    if following and progress:
        yield from following.catch_up(handle, progress)
    return handle


def set_keep(link: Link, name: str, keep: Keep | None) -> Op[None]:
    change = partial(evolution.with_keep, keep=Options(keep=keep).keep)
    handle = yield from open_collection(link, name, None, Options(), None)
    yield from handle.change_schema(change)
    yield from migrate(handle, None)
    yield from verify.find_misfits(handle, Repair())  # a record that lacked the last rule's value may fit now
    yield from building.trim(handle)


def set_constraints(link: Link, name: str, model: object) -> Op[None]:
    declaration = declare(model)
    handle = yield from open_collection(link, name, None, Options(), None)
    change = partial(evolution.with_constraints, declaration=declaration)
    yield from handle.change_schema(partial(change_as_declared, declaration.fields, change))


def _build(
    handle: Handle, declaration: Declaration, options: Options, progress: Progress | None, is_new: bool
) -> Op[list[Problem]]:
    """A model also builds the indexes that another declared, but opens if that fails, since it may be a rollback."""
    schema = handle.view.schema
    needed = [schema.indexes[0], *evolution.indexes_for(schema, declaration, options)]
    if not declaration.fields or any(not index or index.state != "ready" for index in needed):
        return (yield from building.finish(handle, progress, is_new))
    try:
        yield from building.finish_and_log(handle, progress)
    except (ServerFull, UnfitRecords) as error:
        log.warning("An index that another model declared was not built. %s", error)
    except ServerError as error:
        if not refuses_writes(error):
            raise
    return []


def _migrate_if_needed(
    link: Link, stored: Schema, declaration: Declaration | None, options: Options, progress: Progress | None
) -> Op[bool]:
    """Migrates if the call changes the schema, or is the first with a model and can write. Says whether it did."""
    try:
        wanted = evolution.extend(stored, declaration or _NOTHING, options, has_rows=True)
    except SchemaError:  # the collection may turn out to be empty, and then the change is allowed
        wanted = None
    is_asked_to_index = bool(declaration and not declaration.fields)
    if wanted == stored and not is_asked_to_index and (stored.version or not declaration):
        return False
    try:
        yield from migrate(Handle(link, stored), progress)
    except ServerError as error:
        adds_nothing = wanted and _without_constraints(wanted) == _without_constraints(stored)
        if is_asked_to_index or not (adds_nothing and refuses_writes(error)):
            raise
        return False
    return True


def _report_looser_rule(schema: Schema, declared: Keep) -> None:
    in_force = schema.keep or Keep(declared.field)
    if (in_force.count, in_force.age) != (declared.count, declared.age) or declared.tz not in (None, in_force.tz):
        message = "%s goes by %r, to keep all that earlier rules did. To apply %r, call db.set_keep."
        log.warning(message, schema.name, in_force, declared)


def _report_wider_constraints(schema: Schema, declaration: Declaration) -> None:
    for name, declared in declaration.constraints.items():
        if name in schema.fields and (stored := schema.fields[name].constraints) is not None:
            in_force = dict(constraints.flattened(stored))
            if any(in_force.get(place) != bound for place, bound in constraints.flattened(declared)):
                message = "%s lets %s have all that earlier declarations did. To narrow it, call db.set_constraints."
                log.warning(message, schema.name, name)


def _without_constraints(schema: Schema) -> str:
    fields = {name: replace(field, constraints=None) for name, field in schema.fields.items()}
    return replace(schema, fields=fields).to_json()


def _extend(link: Link, stored: Schema, declaration: Declaration, options: Options) -> Op[Schema | None]:
    has_rows = True
    with suppress(IndexDamaged):  # it must still open, so that it can be repaired
        has_rows = (yield from catalog.install(link, stored)) > 0 or stored.indexes[0].state != "ready"
    if stored.adopted or options.adopt:
        declaration = yield from adoption.look_again(link, stored, declaration)
    schema = evolution.extend(stored, declaration, options, has_rows)
    if schema.to_json() == stored.to_json():
        return stored
    if schema.adopted and not stored.adopted:
        yield from adoption.expect_right_storage(link, schema)
        # The records may hold values that look free.
        schema = schema.with_state("building", lambda index: index.is_kept and index.kind.is_unique)
    if has_rows:
        yield from verify.expect_fit(Handle(link, stored), schema)
    if has_rows and (defaults := evolution.lost_defaults(stored, schema)):
        yield from _fill(Handle(link, stored), defaults)
    try:
        saved = yield from catalog.save(link, stored, schema)
    except ServerError as error:
        # Constraints only concern writes, so a client that cannot write now has no need to store them.
        cannot_write = refuses_writes(error) or isinstance(error, AccessDenied | ServerFull)
        if cannot_write and _without_constraints(schema) == _without_constraints(stored):
            return stored
        raise
    if saved:
        yield from catalog.install(link, saved)
        for name in stored.retired.keys() & saved.fields.keys():
            log.warning("%s was dropped from %s, and this model has added it again, empty.", name, saved.name)
    return saved


def _fill(handle: Handle, defaults: dict[str, bytes]) -> Op[None]:
    """Writes defaults into the records that lack those fields, because an absent field is about to mean None."""
    yield from building.finish(handle, None)
    if handle.view.schema.adopted:
        yield from checking.sync(handle, None)

    def attempt(view: View) -> Op[None]:
        still_due = {
            it.stored_name: it.default for it in map(view.schema.field, defaults) if it.default == defaults[it.name]
        }
        for partition in view.layout.partitions:
            start = 0
            while start is not None:
                start = yield from view.ask(partition, _FILL, {"defaults": still_due, "from": start})

    yield from handle.current(attempt)


def _create(link: Link, name: str, declaration: Declaration, options: Options) -> Op[tuple[Schema | None, bool]]:
    """The new schema, unless another process was first, and whether no earlier index has left keys."""
    primaries = len((yield from link.primaries())) if link.is_cluster else None
    if not primaries and (yield from shards.is_sharded_for_writing(link, b"zpage:probe:")):
        primaries = 1
    schema = evolution.create(name, declaration, options, primaries)
    for other, prefix in (yield from catalog.prefixes(link)).items():
        if other != name and (prefix.startswith(schema.prefix.encode()) or schema.prefix.encode().startswith(prefix)):
            raise SchemaError(
                f"The prefix {schema.prefix!r} overlaps {prefix.decode()!r} of {other}. Choose another prefix."
            )
    if options.adopt:
        yield from adoption.expect_right_storage(link, schema)
        declaration, plain_ids = yield from adoption.look(link, schema, declaration)
        schema = replace(evolution.create(name, declaration, options, primaries), plain_ids=plain_ids)
    elif keys := (yield from adoption.sample(link, schema, form_of(schema), 1)):
        if (yield from catalog.load(link, name)):
            return None, False
        raise SchemaError(
            f"There are {form_of(schema).plural} under {schema.prefix!r} already, such as {printable(keys[0])}. "
            f"Index them in place with adopt=True or `zpage index {name}`, or choose another name or prefix."
        )
    leftover = yield from catalog.installed_version(link, schema)
    saved = yield from catalog.save(link, None, replace(schema, version=leftover), starts_afresh=True)
    if saved:
        yield from catalog.install(link, saved)
    return saved, not leftover


def _refuse_evicting_server(link: Link) -> Op[None]:
    calls = [Call((b"INFO", b"memory"), node=node) for node in (yield from link.primaries())]
    try:
        replies = yield from link.call_all(calls)
    except ServerError as error:
        if type(error) not in (ServerError, AccessDenied):
            raise
        return  # INFO is withheld. A lost index key is still noticed when it is next needed.
    for reply in replies:
        if policy := re.search(rb"maxmemory_policy:(allkeys-\w+)", reply):
            raise Unsupported(
                f"{link.target.label} has maxmemory-policy {policy[1].decode()}, which can evict the keys of an "
                "index. Set it to noeviction or a volatile-* policy, or use another server."
            )
