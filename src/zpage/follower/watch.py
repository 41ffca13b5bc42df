"""One process's part in following one collection: what it knows, and the work that it does as the follower."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from weakref import WeakSet

from redis.exceptions import RedisError

from zpage.errors import NotFound, ServerFull, Unavailable
from zpage.follower.leases import ChangeCount, Lease
from zpage.follower.work import Chore, Paces, ReportedKeys, take
from zpage.indexes.segments import SegmentedIndex
from zpage.lifecycle import building
from zpage.repair.cleanup import reclaim_some, tidy_some
from zpage.repair.entries import Repair
from zpage.repair.sweeps import Sweep, in_id_order, repair_keys
from zpage.storage.handle import Handle, View
from zpage.wire.effects import Destination, Op

log = logging.getLogger("zpage")

#: How old a change may be before queries on an adopted collection wait for it.
FRESH_SECONDS = 1.0
#: A follower that keeps up is up to a turn behind, and that is not worth telling other processes.
_USUAL_LAG_SECONDS = 0.6
_RECLAIM_SECONDS, _TIDY_SECONDS = 1.0, 5.0
_FULL_SECONDS = _PAUSE_SECONDS = 5.0
_URGENT_KEYS, _DOUBTFUL_KEYS = 2000, 300

#: A partition's keys show what is new or changed, and its rows what is gone.
_new_sweep = partial(Sweep, "keys", "gone", is_gentle=True)


class Role(Enum):
    STANDBY = auto()
    #: The process tracks the collection, but does not have the lease yet.
    HEIR = auto()
    FOLLOWER = auto()
    #: The collection is gone, but this process still has it open, and it may be declared again.
    ABSENT = auto()


class Watch:
    """``is_covered`` says that a build is about to read every record, so that the first follower need not sweep."""

    def __init__(self, handle: Handle, paces: Paces, is_covered: bool) -> None:
        self.handle, self._paces, self.is_covered = handle, paces, is_covered
        self.name, self.role = handle.name, Role.STANDBY
        #: The program's own handles of the collection.
        self.users = WeakSet[Handle]()
        #: A call that began before this time need not wait, because what was written a second earlier is in the index.
        self.fresh_until = 0.0
        self.used_at = time.monotonic()
        #: After an error, when to try again.
        self.paused_until = 0.0
        self.has_answered = self.has_ended = self.is_leaving = self.is_tracked = False
        #: While queries wait for a sweep, about how many records it has looked at.
        self.swept: int | None = None
        #: Functions that are called with each repair that changed or found something.
        self.listeners: list[Callable[[Repair], None]] = []
        #: A count of the server's changes up to which all are repaired, queued or owed a sweep.
        self.known_count: ChangeCount | None = None
        #: The digest of the stored schema when the handle was last refreshed.
        self.known_schema: str | bool | None = None

        self._changes, self._catch_up, self._blocks = ReportedKeys(), _new_sweep(laps=0), False
        self._heard_at, self._sweep_at, self._is_polling = -math.inf, 0.0, False
        self._reclaiming, self._tidying = Chore(reclaim_some, _RECLAIM_SECONDS), Chore(tidy_some, _TIDY_SECONDS)

    @property
    def is_built(self) -> bool:
        return self.handle.view.schema.indexes[0].state == "ready"

    @property
    def blocks(self) -> bool:
        """Whether queries wait for the sweep."""
        return self._blocks and self._catch_up.laps > 0 and self.is_built

    @property
    def is_sweeping(self) -> bool:
        return self._catch_up.laps > 0

    @property
    def _swept(self) -> int:
        return self._catch_up.seen // 2  # each record is looked at in both stages

    @property
    def has_queue(self) -> bool:
        return bool(self._changes.urgent or self._changes.doubtful)

    def inherit(self, last: Lease) -> None:
        """Becomes the follower, and goes on with the last one's sweep."""
        self.role, self._blocks, self._is_polling = Role.FOLLOWER, last.blocks, False
        self._catch_up = _new_sweep(place=last.place, laps=last.laps)
        self.wake()

    def claim(self, last: Lease, has_gap: bool) -> None:
        """Like ``inherit``, after a time with no follower. ``has_gap`` says that records may have changed in it."""
        self.inherit(last._replace(blocks=last.laps > 0 and self.handle.view.schema.adopted))
        if has_gap:
            self._miss()

    def resign(self, role: Role = Role.STANDBY) -> None:
        """Stops following. The keys that are still queued are left to the next follower's sweep."""
        self.role, self.is_tracked, self.known_count, self._changes = role, False, None, ReportedKeys()

    def lose_track(self, heard_count: ChangeCount | None) -> None:
        """Stops following but keeps the queue, so that following again needs no sweep if nothing was written since."""
        if self.role is Role.FOLLOWER and not self.is_sweeping:
            self._changes.settle(0)
            self.known_count = heard_count if self.is_tracked else self.known_count
            self.role, self.is_tracked = Role.STANDBY, False
        elif self.role in (Role.FOLLOWER, Role.HEIR):
            self.resign()

    def pause(self, seconds: float) -> None:
        """Rests after an error. Queries do not wait meanwhile: they either meet the same error or can do without."""
        self.paused_until = time.monotonic() + seconds
        self.fresh_until, self.has_answered = self.paused_until + FRESH_SECONDS, True

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Keeps trouble with one collection from stopping the others. Trouble with the server is raised."""
        try:
            yield
        except NotFound:
            self.resign(Role.ABSENT)
        except (Unavailable, RedisError, OSError):
            self.resign()
            raise
        except Exception as error:
            log.warning("Following %s has paused: %r", self.name, error)
            self.resign()
            self.pause(_PAUSE_SECONDS)

    def sweep_again(self, is_polling: bool) -> None:
        self._is_polling = is_polling
        self._catch_up.owe()
        self.wake()

    def wake(self) -> None:
        self._reclaiming.wake()
        self._tidying.wake()

    def add_reports(self, node: Destination, reports: list[list[bytes]]) -> None:
        self.used_at = time.monotonic()
        if not self._changes.add(self.handle.view, node, reports, self._heard_at):
            self._miss()
        self.wake()

    def hear(self, heard_at: float) -> None:
        """Notes that every change before that moment has been given to ``add_reports``."""
        self._heard_at = heard_at

    def lease(self, last: Lease) -> Lease:
        """The lease with how far this follower has got."""
        sweep, blocks, lag = self._catch_up, self.blocks, time.monotonic() - self._true_at()
        lag = round(lag, 1) if self.handle.view.schema.adopted and _USUAL_LAG_SECONDS < lag < math.inf else 0
        return last._replace(place=sweep.place, laps=sweep.laps, blocks=blocks, done=self._swept * blocks, lag=lag)

    def publish(self) -> None:
        """Tells this process's queries how far this follower has got."""
        self.swept = self._swept if self.blocks else None
        self.fresh_until = 0 if self.blocks else self._true_at() + FRESH_SECONDS

    def stand_by(self, lease: Lease, read_at: float) -> None:
        """Tells this process's queries how far another process's follower has got."""
        if read_at >= self.paused_until:
            self.swept = lease.done if lease.blocks else None
            self.fresh_until = 0 if lease.blocks else read_at - lease.lag + FRESH_SECONDS

    def has_work(self, now: float) -> bool:
        chores = self._reclaiming.is_due(now) or self._tidying.is_due(now)
        return self.is_built and (chores or self.is_sweeping or self._changes.has_any())

    def work(self) -> Op[bool]:
        """Does a little of what is due, and says whether more can be done at once."""
        found = self._changes
        found.settle()
        if found.urgent:
            yield from self._repair(take(found.urgent, _URGENT_KEYS))
        if found.doubtful and self._paces.slow.allows():
            with self._paces.slow.working():
                yield from self._repair(take(found.doubtful, _DOUBTFUL_KEYS))
        view, pace = self.handle.view, self._paces.chores
        # The server reports an expiry, but not that a record has grown too old or that a segment has waited enough.
        has_segments = any(isinstance(index.kind, SegmentedIndex) for index in view.schema.kept_indexes)
        has_more = yield from self._reclaiming.step(view, pace, view.layout.has_age_limit or not self.is_tracked)
        has_more |= yield from self._tidying.step(view, pace, has_segments)
        return (yield from self._sweep()) or has_more or bool(found.urgent)

    def finish(self) -> Op[None]:
        """Empties the queue before another process follows: by repairs if it is short, and else by owing a sweep."""
        if not self.is_built:  # as far as it knew at its last turn
            yield from self.handle.refresh()
        found, self._changes = self._changes, ReportedKeys()
        found.settle(0)
        if len(found.urgent) > _URGENT_KEYS or (found.urgent and not self.is_built):
            self._miss()
        elif len(keys := {*found.urgent, *found.doubtful}) > _URGENT_KEYS:
            self._catch_up.owe()
            yield from self._repair(list(found.urgent))
        else:
            yield from self._repair(list(keys))

    def _true_at(self) -> float:
        """The moment before which every change is in the index. A build reads the queued keys itself."""
        return next(iter(self._changes.urgent.values()), self._heard_at) if self.is_built else self._heard_at

    def _miss(self) -> None:
        """Owes a sweep for changes that may have been missed. Queries on an adopted collection wait for it."""
        if self.handle.view.schema.adopted:
            self._catch_up, self._blocks = _new_sweep(), True
        else:
            self._catch_up.owe()

    def _repair(self, keys: list[bytes]) -> Op[None]:
        """Works at ``maxmemory`` too, as a cache needs. It adds entries only for writes that the server accepted."""
        repair = Repair(records=len(keys), leaves_expired=True)

        def attempt(view: View) -> Op[None]:
            for partition in view.layout.partitions:
                ours = [key for key in keys if key.startswith(partition.prefix)]
                yield from repair_keys(view, partition, in_id_order(ours), repair)

        yield from self.handle.current(attempt)
        yield from self._conclude(repair)

    def _conclude(self, repair: Repair) -> Op[None]:
        if repair.mended:
            yield from building.trim(self.handle)
        for listener in self.listeners if repair.mended or repair.unfit else ():
            listener(repair)

    def _sweep(self) -> Op[bool]:
        if not self._catch_up.laps or time.monotonic() < self._sweep_at:
            return False
        repair, pace = Repair(stops_when_full=True), self._paces.slow if self._is_polling else self._paces.catching_up
        step = partial(self._catch_up.step, repair=repair)
        try:
            if self.blocks:
                yield from self.handle.current(step)
            elif pace.allows():
                with pace.working():
                    yield from self.handle.current(step)
            else:
                return False
        except ServerFull:
            self._sweep_at, self._blocks = time.monotonic() + _FULL_SECONDS, False
        self._blocks &= self.is_sweeping
        repair.unfit.clear()  # or every lap would list them again
        yield from self._conclude(repair)
        return True
