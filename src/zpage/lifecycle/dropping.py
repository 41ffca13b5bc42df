"""Drops a collection, the indexes of one field, or a compound index."""

from contextlib import suppress
from dataclasses import replace

from zpage.lifecycle import building
from zpage.schema import evolution
from zpage.schema.options import Index, check_name
from zpage.schema.schema import Schema
from zpage.storage import catalog
from zpage.storage.failures import Failure
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition
from zpage.storage.reading import PrefixScan, id_keys_of
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.scripts import Script

_DROP = Script("lifecycle.drop")


def drop(link: Link, name: str) -> Op[bool]:
    """Writers are turned away first, and the name is freed last, so a drop that is cut short can be run again."""
    check_name(name)
    schema = None
    while not schema:
        stored = yield from catalog.load(link, name)
        if not stored:
            return False
        is_begun = stored.dropping and stored.version
        schema = stored if is_begun else (yield from catalog.save(link, stored, replace(stored, dropping=True)))
    yield from finish_drop(link, schema)
    return True


def finish_drop(link: Link, schema: Schema) -> Op[None]:
    """Safe beside other clients that finish the same drop, and beside whatever takes its name: see drop.lua."""
    if not schema.version:  # an earlier format began the drop
        saved = yield from catalog.save(link, schema, schema)
        if not saved:
            return
        schema = saved
    view = Handle(link, schema).view

    def step(name: str) -> Op[list[object]]:
        return link.call_all([partition.call(_DROP, {"step": name}) for partition in view.layout.partitions])

    yield from step("begin")
    if (yield from catalog.load(link, schema.name)) == schema:
        for partition in view.layout.partitions:
            with suppress(Failure):
                yield from _unlink_partition(view, partition)
        yield from step("end")
        yield from catalog.remove(link, schema)
    yield from step("forget")


def _unlink_partition(view: View, partition: Partition) -> Op[None]:
    """The records go first, because the index tells them from other programs' keys under the prefix."""
    scan = PrefixScan(view.link, partition.state_key, partition.prefix, form_of(view.schema))
    while not (scan.is_done or view.schema.adopted):
        ids = list(id_keys_of(view, partition, (yield from scan.step()), {}))
        while ids:
            request = {"step": "unlink_records", "ids": ids, "listing": partition.listing}
            del ids[: (yield from view.ask(partition, _DROP, request))]
    scan = PrefixScan(view.link, partition.state_key, partition.home)
    while not scan.is_done:
        if keys := [key for key in (yield from scan.step()) if key != partition.state_key]:
            yield from view.ask(partition, _DROP, {"step": "unlink", "keys": keys})


def drop_index(link: Link, name: str, field: str | Index) -> Op[None]:
    check_name(name)
    schema = yield from catalog.change(link, name, lambda schema: evolution.without_indexes(schema, field))
    yield from building.finish(Handle(link, schema), None)
