"""The catalog of schemas. A change goes here first, and is then installed in each partition."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import msgpack
from redis.exceptions import ResponseError

from zpage.errors import NotFound, ServerError, ServerFull, did_you_mean
from zpage.indexes.tag import CODES
from zpage.schema.schema import FORMAT, Schema
from zpage.storage import failures
from zpage.storage.layout import CATALOG, Layout
from zpage.wire.effects import HOME, Destination, Op, Sleep
from zpage.wire.link import Call, Link, as_mapping, evaluate
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

#: Who follows each collection. Its hash tag puts it in the catalog's hash slot.
LEASES = b"zpage:{zpage:catalog}:leases"

_DECLARE, _INSTALL = Script("storage.declare"), Script("storage.install")

#: The needs are estimates, and each server also has to hold the scripts and their requests.
_MARGIN, _SERVER_BYTES = 1.25, 2**20
#: What a row takes in an ordered index, and a tag's code in its hash, unless the values are long.
_ROW_BYTES, _CODE_BYTES = 150, 100
_MOST_CODES = 2**16


class PartitionState(NamedTuple):
    """A partition's state: see rows/partition.lua. The numbers are 0 if it has none."""

    version: int
    #: Those that have expired are included.
    rows: int
    #: By position, how many members or terms each index has.
    sizes: dict[int, int]
    #: Every change to an index changes this.
    stored: bytes | None


def listing(link: Link, node: Destination = HOME) -> Op[dict[str, dict[str, Any]]]:
    """Each collection's schema as plain JSON, by name. Some may be in a format that this zpage cannot open."""
    stored = as_mapping((yield from link.call(Call((b"HGETALL", CATALOG), CATALOG, node))))
    return {name.decode(): json.loads(text) for name, text in sorted(stored.items())}


def prefixes(link: Link) -> Op[dict[str, bytes]]:
    """Each collection's record prefix, by name."""
    return {name: schema["prefix"].encode() for name, schema in (yield from listing(link)).items()}


def load(link: Link, name: str) -> Op[Schema | None]:
    """A schema in an earlier format comes with version 0, which no script accepts. Saving it begins the migration."""
    text = yield from link.call(Call((b"HGET", CATALOG, name), CATALOG))
    if not text:
        return None
    schema = Schema.from_json(text)
    if (found := json.loads(text)["format"]) > 1:
        return schema if found == FORMAT else replace(schema, version=0)  # install.lua does all that format 2 needs
    emptied = replace(unbuilt(schema), version=0, generation=0, migrating_from=schema.generation)
    # Format 1 called an index ready although it had put the records that it could not hold out of the collection.
    return emptied if schema.adopted else replace(emptied, unproven=tuple(it.position for it in schema.kept_indexes))


def unbuilt(schema: Schema) -> Schema:
    """The schema with every index still to build."""
    if schema.indexes[0].state == "ready":
        schema = replace(schema, unproven=tuple(it.position for it in schema.indexes if it.state == "building"))
    return schema.with_state("building", lambda index: index.is_kept)


def require(link: Link, name: str) -> Op[Schema]:
    schema = yield from load(link, name)
    if schema and not schema.dropping:
        return schema
    others = [other for other in (yield from prefixes(link)) if other != name]
    hint = did_you_mean(name, others) or "Declare it with a model, or import a file into it."
    raise NotFound(f"There is no collection called {name}. {hint}")


def save(link: Link, old: Schema | None, new: Schema, starts_afresh: bool = False) -> Op[Schema | None]:
    """Returns the schema with its new version, or None if another process has changed ``old`` or taken the prefix."""
    # A user who could change the catalog but not the partitions would leave the change half made for everybody.
    yield from _ask_partitions(link, new, {"only_checks": True})
    if old and not old.generation and not new.dropping:  # this turns earlier versions away, and the index is made anew
        yield from _expect_room_to_migrate(link, old)
    seconds, microseconds = map(int, (yield from link.call(Call((b"TIME",), CATALOG))))
    stored_version = json.loads(old.stored_text)["version"] if old else 0  # which one in an earlier format hides
    version = max(new.version + 1, stored_version + 1, seconds * 10**6 + microseconds)
    new = replace(new, version=version, generation=version if starts_afresh or not new.generation else new.generation)
    new = replace(new, stored_text=new.to_json().encode())
    arguments = (new.name, old.stored_text if old else "", new.stored_text)
    return new if (yield from link.call(evaluate(_DECLARE, [CATALOG, LEASES], arguments))) else None


def remove(link: Link, schema: Schema) -> Op[None]:
    yield from link.call(evaluate(_DECLARE, [CATALOG, LEASES], (schema.name, schema.stored_text, "")))


def install(link: Link, schema: Schema) -> Op[int]:
    """Makes the partitions refuse scripts with any older version. Returns how many rows they have."""
    may_create = schema.indexes[0].state == "building"
    request = {"format": FORMAT, "generation": schema.generation, "may_create": may_create}
    try:
        return (yield from _ask_partitions(link, schema, request))
    except ServerError as error:
        if not refuses_writes(error) or (rows := (yield from _rows_once_installed(link, schema))) is None:
            raise
        return rows


def _ask_partitions(link: Link, schema: Schema, request: dict[str, Any]) -> Op[int]:
    replies = yield from link.call_all([part.call(_INSTALL, request) for part in Layout(schema).partitions])
    try:
        return sum(map(failures.result, replies))
    except failures.Failure as failure:
        raise failures.explain(failure, schema) from None


def _rows_once_installed(link: Link, schema: Schema) -> Op[int | None]:
    """For a client that may not write. Whoever has changed the schema may be just about to install it."""
    for pause in (0, 0.01, 0.05, 0.2):
        yield Sleep(pause)
        found = yield from states(link, schema)
        if all(state.version >= schema.version for state in found):
            return sum(state.rows for state in found)
    return None


def change(link: Link, name: str, transform: Callable[[Schema], Schema]) -> Op[Schema]:
    """Applies ``transform`` to the latest schema, again if another process gets in between."""
    while True:
        old = yield from require(link, name)
        new = transform(old)
        saved = old if old.version and new.to_json() == old.to_json() else (yield from save(link, old, new))
        if saved:
            yield from install(link, saved)
            return saved


def states(link: Link, schema: Schema) -> Op[list[PartitionState]]:
    calls = [Call((b"GET", part.state_key), part.state_key) for part in Layout(schema).partitions]
    return list(map(_state, (yield from link.call_all(calls))))


def _state(stored: bytes | None) -> PartitionState:
    state = msgpack.unpackb(stored, raw=True, strict_map_key=False) if stored else {}
    sizes = state.get(b"sizes", {})
    sizes = sizes if isinstance(sizes, dict) else dict(enumerate(sizes, 1))  # a Lua table with no gaps is a list
    return PartitionState(state.get(b"version", 0), state.get(b"rows", 0), sizes, stored)


def installed_version(link: Link, schema: Schema) -> Op[int]:
    """The highest version that any partition has seen, which a fresh start has to pass."""
    return max(state.version for state in (yield from states(link, schema)))


def count_rows(link: Link, schema: Schema) -> Op[int]:
    return sum(state.rows for state in (yield from states(link, schema)))


def _expect_room_to_migrate(link: Link, schema: Schema) -> Op[None]:
    """From format 1. The new index replaces the old, but it adds columns and codes, and the old ids stay to the end."""
    layout, needs, partitions = Layout(schema), Counter[Destination](), {}
    unfinished = sum(index.state == "building" for index in Schema.from_json(schema.stored_text).indexes)
    # The server gives a string that grows up to twice the room that it uses.
    row_bytes = 2 * sum(column.width for column in layout.columns.values()) + unfinished * _ROW_BYTES
    coded = [position for position, column in layout.columns.items() if column == CODES]
    for partition, state in zip(layout.partitions, (yield from states(link, schema)), strict=True):
        measure = Call((b"MEMORY", b"USAGE", partition.listing, b"SAMPLES", 1000), partition.listing)
        [ids_bytes] = yield from link.call_all([measure], None, (ResponseError,))  # a host may withhold the command
        node = link.route(measure)
        partitions[node] = partition
        needs[node] += ids_bytes if isinstance(ids_bytes, int) else state.rows * _ROW_BYTES
        needs[node] += state.rows * row_bytes
        needs[node] += _CODE_BYTES * sum(min(state.sizes.get(at, 0), _MOST_CODES) for at in coded)
    for node, size in needs.items():
        request = {"only_checks": True, "needs": int(size * _MARGIN) + _SERVER_BYTES}
        if lacking := failures.result((yield from link.call(partitions[node].call(_INSTALL, request)))):
            server = "{}:{}".format(*node.address) if node.address else link.target.label
            raise ServerFull(
                f"An earlier zpage stored {schema.name}, and {server} has too little free memory to migrate it. "
                "Nothing was changed, so that version can go on using it. Delete data or raise maxmemory by "
                f"{lacking // 2**20 + 2:,} MiB, then repeat the call or the command."
            )
