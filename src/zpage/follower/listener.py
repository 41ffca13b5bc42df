"""Hears of changes to all the collections that this process follows, on one connection to each server."""

import math
import re
import time
from bisect import bisect_right
from collections.abc import Iterator
from itertools import count

from redis.exceptions import ConnectionError, ResponseError

from zpage.follower.leases import COUNT, ChangeCount, Quiet, count_in
from zpage.wire.effects import Destination, Op
from zpage.wire.link import Call, Link, evaluate
from zpage.wire.scripts import Script
from zpage.wire.tracking import Tracker

_MARK = Script("follower.mark")
_WRITES_OF_A_MARK = 2


class Listener:
    """The methods raise RedisError or OSError once reports may have been lost."""

    def __init__(self, link: Link, quiet: Quiet) -> None:
        self._link, self._quiet, self._marks = link, quiet, count()
        self._trackers: dict[Destination, Tracker] = {}
        #: The collection of each prefix that is tracked.
        self.owners: dict[bytes, str] = {}
        self._prefixes: list[bytes] = []
        self.is_subscribed = False
        #: Whether a flush was reported since the caller last cleared it.
        self.has_seen_flush = False

    @property
    def is_tracking(self) -> bool:
        return bool(self._trackers)

    @property
    def heard_at(self) -> float:
        return min((tracker.heard_at for tracker in self._trackers.values()), default=math.inf)

    @property
    def heard_count(self) -> ChangeCount | None:
        """A count of the server's changes up to which every report has been taken."""
        return next((count_in(it.probed) for it in self._trackers.values() if not it.reports), None)

    def track(self, owners: dict[bytes, str], token: str, subscribes: bool) -> Op[None]:
        """Tracks these prefixes. A tracker's connection is always blocked, so a change of prefixes takes a new one.

        The old one is read to its end after the new one has begun, so no report is lost. Some come twice.
        """
        if (owners, subscribes and bool(owners)) == (self.owners, self.is_subscribed):
            return
        link, new = self._link, dict[Destination, Tracker]()
        probe = None if link.is_cluster else COUNT.command
        try:
            for node in (yield from link.primaries()) if owners else ():
                own_prefix = self._own_prefix(node, token)
                new[node] = Tracker(link.target, node, list(owners), _name(token), own_prefix, subscribes, probe)
            if set(owners.values()) & set(self.owners.values()):
                yield from self.settle(even_if_silent=True)
                yield from self.expect_same_servers()
                for node, tracker in self._trackers.items():
                    new[node].reports[:0] = tracker.reports
            self._trackers, new = new, self._trackers
        finally:
            for tracker in new.values():
                tracker.close()
        self.owners, self._prefixes, self.is_subscribed = owners, sorted(owners), subscribes and bool(owners)

    def poll(self) -> None:
        """Has to be called at least once a second, or the servers stop reporting."""
        for tracker in self._trackers.values():
            tracker.poll()

    def settle(self, even_if_silent: bool = False) -> Op[None]:
        """Reads every report up to now. While reports come, only a mark can show that the server holds back none."""
        self.poll()
        trackers = [it for it in self._trackers.values() if even_if_silent or not it.is_settled]
        marks, marked_at = [b"%b%d" % (it.own_prefix, next(self._marks)) for it in trackers], time.monotonic()
        if marks:
            yield from self._link.call_all([evaluate(_MARK, [mark], []) for mark in marks])
        for tracker, mark in zip(trackers, marks, strict=True):
            self._quiet.add(_WRITES_OF_A_MARK)
            tracker.wait_for(mark, marked_at)

    def take(self) -> Iterator[tuple[str, Destination, list[list[bytes]]]]:
        """The reports since the last call, by collection and server."""
        for node, tracker in self._trackers.items():
            by_owner: dict[str, list[list[bytes]]] = {}
            reports, tracker.reports = tracker.reports, []
            for keys in reports:
                if not keys:
                    self.has_seen_flush = True
                elif keys[0].startswith(prefix := self._prefixes[bisect_right(self._prefixes, keys[0]) - 1]):
                    by_owner.setdefault(self.owners[prefix], []).append(keys)
            yield from ((name, node, reports) for name, reports in by_owner.items())

    def check(self) -> None:
        for tracker in self._trackers.values():
            tracker.check()

    def expect_same_servers(self) -> Op[None]:
        if self._trackers and set(self._trackers) != set((yield from self._link.primaries())):
            raise ConnectionError("The cluster has other primaries now.")

    def close(self) -> None:
        while self._trackers:
            self._trackers.popitem()[1].close()
        self.owners, self.is_subscribed = {}, False

    def disconnect(self, token: str) -> Op[None]:
        """Ends the connections of a follower that hangs, which frees the reports that the servers hold for it."""
        link, wanted = self._link, re.compile(rb"^id=(\d+) .* name=%b " % re.escape(_name(token)), re.MULTILINE)
        for node in (yield from link.primaries()):
            [clients] = yield from link.call_all([Call((b"CLIENT", b"LIST"), node=node)], tolerate=(ResponseError,))
            ids = wanted.findall(clients) if isinstance(clients, bytes) else []
            kills = [Call((b"CLIENT", b"KILL", b"ID", id), node=node) for id in ids]
            yield from link.call_all(kills, tolerate=(ResponseError,))

    def _own_prefix(self, node: Destination, token: str) -> bytes:
        prefixes = (b"zpage:{%d}:%b:" % (tag, token.encode()) for tag in count())
        return next(prefix for prefix in prefixes if self._link.route(Call((), prefix)) == node)


def _name(token: str) -> bytes:
    """The name of a follower's connection, and of the channel that leases.lua looks at."""
    return b"zpage:follower:" + token.encode()
