"""Runs a request over a link, for Python callers."""

from typing import Any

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
from zpage.oncedb.read.commands import SEARCH
from zpage.oncedb.read.steps import Gathering
from zpage.oncedb.request import Request
from zpage.wire.effects import Exchange, Lost, Op
from zpage.wire.link import Link, evaluate

#: The scripts' named failures.
_FAILURES = {"EXISTS": Conflict, "NOTFOUND": NotFound, "BADLIST": InvalidValue, "WRONGTYPE": InvalidValue}
_MOST_SCAN_ATTEMPTS = 3


def require_one_server(link: Link) -> Op[None]:
    yield from link.greet()
    if link.is_cluster:
        raise Unsupported(
            f"{link.target.label} is part of a cluster, where OnceDB's keys cannot work: a record and its "
            "indexes fall in different hash slots, so no write could be atomic. Use one server, or move the "
            "data to a zpage collection."
        )


def run(link: Link, request: Request) -> Op[Any]:
    """The reply that OnceDB would give, in bytes."""
    yield from require_one_server(link)
    try:
        if request.stepwise:
            return (yield from _gather(link, request))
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


def _gather(link: Link, request: Request) -> Op[list[Any]]:
    for _ in range(_MOST_SCAN_ATTEMPTS):
        gathering, reply, losses = Gathering(request), [], None
        while not gathering.is_complete:
            envelope = yield from link.call(evaluate(gathering.script, (), gathering.arguments()))
            if request.script is SEARCH and losses not in (None, link.losses):
                break  # the server may have restarted, and a SCAN cursor means nothing to a new process
            reply += gathering.take(envelope)
            losses = link.losses
        else:
            return reply
    raise Unavailable(f"The connection to {link.target.label} keeps breaking during the scan. Try again later.")
