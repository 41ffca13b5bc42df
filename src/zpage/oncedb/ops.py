"""Runs a request over a link, for Python callers, and joins the steps of a long read, for the front too."""

import heapq
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Any
from weakref import WeakSet

from zpage.errors import Conflict, InvalidValue, NotFound, ServerError, Unavailable, Unsupported
from zpage.oncedb.commands import SEARCH, Request
from zpage.storage.layout import pack, unpack
from zpage.wire import shards
from zpage.wire.effects import Op
from zpage.wire.link import Link, evaluate
from zpage.wire.scanning import ScanCursor
from zpage.wire.scripts import Script

_LARGE_INTERSECTION = Script("oncedb.large_intersection")

#: The scripts' named failures.
_FAILURES = {"EXISTS": Conflict, "NOTFOUND": NotFound, "BADLIST": InvalidValue, "WRONGTYPE": InvalidValue}
_MOST_SCAN_ATTEMPTS = 3
#: A step checks each member of its batch against each index, and can take this many checks.
_CHECKS_PER_BATCH = 3000

#: A user's ACL can leave the test for shards with no answer. These keep it from being repeated for every command.
_tested_for_reading: WeakSet[Link] = WeakSet()
_tested_for_writing: WeakSet[Link] = WeakSet()


def require_one_server(link: Link, probe_prefix: bytes | None) -> Op[None]:
    """Refuses a cluster, and a host with several shards behind one address.

    The test for shards needs a key. If there is none that this user may read, and ``probe_prefix`` is given,
    it briefly writes one under that prefix.
    """
    yield from link.greet()
    tested = _tested_for_writing if probe_prefix else _tested_for_reading
    if not link.is_cluster and link.is_sharded is None and link not in tested:
        has_keys = yield from shards.probe_with_any_key(link)
        if probe_prefix:
            yield from shards.is_sharded_for_writing(link, probe_prefix)
        if has_keys or probe_prefix:
            tested.add(link)
    if link.is_cluster or link.is_sharded:
        setup = "is part of a cluster" if link.is_cluster else "has several shards behind one address"
        raise Unsupported(
            f"{link.target.label} {setup}, where OnceDB's keys cannot work: a record and its "
            "indexes fall in different hash slots, so no write could be atomic. Use one server, or move the "
            "data to a zpage collection."
        )


def run(link: Link, request: Request) -> Op[Any]:
    """The reply that OnceDB would give, in bytes."""
    writes = not request.script.only_reads
    yield from require_one_server(link, request.query["key"] + b":probe:" if writes else None)
    try:
        if request.stepwise:
            return (yield from _read_in_steps(link, request))
        call = evaluate(request.script, (), (pack(request.query),), writes=writes)
        # OnceDB's keys have no room for a receipt, and a second copy could undo another client's later write.
        call.may_repeat = not writes
        return (yield from link.call(call))
    except ServerError as error:
        code, _, message = str(error.__cause__).partition(" ")
        if code in _FAILURES:
            raise _FAILURES[code](message.partition(" script: ")[0]) from None
        raise


def _read_in_steps(link: Link, request: Request) -> Op[list[Any]]:
    for _ in range(_MOST_SCAN_ATTEMPTS):
        builder, cursor, reply = ReplyBuilder(request), ScanCursor(link), []
        while not builder.is_complete:
            envelope = yield from link.call(evaluate(builder.script, (), builder.arguments()))
            reply += builder.take(envelope)
            if request.script is SEARCH and not cursor.advance(builder.state):
                break
        else:
            return reply
    raise Unavailable(f"The connection to {link.target.label} keeps breaking during the scan. Try again later.")


class ReplyBuilder:
    """Builds one reply from the steps of a read, and supplies each next step's arguments: see ``steps.lua``."""

    def __init__(self, request: Request) -> None:
        self.is_complete = False
        #: For the next step.
        self.script = self._first_script = request.script
        self._query, self._width = pack(request.query), request.query["width"]
        #: Where the last step stopped, in a form that only the script reads.
        self.state = b""
        self._batch = b""
        self._batch_size = -(-_CHECKS_PER_BATCH // (1 + len(request.query.get("others", ()))))
        self._unread: list[bytes] = []
        self._candidates: list[list[tuple[float, bytes]]] = []
        self._picked: Iterator[bytes] = iter(())
        self._seen: set[bytes] = set()

    def arguments(self, token: bytes = b"") -> list[bytes]:
        """For the next step."""
        return [self._query, token, *((self.state, self._batch) if self.state else ())]

    def take(self, envelope: list[Any]) -> list[Any]:
        """What a step adds to the reply. It drops repeats: SCAN may repeat a key, and a member's score may change."""
        _, _, state, packed, head, rows, _ = envelope
        later = unpack(packed) or {}
        self._hold(later)
        batch = self._next_batch()
        self.is_complete = state is None or (b"unread" in later and not batch)
        self.script = _LARGE_INTERSECTION if b"large_intersection" in later else self._first_script
        self.state, self._batch = state, pack(batch)

        width, seen = self._width, self._seen
        names = rows[::width]
        if not seen.isdisjoint(names):
            rows = [item for at, item in enumerate(rows) if names[at // width] not in seen]
        if not self.is_complete:
            seen.update(names)
        return [*head, *rows]

    def _hold(self, later: dict[bytes, Any]) -> None:
        self._unread[:0] = later.get(b"unread", ())
        if later.get(b"members"):
            self._candidates.append(sorted(zip(later[b"scores"], later[b"members"], strict=True)))
        if b"pick" in later:
            skip, count = later[b"pick"]
            # One sort of them all would hold up the front's other clients.
            in_order, self._candidates = heapq.merge(*self._candidates), []
            self._picked = map(itemgetter(1), islice(in_order, skip, skip + count) if count else ())

    def _next_batch(self) -> list[bytes]:
        batch, self._unread = self._unread[: self._batch_size], self._unread[self._batch_size :]
        return batch or list(islice(self._picked, self._batch_size))
