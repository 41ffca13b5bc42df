"""Tells a collection's records from other programs' hashes under its prefix, such as ``article:a:stats``."""

from contextlib import suppress

from zpage.errors import InvalidValue
from zpage.schema.schema import Schema
from zpage.storage.forms import form_of
from zpage.storage.layout import Layout, Partition
from zpage.storage.room import earlier_ids
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link


def own_records(view: View, partition: Partition, keys: list[bytes]) -> Op[list[bytes]]:
    """A hash that zpage wrote holds the id that its key ends with."""
    ids = yield from form_of(view.schema).read_ids(view.link, keys, view.schema.id_name)
    return [key for key, id in zip(keys, ids, strict=True) if id == key[len(partition.prefix) :]]


def known_records(view: View, partition: Partition, keys: list[bytes]) -> Op[list[bytes]]:
    """The hashes that are adopted or zpage's own, and those that a sync had put into the index of an earlier format."""
    if view.schema.adopted:
        return keys
    known = set((yield from own_records(view, partition, keys)))
    listing, calls = earlier_ids(view.schema, partition), {}
    for key in set(keys) - known if view.schema.migrating_from else ():
        with suppress(InvalidValue):
            id_key = view.encoder.id_key_of_text(key[len(partition.prefix) :])
            calls[key] = Call((b"ZLEXCOUNT", listing, b"[" + id_key, b"(%b\xff" % id_key), listing)
    counts = yield from view.link.call_all(list(calls.values()))
    known.update(key for key, count in zip(calls, counts, strict=True) if count)
    return [key for key in keys if key in known]


def forget_earlier_ids(link: Link, schema: Schema) -> Op[None]:
    if schema.migrating_from:
        keys = [earlier_ids(schema, partition) for partition in Layout(schema).partitions]
        yield from link.call_all([Call((b"UNLINK", key), key) for key in keys])
