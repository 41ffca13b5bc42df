"""Work that a follower does now and then on each partition, a step at a time."""

import time
from collections.abc import Callable

from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.upkeep.following.pace import Pace
from zpage.wire.effects import Op


class Chore:
    """``work`` does one step, and says whether that partition has more. A brief process never begins."""

    def __init__(self, work: Callable[[View, Partition], Op[bool]], every_seconds: float) -> None:
        self._work, self._every_seconds = work, every_seconds
        self._due_at = time.monotonic() + every_seconds
        self._waiting: list[int] = []

    def step(self, view: View, pace: Pace) -> Op[bool]:
        """Says whether more can be done at once. The partitions take turns, so a busy one holds up no other."""
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._every_seconds
            self._waiting += set(range(len(view.layout.partitions))).difference(self._waiting)
        if not (self._waiting and pace.allows()):
            return False
        number = self._waiting.pop(0)
        with pace.working():
            if (yield from self._work(view, view.layout.partitions[number])):
                self._waiting.append(number)
        return bool(self._waiting)
