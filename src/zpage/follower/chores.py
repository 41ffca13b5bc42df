"""Work that a follower does on each partition some time after a change, a step at a time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.wire.effects import Op

_LONGEST_PAUSE_SECONDS = 60


class Pace:
    """It counts the client's time and the waits too, so the server's own share is smaller.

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


class Chore:
    """``work`` does one step, and says whether that partition has more. A brief process never begins.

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
