"""Opens and declares collections."""

import re
from contextlib import suppress
from dataclasses import replace

from zpage.errors import AccessDenied, IndexDamaged, SchemaError, ServerError, UnfitRecords, Unsupported
from zpage.model import evolution
from zpage.model.declaration import Declaration, declare
from zpage.model.evolution import Options
from zpage.model.model_shape import ModelShape
from zpage.model.schema import Schema
from zpage.model.shapes import DictShape
from zpage.ops import building, catalog, checking, failures
from zpage.ops.dropping import drop
from zpage.ops.handle import Handle
from zpage.ops.layout import Layout
from zpage.ops.mend import Progress
from zpage.ops.scan import Scan
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link

_PROBLEMS_SHOWN = 5


def open_collection(link: Link, name: str, model: object, options: Options, progress: Progress | None) -> Op[Handle]:
    evolution.check_name(name)
    declaration = None if model is None else declare(model)
    yield from _refuse_evicting_server(link)
    schema, is_new = None, False
    while not schema:
        stored = yield from (catalog.load if declaration else catalog.require)(link, name)
        if stored and stored.dropping:
            yield from drop(link, name)
        elif stored:
            schema = yield from _extend(link, stored, declaration or Declaration({}, {}, {}, is_whole=False), options)
        elif declaration:
            schema, is_new = yield from _create(link, name, declaration, options)

    shape = DictShape(schema, declaration.fields if declaration and declaration.fields else None)
    if declaration and isinstance(model, type):
        shape = ModelShape(schema, model, declaration)
    handle = Handle(link, replace(schema, normalisers=declaration.normalisers if declaration else {}), shape)
    problems = (yield from building.finish(handle, progress, is_new)) if declaration else []
    if options.adopt and stored and not stored.adopted:
        problems += (yield from checking.sync(handle, progress)).problems
    if options.keep:
        yield from building.trim(handle)
    if problems:
        shown = "".join(f"\n  {key}: {reason}" for key, reason in problems[:_PROBLEMS_SHOWN])
        raise UnfitRecords(
            f"{name} is indexed and can be opened, but {len(problems):,} of its hashes have problems. Those whose "
            "values do not fit are left out of queries until they are put right. "
            f"`zpage check {name}` lists them all.{shown}",
            problems,
        )
    return handle


def _extend(link: Link, stored: Schema, declaration: Declaration, options: Options) -> Op[Schema | None]:
    has_rows = True
    with suppress(IndexDamaged):  # it must still open, so that it can be repaired
        has_rows = (yield from catalog.install(link, stored)) > 0 or stored.indexes[0].state != "ready"
    schema = evolution.extend(stored, declaration, options, has_rows)
    if schema == stored:
        return stored
    saved = yield from catalog.save(link, stored, schema)
    if saved:
        yield from catalog.install(link, saved)
    return saved


def _create(link: Link, name: str, declaration: Declaration, options: Options) -> Op[tuple[Schema | None, bool]]:
    """The new schema, unless another process was first, and whether no earlier index has left keys."""
    primaries = len((yield from link.primaries())) if link.is_cluster else None
    schema = evolution.create(name, declaration, options, primaries)
    for other, prefix in (yield from catalog.prefixes(link)).items():
        if other != name and (prefix.startswith(schema.prefix.encode()) or schema.prefix.encode().startswith(prefix)):
            raise catalog.overlap_error(schema.prefix, other, prefix.decode())
    existing = None if options.adopt else (yield from _first_hash(link, schema))
    if existing:
        if (yield from catalog.load(link, name)):
            return None, False
        raise SchemaError(
            f"There are hashes under {schema.prefix!r} already, such as {failures.printable(existing)}. Index them "
            f"in place with adopt=True or `zpage index {name}`, or choose another name or prefix."
        )
    leftover = yield from catalog.installed_version(link, schema)
    saved = yield from catalog.save(link, None, replace(schema, version=leftover), starts_afresh=True)
    if saved:
        try:
            yield from catalog.install(link, saved)
        except AccessDenied:
            yield from catalog.remove(link, saved)
            raise
    return saved, not leftover


def _first_hash(link: Link, schema: Schema) -> Op[bytes | None]:
    for partition in Layout(schema).partitions:
        scan = Scan(link, partition.state_key, partition.prefix, hashes_only=True)
        while not scan.is_done:
            if keys := (yield from scan.step()):
                return keys[0]
    return None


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
