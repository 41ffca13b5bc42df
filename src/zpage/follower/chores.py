"""Work that a follower does on each partition some time after a change, a step at a time."""

import math
import time
from collections.abc import Callable

from zpage.follower.pace import Pace
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op

_LONGEST_PAUSE_SECONDS = 60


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
