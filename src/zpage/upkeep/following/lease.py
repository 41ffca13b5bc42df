"""The client's half of lease.lua, and what it tells of the server's count of changes."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import msgpack
from redis.exceptions import NoPermissionError, ResponseError

from zpage.storage import failures
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.link import Call
from zpage.wire.scripts import Script

_LEASE = Script("upkeep.following.lease")
_SECONDS_AHEAD = 3


class Refused(Exception):
    """This user may not write, or this server takes no writes."""

    def __init__(self, is_lasting: bool) -> None:
        self.is_lasting = is_lasting


class Rank(IntEnum):
    """A higher one takes the lease from a lower."""

    SWEEPS = 0
    TRACKS = 1
    #: It tracks, and was asked to stay and to report.
    REPORTS = 2


class Lease(NamedTuple):
    """What a follower stores. Lua has False for None."""

    #: The follower, or False when it has left.
    token: str | Literal[False] = False
    rank: int = Rank.SWEEPS
    #: Where the catch-up stands: see catch_up.py.
    place: Sequence[Any] = (0, "0")
    laps: int = 0
    #: Whether queries wait for it, and if so about how many records it has looked at.
    blocks: bool = False
    done: int = 0
    #: The server's count of changes when the follower left, if it had seen them all.
    seal: Any = False


class Answer(NamedTuple):
    status: Literal["mine", "taken", "outranked", "vacant", "denied"]
    #: As it was before the call.
    lease: Lease | None
    second: int
    may_track: bool
    may_subscribe: bool
    #: The name and the value of the server's count of changes before the call, if asked for and known.
    count: Any
    has_written: bool
    #: How many the first partition has.
    rows: int


def call(view: View, token: str, lease: Lease | None, **options: int) -> Call:
    options["counts"] = options.get("counts", False) and not view.schema.tagged  # each shard has its own count
    return view.layout.partitions[0].call(_LEASE, {"token": token, "lease": lease and lease._asdict(), **options})


def ask(view: View, token: str, lease: Lease | None, **options: int) -> Op[Answer]:
    [reply] = yield from view.link.call_all([call(view, token, lease, **options)], tolerate=(ResponseError,))
    if isinstance(reply, ResponseError):
        raise Refused(isinstance(reply, NoPermissionError)) from reply
    status, stored, *rest = msgpack.unpackb(failures.result(reply), use_list=False)
    if status == "denied":
        raise Refused(is_lasting=True)
    return Answer(status, Lease(*map(stored.get, Lease._fields)) if stored else None, *rest)


def channels(token: str, second: int) -> list[bytes]:
    """Where a follower subscribes to show that it is alive."""
    return [f"zpage:follower:{token}:{second + ahead}".encode() for ahead in range(_SECONDS_AHEAD)]


class Quiet:
    """The latest stretch of the server's count of changes in which only this process's leases were written."""

    def __init__(self) -> None:
        self._first: Any = None
        self.last: Any = None

    def note(self, answer: Answer) -> None:
        if answer.count:
            name, value = answer.count
            self._first = self._first if answer.count == self.last else value
            self.last = name, value + answer.has_written

    def is_since(self, count: Any) -> bool:
        """Whether nothing else had been written since ``count``, when the last answer was given."""
        return bool(count and self.last and count[0] == self.last[0] and self._first <= count[1] <= self.last[1])
