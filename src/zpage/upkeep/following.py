"""Keeps an index up with other programs' writes as they happen.

Client tracking reports each key under the prefix that is written, and needs no CONFIG. It replays nothing
after a lost connection, so every new subscription is followed by a full sync.
"""

import os
import time
from typing import Any

from redis.exceptions import ResponseError

from zpage.errors import OutcomeUnknown, Unavailable
from zpage.repair.entries import Repair
from zpage.repair.sweeps import repair_keys
from zpage.storage.handle import Handle
from zpage.upkeep import building
from zpage.upkeep.checking import Report, sync
from zpage.wire.effects import LISTEN, Command, Emit, Exchange, Line, Lost, Node, Op, Sleep, Stream
from zpage.wire.refusals import explain

_POLL_SECONDS = 0.02
_RECONNECT_SECONDS = 0.5
_TOPOLOGY_SECONDS = 2


class _Interrupted(Exception):
    """Changes may have been missed."""


def follow(handle: Handle) -> Stream[Report]:
    while True:
        try:
            primaries = yield from handle.link.primaries()
            nodes = []
            for primary in primaries:
                nodes.append((yield from _subscribe(handle, primary)))
            yield Emit([(yield from sync(handle, None))])
            while primaries == (yield from handle.link.primaries()):
                deadline = time.monotonic() + _TOPOLOGY_SECONDS
                while time.monotonic() < deadline:
                    report = yield from _catch_up(handle, nodes)
                    yield Emit([report]) if report.mended or report.problems else Sleep(_POLL_SECONDS)
        except (_Interrupted, OutcomeUnknown, Unavailable):
            yield Sleep(_RECONNECT_SECONDS)


def _exchange(handle: Handle, node: Node, command: Command) -> Op[Any]:
    """Never retried: a new connection would not be subscribed."""
    if node.line and node.line.pid != os.getpid():  # the subscription is the parent process's
        raise _Interrupted
    [[reply]] = yield Exchange([(node, [command])])
    if isinstance(reply, Lost):
        raise _Interrupted
    if isinstance(reply, ResponseError):
        raise explain(reply, handle.link.target.label)
    return reply


def _subscribe(handle: Handle, primary: Node) -> Op[Node]:
    yield from handle.refresh()  # which also starts an embedded server that has stopped
    node = primary._replace(line=Line())
    itself = yield from _exchange(handle, node, (b"CLIENT", b"ID"))
    tracking = (b"CLIENT", b"TRACKING", b"ON", b"REDIRECT", itself, b"BCAST", b"PREFIX", handle.view.schema.prefix)
    yield from _exchange(handle, node, tracking)
    yield from _exchange(handle, node, (b"SUBSCRIBE", b"__redis__:invalidate"))
    return node


def _catch_up(handle: Handle, nodes: list[Node]) -> Op[Report]:
    keys: dict[bytes, None] = {}
    for node in nodes:
        message = yield from _exchange(handle, node, (b"PING",))
        while message[0] != b"pong":
            if message[2] is None:  # a database was flushed
                raise _Interrupted
            keys.update(dict.fromkeys(message[2]))
            message = yield from _exchange(handle, node, LISTEN)

    repair = Repair(stops_when_full=True)
    for number, partition in enumerate(handle.view.layout.partitions):
        if ours := [key for key in keys if key.startswith(partition.prefix)]:
            yield from repair_keys(handle, number, ours, repair)
    if repair.mended:
        yield from building.trim(handle)
    return Report(len(keys), repair.problems, repair.mended)
