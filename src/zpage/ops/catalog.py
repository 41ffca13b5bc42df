"""The catalog of schemas. A change goes here first, and is then installed in each partition."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches

import msgpack

from zpage.errors import NotFound, SchemaError
from zpage.model.schema import FORMAT, Schema
from zpage.ops import failures
from zpage.ops.layout import CATALOG, Layout
from zpage.wire.effects import HOME, Node, Op
from zpage.wire.link import Call, Link, as_mapping, evaluate
from zpage.wire.scripts import Script

_DECLARE, _INSTALL = Script("declare"), Script("install")


def prefixes(link: Link, node: Node = HOME) -> Op[dict[str, bytes]]:
    """Each collection's record prefix, by name."""
    stored = as_mapping((yield from link.call(Call((b"HGETALL", CATALOG), CATALOG, node))))
    return {name.decode(): json.loads(text)["prefix"].encode() for name, text in sorted(stored.items())}


def load(link: Link, name: str) -> Op[Schema | None]:
    text = yield from link.call(Call((b"HGET", CATALOG, name), CATALOG))
    return Schema.from_json(text) if text else None


def require(link: Link, name: str) -> Op[Schema]:
    schema = yield from load(link, name)
    if schema and not schema.dropping:
        return schema
    others = [other for other in (yield from prefixes(link)) if other != name]
    close = get_close_matches(name, others, 1)
    hint = f"Did you mean {close[0]}?" if close else "Declare it with a model, or import a file into it."
    raise NotFound(f"There is no collection called {name}. {hint}")


def overlap_error(prefix: str, other: str, other_prefix: str) -> SchemaError:
    return SchemaError(f"The prefix {prefix!r} overlaps {other_prefix!r} of {other}. Choose another prefix.")


def save(link: Link, old: Schema | None, new: Schema, starts_afresh: bool = False) -> Op[Schema | None]:
    """Returns the schema with its new version, or None if somebody else has changed ``old``."""
    version = max(new.version + 1, time.time_ns() // 10**6)
    new = replace(new, version=version, generation=version if starts_afresh else new.generation)
    arguments = (new.name, old.to_json() if old else "", new.to_json())
    outcome, *details = yield from link.call(evaluate(_DECLARE, [CATALOG], arguments))
    if outcome == b"overlap":
        raise overlap_error(new.prefix, details[0].decode(), details[1].decode())
    return new if outcome == b"ok" else None


def remove(link: Link, schema: Schema) -> Op[None]:
    yield from link.call(evaluate(_DECLARE, [CATALOG], (schema.name, schema.to_json(), "")))


def install(link: Link, schema: Schema) -> Op[int]:
    """Makes the partitions refuse scripts with any older version. Returns how many rows they have."""
    may_create = schema.indexes[0].state == "building" and not schema.dropping
    request = {"format": FORMAT, "generation": schema.generation, "may_create": may_create}
    replies = yield from link.call_all([part.call(_INSTALL, request) for part in Layout(schema).partitions])
    try:
        return sum(map(failures.result, replies))
    except failures.Failure as failure:
        raise failures.explain(failure, schema) from None


def change(link: Link, name: str, transform: Callable[[Schema], Schema]) -> Op[Schema]:
    """Applies ``transform`` to the latest schema, again if another process gets in between."""
    while True:
        old = yield from require(link, name)
        new = transform(old)
        saved = old if new == old else (yield from save(link, old, new))
        if saved:
            yield from install(link, saved)
            return saved


def installed_version(link: Link, schema: Schema) -> Op[int]:
    """The highest version that any partition has seen, which a fresh start has to pass."""
    reads = [Call((b"GET", part.state_key), part.state_key) for part in Layout(schema).partitions]
    return max((msgpack.unpackb(state)["version"] for state in (yield from link.call_all(reads)) if state), default=0)
