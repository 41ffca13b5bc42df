"""Runs a request over a link, for Python callers."""

from typing import Any
from weakref import WeakSet

from redis.exceptions import BusyLoadingError

from zpage.errors import (
    Conflict,
    InvalidValue,
    NotFound,
    OutcomeUnknown,
    ServerError,
    Unavailable,
    Unsupported,
)
from zpage.oncedb.read import SEARCH, ReplyBuilder
from zpage.oncedb.request import Request
from zpage.wire import shards
from zpage.wire.effects import Exchange, Lost, Op
from zpage.wire.link import Link, evaluate
from zpage.wire.scanning import ScanCursor

#: The scripts' named failures.
_FAILURES = {"EXISTS": Conflict, "NOTFOUND": NotFound, "BADLIST": InvalidValue, "WRONGTYPE": InvalidValue}
_MOST_SCAN_ATTEMPTS = 3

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
    yield from require_one_server(link, request.query["key"] + b":probe:" if request.writes else None)
    try:
        if request.stepwise:
            return (yield from _read_in_steps(link, request))
        call = evaluate(request.script, (), (request.packed(),), writes=request.writes)
        return (yield from _at_most_once(link.call(call)) if request.writes else link.call(call))
    except ServerError as error:
        code, _, message = str(error.__cause__).partition(" ")
        if code in _FAILURES:
            raise _FAILURES[code](message.partition(" script: ")[0]) from None
        raise


def _at_most_once(call: Op[Any]) -> Op[Any]:
    """Stops the link from sending a write again after losing its reply.

    OnceDB's keys have no room for a receipt, and a second copy could undo another client's later write.
    """
    outcome = None
    while True:
        try:
            effect = call.send(outcome)
        except StopIteration as end:
            return end.value
        outcome = yield effect
        if isinstance(effect, Exchange) and effect.writes:
            [[reply]] = outcome
            # redis-py reports LOADING as a lost connection, but it is a plain refusal.
            if isinstance(reply, Lost) and reply.sent and not isinstance(reply.cause, BusyLoadingError):
                raise OutcomeUnknown(
                    "A write was sent, and its reply was lost: it took effect once or not at all. "
                    "Read the record to find out."
                ) from reply.cause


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
