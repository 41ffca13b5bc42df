"""Holds background work to a share of the time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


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
