"""One bounded step of a scan on one node: by script where that is possible, and otherwise by plain commands."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from zpage.errors import AccessDenied, ServerError
from zpage.keyspace.match.criteria import Columns, Criteria
from zpage.keyspace.scan.found import Found
from zpage.keyspace.scan.hash_slots import checked
from zpage.keyspace.scan.without_scripts import ClientFilter
from zpage.storage.layout import unpack
from zpage.wire.effects import Node, Op
from zpage.wire.link import Call, Link
from zpage.wire.read_only import evaluate_read_only
from zpage.wire.scan_cursor import START
from zpage.wire.scripts import Script
from zpage.wire.shards import may_be_sharded, probe_with_any_key

SCAN = Script("keyspace.scan.step")

_RUN_ID = re.compile(rb"run_id:(\w+)")


class Step(NamedTuple):
    position: bytes
    #: Keys that SCAN gave but that are still to be checked, because the values before them were large.
    unchecked: list[bytes]
    found: Found


class Stepper:
    """Takes the steps of one scan, and remembers which commands the server has denied to this user."""

    def __init__(self, link: Link, criteria: Criteria, columns: Columns, count: int) -> None:
        self._link, self._count = link, count
        self._pattern = b"*" if criteria.pattern is None else criteria.pattern
        self._packed, self._client_filter = criteria.packed(columns), ClientFilter(link, criteria, columns)
        self._may_script = self._may_ask_info = True
        #: Identifies the server process that took the last step. Empty if the user may not run INFO.
        self.run_id = b""

    def step(self, node: Node, position: bytes, keys: list[bytes], meanwhile: Callable[[], None] | None) -> Op[Step]:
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
            return Step(position, [], (yield from self._client_filter.apply(node, keys)))
        call = evaluate_read_only(SCAN, (), (self._packed, position, self._count, *keys), node=node)
        try:
            position, unchecked, *columns = unpack((yield from self._call_and_identify(call, meanwhile)))
        except ServerError as error:
            # Besides a user's ACL, a host may refuse a script that has no key, or a command in it.
            if type(error) not in (AccessDenied, ServerError):
                raise
            self._may_script = False
            return (yield from self.step(node, position, keys, None))
        return Step(position, unchecked, Found(*columns))

    def _call_and_identify(self, call: Call, meanwhile: Callable[[], None] | None) -> Op[Any]:
        asking = [Call((b"INFO", b"server"), node=call.node)] if self._may_ask_info else []
        reply, *info = yield from self._link.call_all([call, *asking], meanwhile, (ResponseError,))
        named = _RUN_ID.search(info[0]) if info and isinstance(info[0], bytes) else None
        self._may_ask_info, self.run_id = bool(named), named[1] if named else b""
        return checked(self._link, reply)
