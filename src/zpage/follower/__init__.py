"""Keeps the indexes true while other programs write the records.

Each database has one thread (worker.py) with a watch (watch.py) for each open collection. Of all processes' watches of
a collection, one holds its lease (leases.py) and is its **follower**; election.py decides which. The follower repairs
the keys that the server reports (listener.py, work.py). The server replays nothing, so after a time with no follower
it also sweeps every record (repair/sweeps.py). The rest of the package sees only ``Following``.
"""

import math
import os
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic

from zpage.follower.watch import Role, Watch
from zpage.follower.worker import Worker
from zpage.lifecycle.checking import Report, sync
from zpage.repair.entries import Progress, Repair
from zpage.storage import catalog
from zpage.storage.handle import Handle
from zpage.wire.effects import Blocking, Emit, Op, Sleep, Stream
from zpage.wire.target import Target, blocking

_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.0005, 0.02
_OPENING_SECONDS, _STUCK_SECONDS = 1.0, 0.5
_MOST_REPORTS = 10_000


class Following:
    """One database's following. The database and its collections hold it, and its thread ends with the last of them.

    It takes no lock and relies on no hook of ``fork``. A child has no thread to keep its watches fresh, so within a
    second a call finds them stale, and starts one.
    """

    def __init__(self, target: Target, is_on: bool | None) -> None:
        self._target = target
        self.is_on = os.environ.get("ZPAGE_FOLLOW") != "0" if is_on is None else is_on
        self._workers: dict[int, Worker] = {}
        self._watches: dict[str, Watch] = {}
        weakref.finalize(self, _stop, self._workers).atexit = False

    def begin(self, handle: Handle, is_new: bool) -> Op[None]:
        """Returns once somebody follows the collection. If it ``is_new``, its build is about to read every record."""
        if self._follows(handle):
            worker = self._worker()
            watch = self._watch(worker, handle, is_new)
            yield from _wait(lambda: watch.has_answered or not worker.is_running(), _OPENING_SECONDS)
            watch.is_covered = False  # if it has not begun to track by now, the build may miss what it does

    def delay(self, handle: Handle) -> Op[None] | None:
        """What a call has to wait for first, which is nearly always nothing."""
        watch, now = self._watches.get(handle.name), monotonic()
        if watch and now < watch.fresh_until:
            watch.used_at = now
            return None
        return self.catch_up(handle) if self._follows(handle) else None

    def catch_up(self, handle: Handle, progress: Progress | None = None) -> Op[None]:
        """Sees that the collection is watched and, if it is adopted, waits for its follower's sweep."""
        if not self._follows(handle):
            return
        if handle.link.target.revive:
            yield from handle.refresh()  # which starts an embedded server that has stopped
        worker = self._worker()
        watch, began, told = self._watch(worker, handle), monotonic(), None
        rows = (yield from catalog.count_rows(handle.link, handle.view.schema)) if progress else 0

        def is_over() -> bool:
            nonlocal watch, told
            if watch.has_ended and handle.name in worker.watches:  # another handle has a later generation
                watch = self._watch(worker, handle)
            if progress and (swept := watch.swept) not in (None, told):
                progress(told := swept, max(swept, rows))
            # Whoever names replicas accepts lag, and wants answers while the primary hangs.
            is_stuck = worker.is_busy and 0 < watch.fresh_until < monotonic() - _STUCK_SECONDS
            has_no_follower = watch.has_ended or not worker.is_running() or (is_stuck and bool(handle.link.replicas))
            return began < watch.fresh_until or has_no_follower

        if handle.view.schema.adopted:
            yield from _wait(is_over)

    def close(self) -> Op[None]:
        """Hands the leases over. The next call on a collection starts to follow again."""
        self._watches = {}
        for worker in _stop(self._workers):
            yield Blocking(worker.join)

    def reports(self, handle: Handle) -> Stream[Report]:
        """Streams the follower's repairs. This process is meant to stay, so it outranks other kinds of follower."""
        ready = [(yield from sync(handle, None))]
        following = self if self.is_on else Following(self._target, is_on=True)
        repairs, watch = deque[Repair](maxlen=_MOST_REPORTS), None
        try:
            while True:
                latest = following._worker().watches.get(handle.name)
                if not latest or latest is not watch or latest.role is Role.ABSENT:
                    yield from handle.refresh()  # which starts an embedded server, and raises if the collection is gone
                    watch = following._watch(following._worker(), handle, listener=repairs.append)
                    yield from _wait(partial(_is_follower, watch), _OPENING_SECONDS)
                while repairs:
                    repair = repairs.popleft()
                    ready.append(Report(max(repair.records, repair.mended), repair.problems, repair.mended))
                yield Emit(ready) if ready else Sleep(_POLL_SECONDS)
                ready = []
        finally:
            if watch:
                watch.listeners = [it for it in watch.listeners if it != repairs.append]

    def _follows(self, handle: Handle) -> bool:
        return self.is_on and not handle.view.schema.is_migrating

    def _worker(self) -> Worker:
        pid = os.getpid()
        if not (worker := self._workers.get(pid)):
            for parent in set(self._workers) - {pid}:
                if inherited := self._workers.pop(parent, None):
                    inherited.stop()
            new = Worker(blocking(self._target))
            new.start()
            if (worker := self._workers.setdefault(pid, new)) is not new:  # another thread was first
                new.stop()
        return worker

    def _watch(
        self, worker: Worker, handle: Handle, is_new: bool = False, listener: Callable[[Repair], None] | None = None
    ) -> Watch:
        watch = self._watches[handle.name] = worker.watch(handle, is_new, listener)
        return watch


def _is_follower(watch: Watch) -> bool:
    return watch.role is Role.FOLLOWER


def _wait(is_over: Callable[[], bool], most_seconds: float = math.inf) -> Op[None]:
    began = monotonic()
    while not is_over() and monotonic() < began + most_seconds:
        yield Sleep(min(_POLL_SECONDS, _FIRST_POLL_SECONDS + (monotonic() - began) / 10))


def _stop(workers: dict[int, Worker]) -> list[Worker]:
    stopped = [worker for pid in list(workers) if (worker := workers.pop(pid, None))]
    for worker in stopped:
        worker.stop()
    return stopped
