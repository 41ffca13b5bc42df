"""One bounded step of a scan on one node: by script, or by plain commands for a user who may not run one."""

import re
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from zpage.errors import AccessDenied
from zpage.keyspace.match.conditions import accepts
from zpage.keyspace.match.criteria import Columns, Criteria
from zpage.keyspace.scan.databases import slots_moved
from zpage.storage.layout import unpack
from zpage.wire.effects import Command, Node, Op
from zpage.wire.link import Call, Link
from zpage.wire.refusals import explain
from zpage.wire.scripts import Script

SCAN = Script("keyspace.scan.step")

_RUN_ID = re.compile(rb"run_id:(\w+)")
_MOVED_IN_SCRIPT = re.compile("non local key|during rehashing|being migrated")


class Found(NamedTuple):
    """The keys that a step kept, as parallel lists. A column that was not asked for is empty."""

    keys: list[bytes]
    #: In seconds, and -1 for a key that never expires.
    ttls: list[int]
    types: list[bytes]
    sizes: list[int]
    #: For each key, the value behind each condition. A missing one is false or None.
    values: list[list[Any]]

    def only(self, kept: Sequence[bool]) -> "Found":
        return Found._make(list(compress(column, kept)) for column in self)


class Step(NamedTuple):
    position: bytes
    #: Keys that SCAN gave but that are still to be checked, because the values before them were large.
    unchecked: list[bytes]
    found: Found


def read_only(script: Script, keys: Sequence[bytes], args: Sequence[bytes | str | int], node: Node) -> Call:
    """A script call that needs no right to write, and so runs on a replica too."""
    command = (b"EVALSHA_RO", script.sha, len(keys), *keys, *args)
    return Call(command, keys[0] if keys else None, node, script=script)


def checked(link: Link, reply: Any) -> Any:
    """The reply, unless it is a refusal."""
    if not isinstance(reply, Exception):
        return reply
    raise slots_moved(link) if _MOVED_IN_SCRIPT.search(str(reply)) else explain(reply, link.target.label)


class Stepper:
    """Takes the steps of one scan, and remembers what its user turned out not to be allowed."""

    def __init__(self, link: Link, criteria: Criteria, columns: Columns, count: int) -> None:
        self._link, self._criteria, self._columns, self._count = link, criteria, columns, count
        self._packed = criteria.packed(columns)
        self._may_script = self._may_ask_info = self._has_field_ttls = True
        #: Names the server process that took the last step. Empty if the user may not ask.
        self.run_id = b""

    def step(
        self, node: Node, position: bytes, unchecked: list[bytes], meanwhile: Callable[[], None] | None
    ) -> Op[Step]:
        if self._may_script:
            call = read_only(SCAN, (), (self._packed, position, self._count, *unchecked), node)
            try:
                reply = yield from self._call_and_identify(call, meanwhile)
            except AccessDenied:
                self._may_script, meanwhile = False, None
            else:
                position, unchecked, *columns = unpack(reply)
                return Step(position, unchecked, Found(*columns))
        keys = unchecked
        if not keys:
            pattern = b"*" if self._criteria.pattern is None else self._criteria.pattern
            scan = Call((b"SCAN", position, b"COUNT", self._count, b"MATCH", pattern), node=node)
            position, keys = yield from self._call_and_identify(scan, meanwhile)
        return Step(position, [], (yield from self._sift(node, keys)))

    def _call_and_identify(self, call: Call, meanwhile: Callable[[], None] | None) -> Op[Any]:
        asking = [Call((b"INFO", b"server"), node=call.node)] if self._may_ask_info else []
        reply, *info = yield from self._link.call_all([call, *asking], meanwhile, (ResponseError,))
        named = _RUN_ID.search(info[0]) if info and isinstance(info[0], bytes) else None
        self._may_ask_info, self.run_id = bool(named), named[1] if named else b""
        return checked(self._link, reply)

    def _sift(self, node: Node, keys: list[bytes]) -> Op[Found]:
        """What ``lua/keyspace/sieve.lua`` does, except that a key can change between two questions."""
        criteria = self._criteria
        ttls = yield from self._ask(node, [(b"TTL", key) for key in keys])
        kept = [ttl == -1 if criteria.no_ttl else ttl != -2 for ttl in ttls]
        found = Found(keys, ttls, [], [], []).only(kept)

        types = yield from self._ask(node, [(b"TYPE", key) for key in found.keys])
        found = found._replace(types=types).only([self._takes(kind.decode()) for kind in types])

        lasting = [key for key, ttl, kind in zip(*found[:3], strict=True) if ttl == -1 and kind == b"hash"]
        if ending := (yield from self._ttls_by_fields(node, lasting)):
            found = found._replace(ttls=list(map(ending.get, found.keys, found.ttls)))
            found = found.only([ttl == -1 or not criteria.no_ttl for ttl in found.ttls])

        if criteria.conditions:
            fields = [condition.field for condition in criteria.conditions]
            reads = [
                (b"HMGET", key, *fields) if kind == b"hash" else (b"GET", key)
                for key, kind in zip(found.keys, found.types, strict=True)
            ]
            rows = [
                [row] * len(fields) if isinstance(row, bytes) else row for row in (yield from self._ask(node, reads))
            ]
            kept = [bool(row) and accepts(criteria.conditions, criteria.logic, row) for row in rows]
            found = found._replace(values=rows).only(kept)

        if self._columns.with_size:
            sizes = yield from self._ask(node, [(b"MEMORY", b"USAGE", key) for key in found.keys])
            found = found._replace(sizes=sizes).only([size is not None for size in sizes])
        return found

    def _ttls_by_fields(self, node: Node, keys: list[bytes]) -> Op[dict[bytes, int]]:
        """The TTLs of those hashes whose fields all expire. One field is asked about first, which rules most out."""
        ending: dict[bytes, int] = {}
        for listing, *count in ((b"HRANDFIELD", b"1"), (b"HKEYS",)) if self._has_field_ttls else ():
            names = yield from self._ask(node, [(listing, key, *count) for key in keys])
            asked = {key: fields for key, fields in zip(keys, names, strict=True) if fields}
            calls = [Call((b"HTTL", key, b"FIELDS", len(fields), *fields), node=node) for key, fields in asked.items()]
            replies = yield from self._link.call_all(calls, None, (ResponseError,))
            self._has_field_ttls &= not any("unknown command" in str(reply) for reply in replies[:1])
            answers = zip(asked, replies, strict=True)
            ending = {key: max(ttls) for key, ttls in answers if isinstance(ttls, list) and min(ttls) >= 0}
            keys = list(ending)
        return ending

    def _takes(self, kind: str) -> bool:
        criteria = self._criteria
        readable = kind == "hash" or (kind == "string" and criteria.searches_strings)
        return kind != "none" and criteria.type in (None, kind) and (readable or not criteria.conditions)

    def _ask(self, node: Node, commands: Sequence[Command]) -> Op[list[Any]]:
        """The replies, with None where the key has changed type since it was last asked about."""
        replies = yield from self._link.call_all([Call(each, node=node) for each in commands], None, (ResponseError,))
        return [
            None if isinstance(reply, Exception) and "WRONGTYPE" in str(reply) else checked(self._link, reply)
            for reply in replies
        ]
