"""A whole scan: each database of each primary in turn, each key once, and an error if keys could have been missed.

SCAN repeats a key only when the server's table shrinks, and then only one from the buckets just behind the
cursor. So a window of the latest keys finds the repeats, and memory does not grow with the keyspace. The
window covers a table that shrinks some ten-thousandfold between two steps; servers shrink at tenfold.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from math import inf
from typing import Any, NamedTuple
from zlib import crc32

from redis.exceptions import NoPermissionError

from zpage.errors import InvalidQuery, ServerError, Unavailable
from zpage.keyspace.criteria import Columns, read_criteria
from zpage.keyspace.step import FoundKeys, Stepper, slots_moved
from zpage.wire.effects import HOME, Destination, Op, Sleep
from zpage.wire.link import Call, Link
from zpage.wire.scanning import START, ScanCursor

#: A step over this many keys holds the server for a millisecond or two.
STEP_KEYS = 1000
WINDOW_KEYS = 2**16

_CURSOR = re.compile(r"(\d{1,5})-(\d{1,9})-(\d{1,20})-([0-9a-f]{1,8})-([0-9a-f]{1,8})", re.ASCII)


class Location(NamedTuple):
    """One database of one primary. Locations are visited in the order in which they sort."""

    primary: int
    db: int
    node: Destination


def _find_locations(link: Link, all_databases: bool) -> Op[list[Location]]:
    locations = []
    for number, primary in enumerate(sorted((yield from link.primaries()))):
        if all_databases:
            in_use = yield from _databases_in_use(link, primary)
            locations += [Location(number, each, primary._replace(db=each)) for each in in_use]
        else:
            locations.append(Location(number, own_database(link), primary))
    return locations


def own_database(link: Link) -> int:
    return int(link.target.settings.get("db") or 0)


def _databases_in_use(link: Link, primary: Destination) -> Op[list[int]]:
    [info] = yield from link.call_all([Call((b"INFO", b"keyspace"), node=primary)], None, (NoPermissionError,))
    if isinstance(info, bytes):
        return sorted(map(int, re.findall(rb"^db(\d+):", info, re.MULTILINE)))
    # A read-only user is often denied INFO, so try each database number until one is out of range.
    in_use = []
    for db in count():
        try:
            if (yield from link.call(Call((b"DBSIZE",), node=primary._replace(db=db)))):
                in_use.append(db)
        except ServerError as error:
            if not re.search("out of range|not allowed in cluster", str(error)):
                raise
            break
    return in_use


def _slot_layout(link: Link) -> Op[bytes]:
    """Who owns which hash slots, as each primary sees it; nothing on a lone server.

    A key that moves from a node not yet scanned to one already scanned would be missed. So a scan is
    trusted only if no hash slot is moving as it starts or ends, and the layout is the same at both times.
    """
    if not link.is_cluster:
        return b""
    primaries = sorted((yield from link.primaries()))
    views = yield from link.call_all([Call((b"CLUSTER", b"NODES"), node=node) for node in primaries])
    own_lines = [line.split() for view in views for line in view.splitlines() if b"myself" in line]
    layout = b" ".join(b",".join([node_id, *rest[7:]]) for node_id, *rest in own_lines)
    if b"[" in layout:
        raise slots_moved(link)
    return layout


class Walk:
    """Call ``step``, or ``step_ahead``, until ``done``. By default it finds out each match's type and TTL.

    ``filters`` are the keywords of ``api.Filters``, and ``count`` is about how many keys a step looks at.
    """

    def __init__(
        self,
        link: Link,
        pattern: str | bytes | None,
        filters: Mapping[str, Any],
        cursor: str | None = None,
        count: int | None = None,
    ) -> None:
        self.link, self._resume_at, rest = link, cursor, dict(filters)
        self._all_databases, self._pause = rest.pop("all_databases", False), rest.pop("pause", 0)
        self.criteria = criteria = read_criteria(pattern, **rest)
        if not 0 <= self._pause < inf:
            raise InvalidQuery(f"Cannot pause for {self._pause} seconds. Give 0 or more.")
        # With no_ttl, one cheap command rules most keys out, so more of them fit in a step.
        self._count = count or STEP_KEYS * (2 if criteria.no_ttl else 1)
        self.want(Columns(with_ttl=not criteria.no_ttl, with_type=criteria.type is None))
        self._remaining: list[Location] | None = None
        self._cursor = ScanCursor(link)
        self._unchecked: list[bytes] = []
        self._layout = 0
        self._recent_keys = _RecentKeys()
        self._waiting: Callable[[], FoundKeys] | None = None
        #: Where the last step was taken.
        self.location = Location(0, 0, HOME)
        #: About how many keys have been looked at.
        self.scanned = 0

    @property
    def done(self) -> bool:
        return self._remaining == []

    @property
    def cursor(self) -> str | None:
        """Where another walk can carry on: None at the end, and while some of a step's keys are still unchecked."""
        if not self._remaining or self._unchecked:
            return None
        primary, db, _ = self._remaining[0]
        return f"{primary}-{db}-{self._cursor.position.decode()}-{self._cursor.server:x}-{self._layout:x}"

    def locations(self) -> Op[list[Location]]:
        """The locations that are still to be scanned."""
        if self._remaining is None:
            locations = yield from _find_locations(self.link, self._all_databases)
            self._layout = crc32((yield from _slot_layout(self.link)))
            self._cursor = ScanCursor(self.link)  # connections lost before this point do not matter
            self._remaining = locations if self._resume_at is None else self._resume(self._resume_at, locations)
        return self._remaining

    def want(self, columns: Columns) -> None:
        """Sets what is found out about each match. Call it before the first step."""
        self._stepper = Stepper(self.link, self.criteria, columns, self._count)

    def count_keys(self) -> Op[int]:
        """How many keys there are to look at."""
        locations = yield from self.locations()
        return sum((yield from self.link.call_all([Call((b"DBSIZE",), node=location.node) for location in locations])))

    def step(self) -> Op[FoundKeys]:
        """The next matches, perhaps none."""
        return (yield from self._advance(None))()

    def step_ahead(self, take: Callable[[FoundKeys, Location], None]) -> Op[None]:
        """Like ``step``, but ``take`` gets the matches while the server is busy with the following step."""
        waiting, location = self._waiting, self.location
        self._waiting = yield from self._advance((lambda: take(waiting(), location)) if waiting else None)
        if self.done:
            take(self._waiting(), self.location)

    def _advance(self, meanwhile: Callable[[], None] | None) -> Op[Callable[[], FoundKeys]]:
        remaining = yield from self.locations()
        if not remaining:
            return lambda: FoundKeys([], [], [], [], [])
        if self._pause and self.scanned:
            yield Sleep(self._pause)
        self.location = remaining[0]
        self.scanned += 0 if self._unchecked else self._count
        step = yield from self._stepper.step(self.location.node, self._cursor.position, self._unchecked, meanwhile)
        if not self._cursor.advance(step.position, self._stepper.run_id):
            raise Unavailable(
                f"{self.link.target.label} may have restarted or failed over since the scan began, "
                "so carrying on could miss keys. Start the scan again, without a cursor."
            )
        self._unchecked = step.unchecked
        found = partial(self._recent_keys.without_repeats, step.found)
        if step.position == START and not self._unchecked:
            if len(remaining) == 1 and crc32((yield from _slot_layout(self.link))) != self._layout:
                raise slots_moved(self.link)
            self._remaining, self._recent_keys = remaining[1:], _RecentKeys()
        return found

    def _resume(self, cursor: str, locations: list[Location]) -> list[Location]:
        parts = _CURSOR.fullmatch(cursor)
        if not parts or int(parts[3]) >= 2**64:
            raise InvalidQuery("That is not the cursor of a scan. Pass one on unchanged, or none to start anew.")
        if int(parts[5], 16) != self._layout:
            raise slots_moved(self.link)
        at = int(parts[1]), int(parts[2])
        if any(location[:2] == at for location in locations):
            self._cursor.position, self._cursor.server = parts[3].encode(), int(parts[4], 16)
        elif not self._all_databases:
            raise InvalidQuery(f"That cursor is from a scan of database {at[1]}. Resume it as it was started.")
        return [location for location in locations if location[:2] >= at]


class _RecentKeys:
    """The latest keys reported from one location."""

    def __init__(self) -> None:
        self._recent: set[bytes] = set()
        self._older: set[bytes] = set()

    def without_repeats(self, found: FoundKeys) -> FoundKeys:
        if len(self._recent) > WINDOW_KEYS:
            self._recent, self._older = set(), self._recent
        keys = set(found.keys)
        fresh = keys - self._recent - self._older
        self._recent |= keys
        if len(fresh) == len(found.keys):
            return found
        first_at = {key: at for at, key in reversed(list(enumerate(found.keys))) if key in fresh}
        return found.only([first_at.get(key) == at for at, key in enumerate(found.keys)])
