"""Applies a scan's criteria with plain commands, where ``match/filter.lua`` cannot be used.

That is for a user who may not run scripts, and on a host with several shards behind one address.
"""

import logging
from collections.abc import Sequence
from typing import Any

from redis.exceptions import ResponseError

from zpage.errors import ServerError
from zpage.keyspace.match.conditions import accepts
from zpage.keyspace.match.criteria import Columns, Criteria
from zpage.keyspace.scan.found import Found
from zpage.keyspace.scan.hash_slots import checked
from zpage.wire.effects import Command, Node, Op
from zpage.wire.link import Call, Link

log = logging.getLogger("zpage")

_LENGTH_OF = {
    b"string": b"STRLEN",
    b"hash": b"HLEN",
    b"list": b"LLEN",
    b"set": b"SCARD",
    b"zset": b"ZCARD",
    b"stream": b"XLEN",
}
#: A guess at what a key, or one member of it, takes.
_OVERHEAD_BYTES = 56


class ClientFilter:
    def __init__(self, link: Link, criteria: Criteria, columns: Columns) -> None:
        self._link, self._criteria, self._columns = link, criteria, columns
        self._has_field_ttls = self._has_memory_usage = True

    def apply(self, node: Node, keys: list[bytes]) -> Op[Found]:
        """The matches among ``keys``. Unlike in a script, a key can change between two commands."""
        criteria = self._criteria
        ttls = yield from self._ask(node, [(b"TTL", key) for key in keys])
        kept = [ttl == -1 if criteria.no_ttl else ttl != -2 for ttl in ttls]
        found = Found(keys, ttls, [], [], []).only(kept)

        types = yield from self._ask(node, [(b"TYPE", key) for key in found.keys])
        found = found._replace(types=types).only([self._takes(type_name.decode()) for type_name in types])

        permanent = [key for key, ttl, type_name in zip(*found[:3], strict=True) if ttl == -1 and type_name == b"hash"]
        if expiring := (yield from self._ttls_by_fields(node, permanent)):
            found = found._replace(ttls=list(map(expiring.get, found.keys, found.ttls)))
            found = found.only([ttl == -1 or not criteria.no_ttl for ttl in found.ttls])

        if criteria.conditions:
            fields = [condition.field for condition in criteria.conditions]
            reads = [
                (b"HMGET", key, *fields) if type_name == b"hash" else (b"GET", key)
                for key, type_name in zip(found.keys, found.types, strict=True)
            ]
            rows = [
                [row] * len(fields) if isinstance(row, bytes) else row for row in (yield from self._ask(node, reads))
            ]
            kept = [bool(row) and accepts(criteria.conditions, criteria.logic, row) for row in rows]
            found = found._replace(values=rows).only(kept)

        if self._columns.with_size:
            sizes = yield from self._sizes(node, found)
            found = found._replace(sizes=sizes).only([size is not None for size in sizes])
        return found

    def _sizes(self, node: Node, found: Found) -> Op[list[Any]]:
        if self._has_memory_usage:
            try:
                return (yield from self._ask(node, [(b"MEMORY", b"USAGE", key) for key in found.keys]))
            except ServerError as error:
                if type(error) is not ServerError:
                    raise
                log.warning("%s has no MEMORY USAGE, so sizes are guessed from lengths.", self._link.target.label)
                self._has_memory_usage = False
        pairs = list(zip(found.keys, found.types, strict=True))
        lengths = yield from self._ask(node, [(_LENGTH_OF.get(kind, b"EXISTS"), key) for key, kind in pairs])
        return [
            _OVERHEAD_BYTES + len(key) + (length or 0) * (1 if kind == b"string" else _OVERHEAD_BYTES)
            for (key, kind), length in zip(pairs, lengths, strict=True)
        ]

    def _ttls_by_fields(self, node: Node, keys: list[bytes]) -> Op[dict[bytes, int]]:
        """The TTLs of the hashes whose fields all expire. Checking one field first rules out most hashes."""
        expiring: dict[bytes, int] = {}
        for listing, *count in ((b"HRANDFIELD", b"1"), (b"HKEYS",)) if self._has_field_ttls else ():
            names = yield from self._ask(node, [(listing, key, *count) for key in keys])
            asked = {key: fields for key, fields in zip(keys, names, strict=True) if fields}
            calls = [Call((b"HTTL", key, b"FIELDS", len(fields), *fields), node=node) for key, fields in asked.items()]
            replies = yield from self._link.call_all(calls, None, (ResponseError,))
            self._has_field_ttls &= not any("unknown command" in str(reply) for reply in replies[:1])
            answers = zip(asked, replies, strict=True)
            expiring = {key: max(ttls) for key, ttls in answers if isinstance(ttls, list) and min(ttls) >= 0}
            keys = list(expiring)
        return expiring

    def _takes(self, type_name: str) -> bool:
        criteria = self._criteria
        readable = type_name == "hash" or (type_name == "string" and criteria.searches_strings)
        return type_name != "none" and criteria.type in (None, type_name) and (readable or not criteria.conditions)

    def _ask(self, node: Node, commands: Sequence[Command]) -> Op[list[Any]]:
        """The replies, with None where the key has changed type since it was last asked about."""
        replies = yield from self._link.call_all([Call(each, node=node) for each in commands], None, (ResponseError,))
        return [
            None if isinstance(reply, Exception) and "WRONGTYPE" in str(reply) else checked(self._link, reply)
            for reply in replies
        ]
