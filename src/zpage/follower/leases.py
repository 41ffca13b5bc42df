"""The leases, which say who follows each collection and how far it has got. One script reads them all."""

import json
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import msgpack
from redis.exceptions import NoPermissionError, ResponseError

from zpage.errors import AccessDenied, Unsupported
from zpage.storage.catalog import LEASES
from zpage.storage.layout import CATALOG, pack
from zpage.wire.effects import Op
from zpage.wire.link import Link, as_mapping, evaluate
from zpage.wire.refusals import explain
from zpage.wire.scripts import Script

COUNT = evaluate(Script("follower.count"), [LEASES], [])
_LEASES = Script("follower.leases")


class ChangeCount(NamedTuple):
    """A server's count of changes. Two can be compared only if they have the same ``name``: see count.lua."""

    name: str
    value: int


def count_in(reply: Any) -> ChangeCount | None:
    return ChangeCount(reply[0].decode(), reply[1]) if isinstance(reply, list) else None


class Quiet:
    """Tells whether anything was written to the server, apart from this process's leases and marks."""

    def __init__(self, link: Link) -> None:
        self._link, self._first = link, 0
        #: The count as last read, plus the followers' writes since then.
        self.count: ChangeCount | None = None

    def read(self) -> Op[None]:
        """Reads the server's count, unless this is a cluster, where each shard has its own."""
        if not self._link.is_cluster:
            [reply] = yield from self._link.call_all([COUNT], tolerate=(ResponseError,))
            count = count_in(reply)
            self._first, self.count = count.value if count and count != self.count else self._first, count

    def add(self, writes: int) -> None:
        self.count = self.count and self.count._replace(value=self.count.value + writes)

    def is_since(self, earlier: ChangeCount | None) -> bool:
        """Whether nothing else was written between that count and the last ``read``."""
        last = self.count
        return bool(earlier and last and earlier.name == last.name and self._first <= earlier.value <= last.value)


class Refused(Exception):
    """This user may not write, or this server is a replica."""

    def __init__(self, is_lasting: bool) -> None:
        self.is_lasting = is_lasting


class Rank(IntEnum):
    """A follower hands its lease to a process of a higher rank."""

    LEAVES = 0
    SWEEPS = 1
    TRACKS = 2
    #: The process tracks, and its program is reading ``Collection.follow``, so it is meant to stay.
    REPORTS = 3


class Lease(NamedTuple):
    #: The follower's process, or nothing when it has left.
    token: str = ""
    rank: int = Rank.LEAVES
    #: Whether another process stands by, so that a follower which leaves should wait for an heir.
    is_wanted: bool = False
    #: A process that tracks the collection already, and so can take the lease over with no sweep.
    heir: str = ""
    #: Where the sweep stands: see repair/sweeps.py.
    place: Sequence[Any] = (0, "0")
    laps: int = 0
    #: Whether queries wait for the sweep, and if so about how many records it has looked at.
    blocks: bool = False
    done: int = 0
    #: How many seconds the follower is behind the reports, or 0 while it keeps up.
    lag: float = 0
    #: The server's count of changes when the follower left, if it had dealt with them all.
    seal: ChangeCount | None = None


class LeaseReply(NamedTuple):
    is_applied: bool
    #: How many changes the script added to the server's count.
    writes: int
    digest: str
    #: Names and leases in turn, or False if they are as the caller has them.
    stored: Any
    alive: Sequence[str]
    #: A digest of the schema of each collection that was named, or False if it has none.
    schemas: Mapping[str, str | bool]
    may_track: bool
    may_subscribe: bool
    may_kill: bool


class Leases:
    """This process's copy of the leases."""

    def __init__(self, link: Link) -> None:
        self._link, self._digest = link, ""
        self._texts: dict[str, str] = {}
        self._leases: dict[str, Lease] = {}
        self._tokens: list[str] = []

    def __getitem__(self, name: str) -> Lease:
        return self._leases.get(name) or Lease()

    def naming(self, token: str) -> dict[str, Lease]:
        return {name: lease for name, lease in self._leases.items() if token in (lease.token, lease.heir)}

    def exchange(self, changes: Mapping[str, Lease], renews: str | None, names: Sequence[str] = ()) -> Op[LeaseReply]:
        """Stores the changes unless somebody else has changed one of those leases, and brings the copy up to date."""
        listed = [(name, self._texts.get(name, ""), json.dumps(lease._asdict())) for name, lease in changes.items()]
        request = {"changes": listed, "renews": renews, "digest": self._digest, "names": names}
        asked = {*self._tokens, *_tokens_in(changes)}
        call = evaluate(_LEASES, [LEASES, CATALOG], [pack(request | {"tokens": list(asked)})])
        [reply] = yield from self._link.call_all([call], tolerate=(ResponseError,))
        if isinstance(reply, ResponseError):
            if isinstance(explain(reply, self._link.target.label), AccessDenied | Unsupported):
                raise Refused(isinstance(reply, NoPermissionError)) from reply
            raise reply  # the server is busy, say, and following has to resume as soon as that has passed
        answer = LeaseReply(*msgpack.unpackb(reply))
        answer = answer._replace(schemas=dict(zip(names, answer.schemas, strict=True)))
        if answer.stored is not False:
            self._digest, texts = answer.digest, as_mapping(answer.stored)
            changed = {name: _read(text) for name, text in texts.items() if text != self._texts.get(name)}
            self._texts, self._leases = texts, {name: changed.get(name) or self._leases[name] for name in texts}
            self._tokens = _tokens_in(self._leases)
        if asked.issuperset(self._tokens):
            return answer
        again = yield from self.exchange({}, None, names)  # to learn whether the new tokens are alive
        return again._replace(is_applied=answer.is_applied, writes=answer.writes)


def _tokens_in(leases: Mapping[str, Lease]) -> list[str]:
    return list({token for lease in leases.values() for token in (lease.token, lease.heir) if token})


def _read(text: str) -> Lease:
    lease = Lease(**json.loads(text))
    return lease._replace(place=tuple(lease.place), seal=lease.seal and ChangeCount(*lease.seal))
