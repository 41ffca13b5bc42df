"""Drops a collection, or the indexes of one field."""

import re
from contextlib import suppress
from dataclasses import replace

from zpage.errors import IndexDamaged
from zpage.model import evolution, kinds
from zpage.ops import building, catalog
from zpage.ops.handle import Handle
from zpage.ops.layout import Layout, Partition
from zpage.ops.scan import Scan, unlink_all
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link


def drop(link: Link, name: str) -> Op[bool]:
    """Writers are turned away first, and the name is freed last, so a drop that is cut short can be run again."""
    evolution.check_name(name)
    schema = yield from catalog.load(link, name)
    while schema and not schema.dropping:
        yield from catalog.save(link, schema, replace(schema, dropping=True))
        schema = yield from catalog.load(link, name)
    if not schema:
        return False
    with suppress(IndexDamaged):
        yield from catalog.install(link, schema)
    for partition in Layout(schema).partitions:
        if not schema.adopted:
            yield from _unlink_records(Handle(link, schema).view, partition)
        yield from unlink_all(link, partition, partition.home)
    yield from catalog.remove(link, schema)
    return True


def _unlink_records(view: View, partition: Partition) -> Op[None]:
    """Spares other programs' hashes under the prefix, such as ``article:1:stats``."""
    scan, start = Scan(view.link, partition.state_key, partition.prefix, hashes_only=True), len(partition.prefix)
    while not scan.is_done:
        keys = yield from scan.step()
        if view.encoder.id_field.kind is kinds.INT:
            keys = [key for key in keys if re.fullmatch(rb"0|-?[1-9]\d*", key[start:])]
        else:
            ids = yield from view.link.call_all([Call((b"HGET", key, b"id"), key) for key in keys])
            keys = [key for key, id in zip(keys, ids, strict=True) if id == key[start:]]
        if keys:
            yield from view.link.call(Call((b"UNLINK", *keys), partition.state_key))


def drop_index(link: Link, name: str, field: str) -> Op[None]:
    evolution.check_name(name)
    schema = yield from catalog.change(link, name, lambda schema: evolution.without_indexes(schema, field))
    yield from building.finish(Handle(link, schema), None)
