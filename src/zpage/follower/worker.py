"""The thread that runs a database's watches, and what it does at a fork and at the program's end."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from redis.exceptions import RedisError

from zpage.errors import Unavailable
from zpage.follower.election import TURN_SECONDS, Election
from zpage.follower.leases import Refused
from zpage.follower.watch import Role, Watch
from zpage.follower.work import Paces
from zpage.repair.entries import Repair
from zpage.storage.handle import Handle
from zpage.wire.effects import Effect
from zpage.wire.link import Link
from zpage.wire.sync_driver import SyncDriver
from zpage.wire.target import Target

log = logging.getLogger("zpage")

#: How long reports gather, so that one script checks many.
_TICK_SECONDS = 0.035
#: How long a close, an exit or a fork waits for the thread.
_PATIENCE_SECONDS = 0.75
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _DENIED_SECONDS = 0.03, 5.0, 60.0

_workers: "WeakSet[Worker]" = WeakSet()
_forking: list[None] = []


class _PollingDriver(SyncDriver):
    """Polls before each effect, so that the trackers' beats go on during a long operation."""

    def __init__(self, target: Target, poll: Callable[[], None]) -> None:
        super().__init__(target)
        self._poll = poll

    def _perform(self, effect: Effect) -> Any:
        self._poll()
        return super()._perform(effect)


class Worker:
    def __init__(self, target: Target) -> None:
        self.watches: dict[str, Watch] = {}
        self.is_busy = False
        self._is_embedded = target.revive is not None
        self._link = Link(replace(target, revive=None, replicas=()))  # only a caller may start the embedded server
        self._election, self._paces = Election(self._link), Paces()
        self._driver = _PollingDriver(self._link.target, self._election.poll)
        self._pid, self._is_ending, self._alarm = os.getpid(), False, threading.Event()
        self._pause_seconds, self._needs_turn = 0.0, False
        self._thread = threading.Thread(target=self._run, name="zpage-follower", daemon=True)

    def start(self) -> None:
        _workers.add(self)
        with suppress(RuntimeError):  # the interpreter is ending, or may have no more threads
            self._thread.start()

    def is_running(self) -> bool:
        return not self._is_ending and self._thread.is_alive()

    def watch(self, handle: Handle, is_covered: bool, listener: Callable[[Repair], None] | None) -> Watch:
        schema, old = handle.view.schema, self.watches.get(handle.name)
        watch = old
        if not watch or watch.handle.view.schema.generation < schema.generation:  # it was dropped or rebuilt
            watch = Watch(Handle(self._link, schema), self._paces, is_covered)
            if old:
                old.has_ended, watch.listeners, watch.users = True, old.listeners, old.users
                self.watches[handle.name] = watch
            watch = self.watches.setdefault(handle.name, watch)  # another thread may have been first
        watch.users.add(handle)
        watch.used_at = time.monotonic()
        if listener and listener not in watch.listeners:
            watch.listeners = [*watch.listeners, listener]
        if watch is not old or listener:
            self._needs_turn = True
            self._alarm.set()
        return watch

    def stop(self) -> None:
        self._is_ending = True
        if self._pid == os.getpid():
            self._alarm.set()
        else:  # a forked child that kept its parent's connections open would keep a dead parent's leases alive
            self._election.reset(())
            for watch in list(self.watches.values()):
                watch.fresh_until = 0

    def join(self, seconds: float = _PATIENCE_SECONDS) -> None:
        if self._pid == os.getpid() and self._thread.is_alive():
            self._thread.join(max(0, seconds))

    def _run(self) -> None:
        while not self._is_ending:
            self._alarm.clear()
            self.is_busy = True
            has_more = not _forking and self._step()
            self.is_busy = False
            if not (has_more or self._is_ending):
                self._alarm.wait(self._rest_seconds())
        with suppress(Exception):  # the next follower then sweeps
            self._driver.run(self._election.leave(self._active(), self._active()))
        self._election.reset(())
        self._driver.close()

    def _active(self) -> list[Watch]:
        now = time.monotonic()
        return [watch for watch in list(self.watches.values()) if watch.paused_until <= now]

    def _rest_seconds(self) -> float | None:
        watches = list(self.watches.values())
        if self._election.is_listening or any(watch.role is Role.FOLLOWER for watch in watches):
            return min(_TICK_SECONDS, max(self._election.turn_at - time.monotonic(), 0.001))
        due = [max(watch.paused_until, self._election.turn_at) for watch in watches]
        return max(min(due) - time.monotonic(), 0.001) if due else None

    def _step(self) -> bool:
        """Does a little of what is due, and says whether more can be done at once."""
        is_asked, self._needs_turn = self._needs_turn, False
        election, watches, has_more = self._election, self._active(), False
        try:
            election.listen(watches)
            if (is_asked or time.monotonic() >= election.turn_at) and (watches or election.is_listening):
                self._driver.run(election.turn(watches))
                self._pause_seconds = 0
                self._end_unused(watches)
            now = time.monotonic()
            for watch in (it for it in watches if it.role is Role.FOLLOWER and it.has_work(now)):
                has_more |= self._work(watch)
        except Exception as error:
            self._pause(error)
        return has_more

    def _work(self, watch: Watch) -> bool:
        was_blocking = watch.blocks
        with watch.guarded():
            has_more = self._driver.run(watch.work())
            watch.publish()
            if watch.blocks != was_blocking:  # other processes' queries wait too
                self._election.turn_at = 0
            return has_more
        return False

    def _pause(self, error: Exception) -> None:
        """Gives up the leases after an error from the server, and makes every watch wait before it tries again."""
        watches = self._active()
        self._election.reset(watches)
        is_expected = isinstance(error, Refused | Unavailable | RedisError | OSError)
        log.log(logging.DEBUG if is_expected else logging.WARNING, "Following has paused: %r", error)
        if isinstance(error, Refused):
            seconds = _DENIED_SECONDS if error.is_lasting else min(2 * self._pause_seconds, _LONGEST_PAUSE_SECONDS)
        else:
            seconds = min(2 * self._pause_seconds, TURN_SECONDS) if is_expected else _LONGEST_PAUSE_SECONDS
        is_first_cut = is_expected and not (self._pause_seconds or isinstance(error, Refused | Unavailable))
        self._pause_seconds, self._election.turn_at = max(seconds, _SHORTEST_PAUSE_SECONDS), 0
        for watch in watches:
            if self._is_embedded and isinstance(error, Unavailable):
                self._end(watch)
            elif not is_first_cut:  # a connection that was cut is most often back at once, so queries wait for that
                watch.pause(self._pause_seconds)

    def _end_unused(self, watches: list[Watch]) -> None:
        """Ends the watches that nobody needs. The collection's next call begins a new one."""
        unused = [
            watch
            for watch in watches
            if (watch.role is Role.ABSENT and not watch.users) or (self._is_embedded and _is_unused(watch))
        ]
        for watch in unused:
            self._end(watch)
        if unused:
            self._driver.run(self._election.leave(unused, watches))
            for watch in unused:
                watch.resign()

    def _end(self, watch: Watch) -> None:
        watch.has_ended, watch.fresh_until = True, 0
        if self.watches.get(watch.name) is watch:
            del self.watches[watch.name]


def _is_unused(watch: Watch) -> bool:
    """Whether to stop following, so that the embedded server can become idle and end."""
    from zpage.wire.embedded import IDLE_SECONDS  # needs fcntl, which Windows lacks

    return not watch.listeners and watch.used_at + IDLE_SECONDS / 10 < time.monotonic()


def stop_all() -> None:
    workers, deadline = list(_workers), time.monotonic() + _PATIENCE_SECONDS
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.join(deadline - time.monotonic())


def _before_fork() -> None:
    """Waits for the threads to rest. A child that inherited a held lock, as of an import, would wait for ever."""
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
