"""One process's part in following one collection: it stands by, or holds the lease and does the work."""

import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from redis.exceptions import ResponseError

from zpage.errors import NotFound, ServerFull
from zpage.repair.cleanup import reclaim_some, tidy_some
from zpage.repair.entries import Repair
from zpage.storage.handle import Handle
from zpage.upkeep import building
from zpage.upkeep.following import changes, lease
from zpage.upkeep.following.catch_up import CatchUp, repair_changed
from zpage.upkeep.following.chores import Chore
from zpage.upkeep.following.lease import Answer, Lease, Rank
from zpage.upkeep.following.pace import Pace
from zpage.wire.effects import Node, Op
from zpage.wire.link import Call
from zpage.wire.tracking import Tracker

#: How often to look at the lease, and for how long the answer holds.
TURN_SECONDS, FRESH_SECONDS = 0.25, 1.0
#: How long queries wait when a follower is replaced at once. A restart of one worker must not stall all the others.
_TAKEOVER_SECONDS = 1.0
_CHECK_SECONDS, _RECLAIM_SECONDS, _TIDY_SECONDS = 1.0, 1.0, 5.0
_FULL_SECONDS = 5.0
_URGENT_KEYS, _DOUBTFUL_KEYS = 2000, 300


@dataclass
class Shared:
    """What the watches of one thread have in common."""

    quiet: lease.Quiet = field(default_factory=lease.Quiet)
    catching_up: Pace = field(default_factory=lambda: Pace(0.1, 0.5))
    chores: Pace = field(default_factory=lambda: Pace(0.1, 0.2))
    #: For keys in doubt and for sweeps in place of tracking, which may never end.
    slow: Pace = field(default_factory=lambda: Pace(0.02, 0.02))


class Watch:
    """``is_covered`` promises that a build is about to read every record."""

    def __init__(self, handle: Handle, shared: Shared, is_covered: bool) -> None:
        self.handle, self._shared, self._is_covered = handle, shared, is_covered
        #: Until when queries may take it that the collection is followed.
        self.fresh_until = 0.0
        self.turn_at = 0.0
        self.used_at = time.monotonic()
        self.has_answered = self.has_ended = False
        self.is_follower = False
        #: While queries wait for a sweep: about how many records are done, and how many there are.
        self.progress: tuple[int, int] | None = None
        #: Each is given the repairs that changed or found something.
        self.listeners: list[Callable[[Repair], None]] = []

        self._token, self._generation = secrets.token_hex(8), handle.view.schema.generation
        self._trackers: dict[Node, Tracker] = {}
        self._can_track, self._losses = True, 0
        self._changes, self._catch_up = changes.Changes(), CatchUp()
        self._followed_at, self._blocks_until = -math.inf, 0.0
        self._check_at = self._sweep_at = 0.0
        self._chores = Chore(reclaim_some, _RECLAIM_SECONDS), Chore(tidy_some, _TIDY_SECONDS)
        #: With no tracking, the server's count of changes when the latest sweep began, and whether that is a repeat.
        self._swept_count: object = None
        self._is_polling = False

    def step(self) -> Op[bool]:
        """Does a little of what is due, and says whether more can be done at once."""
        has_more = self.is_follower and (yield from self._work())
        if time.monotonic() >= self.turn_at:
            was_follower = self.is_follower
            yield from self._take_turn()
            has_more |= self.is_follower and not was_follower
        return has_more

    def resign(self) -> None:
        self.is_follower = False
        while self._trackers:
            self._trackers.popitem()[1].close()

    def finish(self) -> Op[None]:
        """Repairs what has been reported, if that is little, so that the next process need not sweep."""
        yield from self._ask(None)  # which brings the schema up to date
        self._listen(waits=True)
        self._changes.settle(0)
        keys = self._changes.doubtful | self._changes.urgent
        if keys and len(keys) <= _URGENT_KEYS and self._is_built():
            yield from self._repair(list(keys))
            self._changes = changes.Changes()

    def read_count(self) -> Op[None]:
        yield from self._ask(None, counts=True)

    def leave(self, seal: object) -> Call:
        """``seal`` is what the server's count of changes will be if only leases are written after the last answer."""
        self._listen(waits=True)
        self._changes.settle(0)
        if self._trackers:
            has_seen_all = self._is_built() and not (self._changes.urgent or self._changes.doubtful)
        else:
            has_seen_all = self._shared.quiet.is_since(self._swept_count)
        return lease.call(
            self.handle.view, self._token, self._lease()._replace(token=False, seal=has_seen_all and seal)
        )

    def _take_turn(self) -> Op[None]:
        if self.is_follower and self.handle.link.losses != self._losses:  # the name may lead to another server now
            self.resign()
        answer = yield from self._ask(self._lease() if self.is_follower else None, counts=self._awaits_change())
        if not answer.lease and self.handle.view.schema.generation != self._generation:
            raise NotFound(f"{self.handle.name} is another collection now.")
        has_gained_tracking = answer.may_track and self._can_track and not self._trackers
        if self.is_follower and answer.status == "mine" and not has_gained_tracking:
            self._show_life(answer)
            if self._awaits_change() and not (answer.count and self._shared.quiet.is_since(self._swept_count)):
                self._swept_count, self._is_polling = answer.count, True
                self._catch_up.owe()
        else:
            self.resign()
            if answer.status != "taken":
                answer = yield from self._take_over(answer)

        now = time.monotonic()
        held = self._lease() if self.is_follower else answer.lease or Lease()
        rows = answer.rows * len(self.handle.view.layout.partitions)
        self.progress = (held.done, max(held.done, rows)) if held.blocks else None
        self.turn_at, self.fresh_until = now + TURN_SECONDS, 0 if held.blocks else now + FRESH_SECONDS
        self._followed_at, self._is_covered, self.has_answered = now, False, True

    def _take_over(self, answer: Answer) -> Op[Answer]:
        """Tracking begins first, so that whatever the count of changes or the sweep misses is reported."""
        link, view = self.handle.link, self.handle.view
        self._changes, self._losses, self._is_polling = changes.Changes(), link.losses, False
        try:
            for node in (yield from link.primaries()) if answer.may_track and self._can_track else ():
                self._trackers[node] = Tracker(link.target, node, changes.prefixes(view))
        except ResponseError:
            self.resign()
            self._can_track = False
        self._show_life(answer)

        answer = yield from self._ask(None, counts=True)
        last, now = answer.lease or Lease(), time.monotonic()
        self._catch_up, self._swept_count = CatchUp(last.place, last.laps), answer.count
        has_gap = not (self._is_covered or (answer.count and self._shared.quiet.is_since(last.seal)))
        is_prompt = (answer.status == "outranked" or now < self._followed_at + FRESH_SECONDS) and not last.blocks
        if has_gap and view.schema.adopted and not is_prompt:
            self._catch_up = CatchUp(laps=1)
        elif has_gap:
            self._catch_up.owe()
        patience = _TAKEOVER_SECONDS if is_prompt else math.inf
        self._blocks_until = now + patience if view.schema.adopted else 0

        answer = yield from self._ask(self._lease(), takes=True, counts=True)
        self.is_follower = answer.status == "mine"
        if not self.is_follower:
            self.resign()
        return answer

    def _ask(self, new: Lease | None, **options: int) -> Op[Answer]:
        options["rank"] = self._rank(self._can_track)
        answer = yield from self.handle.current(lambda view: lease.ask(view, self._token, new, **options))
        self._shared.quiet.note(answer)
        return answer

    def _lease(self) -> Lease:
        rank, sweep, blocks = self._rank(bool(self._trackers)), self._catch_up, self._blocks()
        return Lease(self._token, rank, sweep.place, sweep.laps, blocks, sweep.done if blocks else 0)

    def _rank(self, tracks: bool) -> Rank:
        if not tracks:
            return Rank.SWEEPS
        return Rank.REPORTS if self.listeners else Rank.TRACKS

    def _show_life(self, answer: Answer) -> None:
        for tracker in self._trackers.values() if answer.may_subscribe else ():
            tracker.subscribe(lease.channels(self._token, answer.second))

    def _blocks(self) -> bool:
        return self._catch_up.laps > 0 and time.monotonic() < self._blocks_until and self._is_built()

    def _awaits_change(self) -> bool:
        """With no tracking, any change on the server is a reason to sweep again."""
        return self.is_follower and not self._trackers and not self._catch_up.laps

    def _is_built(self) -> bool:
        return self.handle.view.schema.indexes[0].state == "ready"

    def _listen(self, waits: bool = False) -> None:
        for node, tracker in self._trackers.items():
            if not self._changes.add(self.handle.view, node, tracker.reports(waits)):
                self._catch_up.owe()
                self.turn_at = 0

    def _work(self) -> Op[bool]:
        found, now = self._changes, time.monotonic()
        self._listen(waits=now >= self._check_at)  # a silent connection may be dead, or be closed as idle
        found.settle()
        if found.urgent and not self._is_built():
            yield from self.handle.refresh()
        if not self._is_built():
            return False
        if found.urgent:
            self.used_at = now
            yield from self._repair(changes.take(found.urgent, _URGENT_KEYS))
        if found.doubtful and self._shared.slow.allows():
            with self._shared.slow.working():
                yield from self._repair(changes.take(found.doubtful, _DOUBTFUL_KEYS))
        if now >= self._check_at:
            self._check_at = now + _CHECK_SECONDS
            if self._trackers and set(self._trackers) != set((yield from self.handle.link.primaries())):
                self.resign()
                self.turn_at = 0
                return True
        has_more = bool(found.urgent)
        for chore in self._chores:
            has_more |= yield from chore.step(self.handle.view, self._shared.chores)
        return (yield from self._sweep()) or has_more

    def _repair(self, keys: list[bytes]) -> Op[None]:
        """Goes on at ``maxmemory``, where a cache always is: it adds only in step with the writes that got through."""
        repair = Repair(records=len(keys), leaves_expired=True)
        yield from repair_changed(self.handle, keys, repair)
        yield from self._conclude(repair)

    def _conclude(self, repair: Repair) -> Op[None]:
        if repair.mended:
            yield from building.trim(self.handle)
        for listener in self.listeners if repair.mended or repair.unfit else ():
            listener(repair)

    def _sweep(self) -> Op[bool]:
        if not self._catch_up.laps or time.monotonic() < self._sweep_at:
            return False
        repair, pace = Repair(stops_when_full=True), self._shared.slow if self._is_polling else self._shared.catching_up
        try:
            if self._blocks():
                yield from self._catch_up.step(self.handle, repair)
            elif pace.allows():
                with pace.working():
                    yield from self._catch_up.step(self.handle, repair)
            else:
                return False
        except ServerFull:
            self._sweep_at, self._blocks_until = time.monotonic() + _FULL_SECONDS, 0
        repair.unfit.clear()  # or every lap would list them again
        yield from self._conclude(repair)
        if self._blocks_until and not self._blocks():
            self.turn_at = self._blocks_until = 0
        return True
