"""Forms the groups of ``Share`` effects that run together. The drivers do the waiting and the waking.

A caller runs at once, alone, unless enough groups with its key are under way. In that case it waits, and the callers
that are waiting when a group ends form the next one.
"""

import time
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from typing import Any

from zpage.errors import OutcomeUnknown, Unavailable
from zpage.wire.effects import Op, Share

#: With two, the client prepares one group while the server works on the other.
_UNDER_WAY = 2


class Waiter:
    __slots__ = ("outcome", "share", "signal", "since")

    def __init__(self, share: Share, signal: Any) -> None:
        self.share, self.signal = share, signal
        #: When it began to wait, or its group to run.
        self.since = time.monotonic()
        self.outcome: Any = None

    def result(self) -> Any:
        if self.outcome is None:
            raise OutcomeUnknown(
                "The thread or task that sent this write was stopped: it took effect once or not at all."
            )
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class ShareGroups:
    def __init__(self) -> None:
        self._under_way: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, deque[Waiter]] = {}

    def start_alone(self, key: Hashable) -> bool:
        """Whether the caller may run now. If so, it must call ``follow`` afterwards."""
        count = self._under_way.get(key, 0)
        self._under_way[key] = min(count + 1, _UNDER_WAY)
        return count < _UNDER_WAY

    def wait(self, waiter: Waiter) -> None:
        self._waiting.setdefault(waiter.share.key, deque()).append(waiter)

    def leave(self, waiter: Waiter) -> None:
        """Withdraws a waiter. Its item still runs if its group has been formed already."""
        if waiter in (waiting := self._waiting.get(waiter.share.key, deque())):
            waiting.remove(waiter)

    def follow(self, key: Hashable, ended: Sequence[Waiter] = ()) -> list[Waiter]:
        """The group that takes the place of one that has ended, if anybody waits."""
        waiting, room = self._waiting.get(key), 1.0
        if waiting and ended and isinstance(ended[-1].outcome, Unavailable):
            _give_up(waiting, ended[0].since, ended[-1].outcome)
        group: list[Waiter] = []
        while waiting and (not group or waiting[0].share.weight <= room):
            group.append(waiting.popleft())
            room -= group[-1].share.weight
        if not group and (count := self._under_way.pop(key) - 1):
            self._under_way[key] = count
        elif not group:
            self._waiting.pop(key, None)
        return group


def run(group: list[Waiter]) -> Op[None]:
    """Gives each waiter its outcome. Each gets an error of its own, because callers add to it."""
    while rest := [waiter for waiter in group if waiter.outcome is None]:
        group[0].since = time.monotonic()
        try:
            outcomes = yield from rest[0].share.run([waiter.share.item for waiter in rest])
        except Exception as error:
            outcomes = [error, *(_twin(error) for _ in rest[1:])]
        for waiter, outcome in zip(rest, outcomes, strict=False):
            waiter.outcome = outcome


def _give_up(waiting: Iterable[Waiter], since: float, error: Unavailable) -> None:
    """Fails those who waited through a whole failed attempt to reach the server, so that each does not repeat it."""
    for waiter in waiting:
        if waiter.since >= since:
            return
        waiter.outcome = _twin(error)


def _twin(error: Exception) -> Exception:
    twin = copy(error)
    twin.__cause__ = error.__cause__
    return twin
