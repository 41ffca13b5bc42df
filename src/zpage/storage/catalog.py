"""The catalog of schemas. A change goes here first, and is then installed in each partition."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgpack
from redis.exceptions import ResponseError

from zpage.errors import NotFound, SchemaError, ServerError, ServerFull, did_you_mean
from zpage.indexes.tag import CODES
from zpage.schema.schema import FORMAT, Schema
from zpage.storage import failures
from zpage.storage.layout import CATALOG, Layout, Partition
from zpage.wire.effects import HOME, Destination, Op, Sleep
from zpage.wire.link import Call, Link, as_mapping, evaluate
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

#: Who follows each collection. Its hash tag puts it in the catalog's hash slot.
LEASES = b"zpage:{zpage:catalog}:leases"

_DECLARE, _INSTALL = Script("storage.declare"), Script("storage.install")


_ROOM = Script("storage.room")

#: The needs are estimates, and each server also has to hold the scripts and their requests.
_MARGIN, _SERVER_BYTES = 1.25, 2**20
#: What a row takes in an ordered index, and a tag's code in its hash, unless the values are long.
_ROW_BYTES, _CODE_BYTES = 150, 100
_MOST_CODES = 2**16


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


def overlap_error(prefix: str, other: str, other_prefix: str) -> SchemaError:
    return SchemaError(f"The prefix {prefix!r} overlaps {other_prefix!r} of {other}. Choose another prefix.")


def save(link: Link, old: Schema | None, new: Schema, starts_afresh: bool = False) -> Op[Schema | None]:
    """Returns the schema with its new version, or None if somebody else has changed ``old``."""
    # A user who could change the catalog but not the partitions would leave the change half made for everybody.
    yield from _ask_partitions(link, new, {"only_checks": True})
    if old and not old.generation and not new.dropping:  # this turns earlier versions away, and the index is made anew
        yield from expect_room(link, old.name, (yield from needs_of_format_1(link, old)))
    seconds, microseconds = map(int, (yield from link.call(Call((b"TIME",), CATALOG))))
    stored_version = json.loads(old.stored_text)["version"] if old else 0  # which one in an earlier format hides
    version = max(new.version + 1, stored_version + 1, seconds * 10**6 + microseconds)
    new = replace(new, version=version, generation=version if starts_afresh or not new.generation else new.generation)
    new = replace(new, stored_text=new.to_json().encode())
    arguments = (new.name, old.stored_text if old else "", new.stored_text)
    outcome, *details = yield from link.call(evaluate(_DECLARE, [CATALOG, LEASES], arguments))
    if outcome == b"overlap":
        raise overlap_error(new.prefix, details[0].decode(), details[1].decode())
    return new if outcome == b"ok" else None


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
        found = [state and msgpack.unpackb(state) for state in (yield from states(link, schema))]
        if all(state and state["version"] >= schema.version for state in found):
            return sum(state["rows"] for state in found if state)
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


def installed_version(link: Link, schema: Schema) -> Op[int]:
    """The highest version that any partition has seen, which a fresh start has to pass."""
    return max((msgpack.unpackb(state)["version"] for state in (yield from states(link, schema)) if state), default=0)


def count_rows(link: Link, schema: Schema) -> Op[int]:
    """Those that have expired are included."""
    return sum(msgpack.unpackb(state)["rows"] for state in (yield from states(link, schema)) if state)


def states(link: Link, schema: Schema) -> Op[list[bytes | None]]:
    """Each partition's state as it is stored. Every change to an index changes it."""
    return link.call_all([Call((b"GET", part.state_key), part.state_key) for part in Layout(schema).partitions])


def expect_room(link: Link, name: str, needs: Mapping[Partition, int]) -> Op[None]:
    """Raises unless each server has room for what all of its partitions will grow by, in bytes."""
    totals, keys = Counter[Destination](), dict[Destination, bytes]()
    for partition, size in needs.items():
        node = link.route(Call((), partition.state_key))
        totals[node] += size
        keys[node] = partition.state_key
    calls = [evaluate(_ROOM, [keys[node]], [int(size * _MARGIN) + _SERVER_BYTES]) for node, size in totals.items()]
    for node, lacking in zip(totals, (yield from link.call_all(calls)), strict=True):
        if lacking:
            server = "{}:{}".format(*node.address) if node.address else link.target.label
            raise ServerFull(
                f"An earlier zpage stored {name}, and {server} has too little free memory to migrate it. Nothing was "
                f"changed, so that version can go on using it. Delete data or raise maxmemory by "
                f"{lacking // 2**20 + 2:,} MiB, then repeat the call or the command."
            )


def needs_of_format_1(link: Link, schema: Schema) -> Op[dict[Partition, int]]:
    """The new index replaces the old, but it adds columns and codes, and the old list of ids stays to the end."""
    layout, needs = Layout(schema), {}
    unfinished = sum(index.state == "building" for index in Schema.from_json(schema.stored_text).indexes)
    # The server gives a string that grows up to twice the room that it uses.
    row_bytes = 2 * sum(column.width for column in layout.columns.values()) + unfinished * _ROW_BYTES
    for partition in layout.partitions:
        key, ids = partition.state_key, partition.listing
        calls = [Call((b"GET", key), key), Call((b"MEMORY", b"USAGE", ids, b"SAMPLES", 1000), ids)]
        stored, ids_bytes = yield from link.call_all(calls, None, (ResponseError,))
        state = msgpack.unpackb(stored, raw=True, strict_map_key=False) if isinstance(stored, bytes) else {}
        rows, sizes = state.get(b"rows", 0), state.get(b"sizes", ())
        terms = sizes if isinstance(sizes, dict) else dict(enumerate(sizes, 1))  # a Lua table with no gaps is a list
        codes = sum(min(terms.get(at, 0), _MOST_CODES) for at, column in layout.columns.items() if column == CODES)
        ids_bytes = ids_bytes if isinstance(ids_bytes, int) else rows * _ROW_BYTES  # a host may withhold the command
        needs[partition] = rows * row_bytes + codes * _CODE_BYTES + ids_bytes
    return needs
