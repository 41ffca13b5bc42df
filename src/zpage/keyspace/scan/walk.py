"""A whole scan: every place in turn, each key once, and an error wherever keys could have been missed.

SCAN repeats a key only when the server's table shrinks, and then only one from the buckets just behind the
cursor. So a window of the latest keys finds the repeats, and memory does not grow with the keyspace. The
window covers a table that shrinks some ten-thousandfold between two steps; servers shrink at tenfold.

A SCAN cursor means nothing to another process, whose hash seed differs: it would go on without complaint
and skip keys. Each step therefore checks that the server is the one that took the step before.
"""

import re
from collections.abc import Callable
from functools import partial
from math import inf
from zlib import crc32

from zpage.errors import InvalidQuery, Unavailable
from zpage.keyspace.match.criteria import Columns, Criteria
from zpage.keyspace.scan.databases import Place, find_places, slot_layout, slots_moved
from zpage.keyspace.scan.step import Found, Stepper
from zpage.wire.effects import HOME, Op, Sleep
from zpage.wire.link import Call, Link

#: A step over this many keys holds the server for a millisecond or two.
STEP_KEYS = 1000
WINDOW_KEYS = 2**16

_START = b"0"
_CURSOR = re.compile(r"(\d{1,5})-(\d{1,9})-(\d{1,20})-([0-9a-f]{1,8})-([0-9a-f]{1,8})", re.ASCII)


class Walk:
    """Call ``step``, or ``step_ahead``, until ``done``."""

    def __init__(
        self,
        link: Link,
        criteria: Criteria,
        *,
        all_databases: bool = False,
        cursor: str | None = None,
        count: int | None = None,
        pause: float = 0,
    ) -> None:
        if not 0 <= pause < inf:
            raise InvalidQuery(f"Cannot pause for {pause} seconds. Give 0 or more.")
        self._link, self._all_databases = link, all_databases
        self._resume_at, self._pause = cursor, pause
        # A key with a TTL is dismissed by one cheap command, so more of them fit in a step.
        self._count = count or STEP_KEYS * (2 if criteria.no_ttl else 1)
        self.criteria = criteria
        self.want(Columns())
        self._ahead: list[Place] | None = None
        self._position = _START
        self._unchecked: list[bytes] = []
        self._layout = self._server = self._losses = 0
        self._window = _Window()
        self._waiting: Callable[[], Found] | None = None
        #: Where the last step was taken.
        self.place = Place(0, 0, HOME)
        #: About how many keys have been looked at.
        self.scanned = 0

    @property
    def done(self) -> bool:
        return self._ahead == []

    @property
    def cursor(self) -> str | None:
        """Where another walk can carry on: None at the end, and while a step's keys are half checked."""
        if not self._ahead or self._unchecked:
            return None
        primary, db, _ = self._ahead[0]
        return f"{primary}-{db}-{self._position.decode()}-{self._server:x}-{self._layout:x}"

    def places(self) -> Op[list[Place]]:
        """The places that are still to be scanned."""
        if self._ahead is None:
            places = yield from find_places(self._link, self._all_databases)
            self._layout = crc32((yield from slot_layout(self._link)))
            self._losses = self._link.losses
            self._ahead = places if self._resume_at is None else self._resume(self._resume_at, places)
        return self._ahead

    def want(self, columns: Columns) -> None:
        """Sets what is found out about each match. Call it before the first step."""
        self._stepper = Stepper(self._link, self.criteria, columns, self._count)

    def count_keys(self) -> Op[int]:
        """How many keys there are to look at."""
        places = yield from self.places()
        return sum((yield from self._link.call_all([Call((b"DBSIZE",), node=place.node) for place in places])))

    def step(self) -> Op[Found]:
        """The next matches, perhaps none."""
        return (yield from self._advance(None))()

    def step_ahead(self, take: Callable[[Found, Place], None]) -> Op[None]:
        """Like ``step``, but ``take`` gets the matches while the server is busy with the following step."""
        waiting, place = self._waiting, self.place
        self._waiting = yield from self._advance((lambda: take(waiting(), place)) if waiting else None)
        if self.done:
            take(self._waiting(), self.place)

    def _advance(self, meanwhile: Callable[[], None] | None) -> Op[Callable[[], Found]]:
        ahead = yield from self.places()
        if not ahead:
            return lambda: Found([], [], [], [], [])
        if self._pause and self.scanned:
            yield Sleep(self._pause)
        self.place = ahead[0]
        self.scanned += 0 if self._unchecked else self._count
        step = yield from self._stepper.step(self.place.node, self._position, self._unchecked, meanwhile)
        self._check_server()
        self._position, self._unchecked = step.position, step.unchecked
        found = partial(self._window.without_repeats, step.found)
        if self._position == _START and not self._unchecked:
            if len(ahead) == 1 and crc32((yield from slot_layout(self._link))) != self._layout:
                raise slots_moved(self._link)
            self._ahead, self._window = ahead[1:], _Window()
        return found

    def _resume(self, cursor: str, places: list[Place]) -> list[Place]:
        parts = _CURSOR.fullmatch(cursor)
        if not parts or int(parts[3]) >= 2**64:
            raise InvalidQuery("That is not the cursor of a scan. Pass one on unchanged, or none to start anew.")
        if int(parts[5], 16) != self._layout:
            raise slots_moved(self._link)
        at = int(parts[1]), int(parts[2])
        if any(place[:2] == at for place in places):
            self._position, self._server = parts[3].encode(), int(parts[4], 16)
        elif not self._all_databases:
            raise InvalidQuery(f"That cursor is from a scan of database {at[1]}. Resume it as it was started.")
        return [place for place in places if place[:2] >= at]

    def _check_server(self) -> None:
        server, losses = crc32(self._stepper.run_id), self._link.losses
        # For a user who may not ask the server its name, any lost connection could have been a restart.
        same = server == self._server and (self._stepper.run_id or losses == self._losses)
        if self._position != _START and not same:
            raise Unavailable(
                f"{self._link.target.label} may have restarted or failed over since the scan began, "
                "so carrying on could miss keys. Start the scan again, without a cursor."
            )
        self._server, self._losses = server, losses


class _Window:
    """The latest keys reported from one place."""

    def __init__(self) -> None:
        self._recent: set[bytes] = set()
        self._older: set[bytes] = set()

    def without_repeats(self, found: Found) -> Found:
        if len(self._recent) > WINDOW_KEYS:
            self._recent, self._older = set(), self._recent
        keys = set(found.keys)
        fresh = keys - self._recent - self._older
        self._recent |= keys
        if len(fresh) == len(found.keys):
            return found
        first_at = {key: at for at, key in reversed(list(enumerate(found.keys))) if key in fresh}
        return found.only([first_at.get(key) == at for at, key in enumerate(found.keys)])
