"""One bounded step of a scan on one node: by script where that is possible, and otherwise by plain commands.

Plain commands are for a user who may not run scripts, and on a host with several shards behind one address.
"""

import logging
import re
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from zpage.errors import AccessDenied, ServerError, Unavailable
from zpage.keyspace.criteria import Columns, Criteria, accepts
from zpage.storage.layout import unpack
from zpage.wire.effects import Command, Destination, Op
from zpage.wire.link import Call, Link, evaluate_read_only
from zpage.wire.refusals import explain
from zpage.wire.scanning import START
from zpage.wire.scripts import Script
from zpage.wire.shards import may_be_sharded, probe_with_any_key

_MOVED_IN_SCRIPT = re.compile("non local key|during rehashing|being migrated")
_RUN_ID = re.compile(rb"run_id:(\w+)")

_SCAN = Script("keyspace.step")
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


class FoundKeys(NamedTuple):
    """The keys that a step kept, as parallel lists. A column that was not asked for is empty."""

    keys: list[bytes]
    #: In seconds, and -1 for a key that never expires.
    ttls: list[int]
    types: list[bytes]
    sizes: list[int]
    #: For each key, the value behind each condition. A missing one is false or None.
    values: list[list[Any]]

    def only(self, kept: Sequence[bool]) -> "FoundKeys":
        return FoundKeys._make(list(compress(column, kept)) for column in self)


def slots_moved(link: Link) -> Unavailable:
    return Unavailable(
        f"Hash slots of the cluster at {link.target.label} have changed owner or are moving, so the scan could "
        "miss keys. Start it again once the resharding or failover has ended."
    )


def checked(link: Link, reply: Any) -> Any:
    """Returns the reply, or raises it if it is an error."""
    if not isinstance(reply, Exception):
        return reply
    raise slots_moved(link) if _MOVED_IN_SCRIPT.search(str(reply)) else explain(reply, link.target.label)


class ClientFilter:
    """Does what ``filter.lua`` does, with plain commands."""

    def __init__(self, link: Link, criteria: Criteria, columns: Columns) -> None:
        self._link, self._criteria, self._columns = link, criteria, columns
        self._has_field_ttls = self._has_memory_usage = True

    def apply(self, node: Destination, keys: list[bytes]) -> Op[FoundKeys]:
        """The matches among ``keys``. Unlike in a script, a key can change between two commands."""
        criteria = self._criteria
        ttls = yield from self._ask(node, [(b"TTL", key) for key in keys])
        kept = [ttl == -1 if criteria.no_ttl else ttl != -2 for ttl in ttls]
        found = FoundKeys(keys, ttls, [], [], []).only(kept)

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

    def _sizes(self, node: Destination, found: FoundKeys) -> Op[list[Any]]:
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

    def _ttls_by_fields(self, node: Destination, keys: list[bytes]) -> Op[dict[bytes, int]]:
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

    def _ask(self, node: Destination, commands: Sequence[Command]) -> Op[list[Any]]:
        """The replies, with None where the key has changed type since it was last asked about."""
        replies = yield from self._link.call_all([Call(each, node=node) for each in commands], None, (ResponseError,))
        return [
            None if isinstance(reply, Exception) and "WRONGTYPE" in str(reply) else checked(self._link, reply)
            for reply in replies
        ]


class ScanStep(NamedTuple):
    position: bytes
    #: Keys that SCAN gave but that are still to be checked, because the values before them were large.
    unchecked: list[bytes]
    found: FoundKeys


class Stepper:
    """Takes the steps of one scan, and remembers which commands the server has denied to this user."""

    def __init__(self, link: Link, criteria: Criteria, columns: Columns, count: int) -> None:
        self._link, self._count = link, count
        self._pattern = b"*" if criteria.pattern is None else criteria.pattern
        self._packed, self._client_filter = criteria.packed(columns), ClientFilter(link, criteria, columns)
        self._may_script = self._may_ask_info = True
        #: Identifies the server process that took the last step. Empty if the user may not run INFO.
        self.run_id = b""

    def step(
        self, node: Destination, position: bytes, keys: list[bytes], meanwhile: Callable[[], None] | None
    ) -> Op[ScanStep]:
        """``keys`` are those that the last step left unchecked."""
        # Behind one address, a script would see only one shard's keys. So SCAN goes as a plain command
        # until that is ruled out: with a random key, or else with one that SCAN gives.
        link = self._link
        if position == START and self._may_script and not link.is_cluster and link.is_sharded is None:
            yield from probe_with_any_key(link, node)
        by_script = self._may_script and (link.is_cluster or link.is_sharded is False)
        if not by_script and not keys:
            scan = Call((b"SCAN", position, b"COUNT", self._count, b"MATCH", self._pattern), node=node)
            position, keys = yield from self._call_and_identify(scan, meanwhile)
            meanwhile = None
            by_script = self._may_script and bool(keys) and not (yield from may_be_sharded(link, keys[0], node))
        if not by_script:
            return ScanStep(position, [], (yield from self._client_filter.apply(node, keys)))
        call = evaluate_read_only(_SCAN, (), (self._packed, position, self._count, *keys), node=node)
        try:
            position, unchecked, *columns = unpack((yield from self._call_and_identify(call, meanwhile)))
        except ServerError as error:
            # Besides a user's ACL, a host may refuse a script that has no key, or a command in it.
            if type(error) not in (AccessDenied, ServerError):
                raise
            self._may_script = False
            return (yield from self.step(node, position, keys, None))
        return ScanStep(position, unchecked, FoundKeys(*columns))

    def _call_and_identify(self, call: Call, meanwhile: Callable[[], None] | None) -> Op[Any]:
        asking = [Call((b"INFO", b"server"), node=call.node)] if self._may_ask_info else []
        reply, *info = yield from self._link.call_all([call, *asking], meanwhile, (ResponseError,))
        named = _RUN_ID.search(info[0]) if info and isinstance(info[0], bytes) else None
        self._may_ask_info, self.run_id = bool(named), named[1] if named else b""
        return checked(self._link, reply)
