"""What a follower has yet to do, which is to repair the reported keys and to do its chores, and the pace of that work.

The keys that a server reports are sorted into those to repair at once, those in doubt, and zpage's own.

A large write announces its records (write/write.lua), and they need not be read again. But the server reports a
key once for each pass of its event loop, so another program's write can hide behind one of ours. Its count of changes
rules that out if it stood still between that script and its neighbours. Otherwise the keys are in doubt, and are read
at leisure.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from zpage.storage.handle import View
from zpage.storage.layout import Partition, unpack
from zpage.wire.effects import Destination, Op

#: With more keys than these, the follower forgets them and sweeps instead.
_MOST_URGENT, _MOST_DOUBTFUL = 1_000_000, 200_000
#: How long an announced write waits for the next one, whose count can show that nothing came in between.
_NEIGHBOUR_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 60


class _Write(NamedTuple):
    keys: list[bytes]
    count_after: Any
    #: Whether nothing was written between the write before and this one.
    began_quietly: bool
    seen_at: float


def prefixes(view: View) -> tuple[bytes, bytes]:
    """The prefixes to track: that of the records, and that of the announcements."""
    return view.schema.prefix.encode(), f"zpage:{view.schema.name}::".encode()


def take(keys: dict[bytes, Any], most: int) -> list[bytes]:
    taken = list(islice(keys, most))
    for key in taken:
        del keys[key]
    return taken


class ReportedKeys:
    def __init__(self) -> None:
        #: The keys to repair at once, oldest first, each with a moment before its change.
        self.urgent: dict[bytes, float] = {}
        self.doubtful: dict[bytes, None] = {}
        self._latest: dict[Destination, _Write] = {}

    def has_any(self) -> bool:
        return bool(self.urgent or self.doubtful or self._latest)

    def add(self, view: View, node: Destination, reports: list[list[bytes]], since: float) -> bool:
        """The changes were made after the moment ``since``. Returns False if there are too many to hold."""
        of_records, of_news = prefixes(view)
        # The reports of a pass come in the order of their prefixes, and one with news always has records too.
        step = 1 if of_records < of_news else -1
        for at, keys in enumerate(reports):
            if not keys[0].startswith(of_news):
                news = reports[at + step] if 0 <= at + step < len(reports) else None
                if news and news[0].startswith(of_news):
                    keys = self._without_own(view, node, keys, news)
                self.urgent |= {key: since for key in keys if key not in self.urgent}
        is_complete = True
        for held, most in ((self.urgent, _MOST_URGENT), (self.doubtful, _MOST_DOUBTFUL)):
            if len(held) > most:
                held.clear()
                is_complete = False
        return is_complete

    def settle(self, patience_seconds: float = _NEIGHBOUR_SECONDS) -> None:
        """Puts in doubt the keys of each announced write that no other has followed in time."""
        for node, write in list(self._latest.items()):
            if write.seen_at + patience_seconds <= time.monotonic():
                self.doubtful.update(dict.fromkeys(self._latest.pop(node).keys))

    def _without_own(self, view: View, node: Destination, keys: list[bytes], news: list[bytes]) -> list[bytes]:
        for before, after, ids, tag in sorted(map(_read, news)):
            own = _record_keys(view, tag, ids)
            keys = list(set(keys).difference(own))
            previous = self._latest.get(node)
            is_quiet = bool(previous and before is not False and previous.count_after == before)
            if previous and not (is_quiet and previous.began_quietly):
                self.doubtful.update(dict.fromkeys(previous.keys))
            self._latest[node] = _Write(own, after, is_quiet, time.monotonic())
        return keys


def _read(news: bytes) -> tuple[Any, ...]:
    head, _, packed = news.partition(b"}:")
    return *unpack(packed), head.partition(b"{")[2].decode()


def _record_keys(view: View, tag: str, ids: list[bytes]) -> list[bytes]:
    try:
        [prefix] = (partition.prefix for partition in view.layout.partitions if partition.tag == tag)
        return [prefix + view.encoder.id_text(id) for id in ids]
    except (LookupError, ValueError):  # tracking also reports a namesake in another database
        return []


class Pace:
    """Keeps some work to a ``share`` of the time. The client's time counts too, so the server's own share is smaller.

    After a rest it allows ``burst_seconds`` of work at once, so a small job is not slowed.
    """

    def __init__(self, share: float, burst_seconds: float) -> None:
        self._share, self._burst = share, burst_seconds / share
        self._paid_until = 0.0

    def allows(self) -> bool:
        return self._paid_until < time.monotonic() + self._burst

    @contextmanager
    def working(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._paid_until = max(self._paid_until, began) + (time.monotonic() - began) / self._share


class Paces:
    """The paces that the watches of one thread share."""

    def __init__(self) -> None:
        self.catching_up, self.chores = Pace(0.1, 0.5), Pace(0.1, 0.2)
        #: For keys in doubt and for sweeps in place of tracking, which may never end.
        self.slow = Pace(0.02, 0.02)


class Chore:
    """Work on each partition that begins ``after_seconds`` after a change, so a short-lived process never begins it.

    ``work`` does one step, and says whether that partition has more.
    Work that can fall due with no change, as when records grow too old, is repeated at ever longer pauses.
    """

    def __init__(self, work: Callable[[View, Partition], Op[bool]], after_seconds: float) -> None:
        self._work, self._after_seconds, self._pause = work, after_seconds, after_seconds
        self._due_at = math.inf
        self._waiting: list[int] = []

    def wake(self) -> None:
        self._pause = self._after_seconds
        self._due_at = min(self._due_at, time.monotonic() + self._pause)

    def is_due(self, now: float) -> bool:
        return bool(self._waiting) or now >= self._due_at

    def step(self, view: View, pace: Pace, repeats: bool) -> Op[bool]:
        """Says whether more can be done at once. The partitions take turns, so a busy one holds up no other."""
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._pause if repeats else math.inf
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._waiting += set(range(len(view.layout.partitions))).difference(self._waiting)
        if not (self._waiting and pace.allows()):
            return False
        number = self._waiting.pop(0)
        with pace.working():
            if (yield from self._work(view, view.layout.partitions[number])):
                self._waiting.append(number)
        return bool(self._waiting)
