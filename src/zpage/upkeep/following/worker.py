"""The thread that runs a database's watches, and what it does at a fork and at the program's end."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from weakref import WeakSet

from redis.exceptions import RedisError

from zpage.errors import NotFound, Unavailable
from zpage.repair.entries import Repair
from zpage.schema.schema import Schema
from zpage.storage.handle import Handle
from zpage.upkeep.following.lease import Refused
from zpage.upkeep.following.watch import FRESH_SECONDS, TURN_SECONDS, Shared, Watch
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.sync_driver import SyncDriver
from zpage.wire.target import Target

log = logging.getLogger("zpage")

#: How long reports gather, so that one script checks many.
_TICK_SECONDS = 0.035
#: How long a close, an exit or a fork waits for the thread.
_PATIENCE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS, _DENIED_SECONDS = 5.0, 60.0

_workers: "WeakSet[Worker]" = WeakSet()
_forking: list[None] = []


class Worker:
    def __init__(self, target: Target) -> None:
        self.watches: dict[str, Watch] = {}
        self.is_busy = False
        self._is_embedded = target.revive is not None
        self._link = Link(replace(target, revive=None, replicas=()))  # only a caller may start the embedded server
        self._driver, self._shared = SyncDriver(self._link.target), Shared()
        self._pid, self._is_ending, self._alarm = os.getpid(), False, threading.Event()
        self._pauses: dict[str, float] = {}
        self._replaced: list[Watch] = []
        self._thread = threading.Thread(target=self._run, name="zpage-follower", daemon=True)

    def start(self) -> None:
        _workers.add(self)
        with suppress(RuntimeError):  # the interpreter is ending, or may have no more threads
            self._thread.start()

    def is_running(self) -> bool:
        return not self._is_ending and self._thread.is_alive()

    def watch(self, schema: Schema, is_covered: bool, listener: Callable[[Repair], None] | None) -> Watch:
        new = Watch(Handle(self._link, schema), self._shared, is_covered)
        new.listeners = [listener] if listener else []
        watch = self.watches.setdefault(schema.name, new)
        if watch.handle.view.schema.generation < schema.generation:  # it was dropped or rebuilt
            self._replaced.append(watch)
            watch.has_ended = True
            new.listeners += watch.listeners
            watch = self.watches[schema.name] = new
        elif watch is not new:
            watch.listeners, watch.used_at = watch.listeners + new.listeners, new.used_at
            watch.turn_at = 0 if listener else watch.turn_at
        self._alarm.set()
        return watch

    def stop(self) -> None:
        self._is_ending = True
        if self._pid == os.getpid():
            self._alarm.set()
        else:  # a forked child that kept its parent's connections open would make the server buffer their reports
            for watch in list(self.watches.values()):
                watch.resign()
                watch.fresh_until = 0

    def join(self, seconds: float = _PATIENCE_SECONDS) -> None:
        if self._pid == os.getpid() and self._thread.is_alive():
            self._thread.join(max(0, seconds))

    def _run(self) -> None:
        while not self._is_ending:
            self._alarm.clear()
            self.is_busy = True
            while self._replaced:
                self._replaced.pop().resign()
            has_more = not _forking and any([self._step(watch) for watch in list(self.watches.values())])  # noqa: C419
            self.is_busy = False
            if not (has_more or self._is_ending):
                now, watches = time.monotonic(), list(self.watches.values())
                waits = [_TICK_SECONDS if it.is_follower else max(it.turn_at - now, 0.001) for it in watches]
                self._alarm.wait(min(waits, default=None))
        with suppress(Exception):  # the next follower then sweeps
            self._driver.run(self._leave(list(self.watches.values())))
        self._driver.close()

    def _step(self, watch: Watch) -> bool:
        """A watch that ends here is begun again by the collection's next call."""
        name = watch.handle.name
        try:
            if self._is_embedded and not watch.listeners and _is_unused(watch):
                self._end(watch)
                self._driver.run(self._leave([watch]))
                return False
            is_turn = watch.turn_at <= time.monotonic()
            has_more = self._driver.run(watch.step())
        except Exception as error:
            self._pause(watch, error)
            return False
        if is_turn:
            self._pauses.pop(name, None)
        return has_more

    def _pause(self, watch: Watch, error: Exception) -> None:
        """Queries do not wait for a follower that is in trouble: they meet the same trouble, or can do without it."""
        name, was_follower = watch.handle.name, watch.is_follower
        watch.resign()
        is_expected = isinstance(error, Refused | NotFound | Unavailable | RedisError | OSError)
        log.log(logging.DEBUG if is_expected else logging.WARNING, "Following %s has paused: %r", name, error)
        pause = min(_LONGEST_PAUSE_SECONDS, 2 * self._pauses.get(name, TURN_SECONDS / 16))
        self._pauses[name] = pause = max(pause, 0 if is_expected else _LONGEST_PAUSE_SECONDS)
        if isinstance(error, Refused) and error.is_lasting:
            pause = _DENIED_SECONDS
        elif is_expected and not isinstance(error, Refused):
            pause = min(pause, TURN_SECONDS)
        watch.turn_at = time.monotonic() + pause
        if not (was_follower and is_expected):  # a connection that was cut is back in a moment
            watch.fresh_until, watch.has_answered = watch.turn_at + FRESH_SECONDS, True
        if isinstance(error, NotFound) or (self._is_embedded and isinstance(error, Unavailable)):
            self._end(watch)

    def _end(self, watch: Watch) -> None:
        watch.has_ended, watch.fresh_until = True, 0
        if self.watches.get(watch.handle.name) is watch:
            del self.watches[watch.handle.name]

    def _leave(self, watches: list[Watch]) -> Op[None]:
        try:
            if followers := [watch for watch in watches if watch.is_follower]:
                for watch in followers:
                    yield from watch.finish()
                yield from followers[0].read_count()
                count = self._shared.quiet.last
                seal = count and (count[0], count[1] + len(followers))
                yield from self._link.call_all([watch.leave(seal or False) for watch in followers])
        finally:
            for watch in watches:
                watch.resign()


def _is_unused(watch: Watch) -> bool:
    """The embedded server ends when it is idle, which it never is while it has a follower."""
    from zpage.wire.embedded import IDLE_SECONDS  # needs fcntl, which Windows lacks

    return watch.used_at + IDLE_SECONDS / 10 < time.monotonic()


def stop_all() -> None:
    workers, deadline = list(_workers), time.monotonic() + _PATIENCE_SECONDS
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.join(deadline - time.monotonic())


def _before_fork() -> None:
    """A child that began while the thread was importing a module, say, would wait for its lock for ever."""
    _forking.append(None)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(worker.is_busy for worker in list(_workers)) and time.monotonic() < deadline:
        time.sleep(0.001)


def _in_child() -> None:
    stop_all()
    _workers.clear()
    _forking.clear()


atexit.register(stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_forking.pop, after_in_child=_in_child)
