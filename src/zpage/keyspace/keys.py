"""What is done with a scan's matches: they are listed as ``Key`` values, deleted, or given a lifetime."""

from itertools import repeat
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from zpage.errors import InvalidQuery, ServerError
from zpage.keyspace.criteria import Columns, Criteria
from zpage.keyspace.names import escape, value_text
from zpage.keyspace.owners import find_owners
from zpage.keyspace.step import FoundKeys, checked
from zpage.keyspace.walk import Walk
from zpage.wire.effects import Destination, Emit, Op, Stream
from zpage.wire.link import Call, evaluate
from zpage.wire.scripts import Script
from zpage.wire.shards import may_be_sharded

CHANGE = Script("keyspace.changes")

#: Even UNLINK frees a string or a small hash on the spot, which can take tens of microseconds.
KEYS_PER_CHANGE = 100


class Key(NamedTuple):
    """One key, with what was asked about it."""

    name: bytes
    type: str
    #: The seconds left, or None if it never expires.
    ttl: int | None
    db: int
    #: After a search by value, what each searched field holds.
    values: dict[bytes, bytes | None] | None = None

    def as_dict(self) -> dict[str, Any]:
        """The key in JSON's types, with its name in printed form."""
        shown: dict[str, Any] = {"key": escape(self.name), "type": self.type, "ttl": self.ttl, "db": self.db}
        if self.values is not None:
            shown["values"] = {
                value_text(field): None if value is None else value_text(value) for field, value in self.values.items()
            }
        return shown


class KeyBatch(NamedTuple):
    """The keys from one step of a scan."""

    items: list[Key]
    #: Where to carry on, or None once the scan has ended.
    cursor: str | None


class Changes(NamedTuple):
    """What a change to many keys did in all."""

    #: Keys that are now deleted or expiring; in a dry run, those that would be.
    changed: int = 0
    #: Matches left alone because they belong to zpage or to one of its collections.
    protected: int = 0
    #: Matches left alone because they no longer matched when their turn came.
    skipped: int = 0


class ChangeBatch(NamedTuple):
    """What one step of a change to many keys did."""

    #: The keys that this step changed, as they were before.
    items: list[Key]
    so_far: Changes


def stream_keys(walk: Walk) -> Stream[Key]:
    built: list[Key] = []
    while not walk.done:
        yield from walk.step_ahead(lambda found, location: built.extend(_to_keys(walk.criteria, found, location.db)))
        yield Emit(built)
        built.clear()


def next_batch(walk: Walk, size: int = 0, most_scanned: int = 0) -> Op[KeyBatch]:
    """Steps until there are ``size`` matches, or ``most_scanned`` more keys have been looked at."""
    items: list[Key] = []
    enough = walk.scanned + most_scanned
    while not walk.done:
        items += yield from _next_keys(walk)
        if walk.cursor and (len(items) >= size or walk.scanned >= enough):
            break
    return KeyBatch(items, walk.cursor)


def _next_keys(walk: Walk) -> Op[list[Key]]:
    found = yield from walk.step()
    return _to_keys(walk.criteria, found, walk.location.db)


def _to_keys(criteria: Criteria, found: FoundKeys, db: int) -> list[Key]:
    fields = [condition.field for condition in criteria.conditions]
    types = repeat(criteria.type) if criteria.type else map(bytes.decode, found.types)
    ttls = repeat(None) if criteria.no_ttl else [None if ttl == -1 else ttl for ttl in found.ttls]
    values = [
        {field: None if value is False else value for field, value in zip(fields, row, strict=True)}
        for row in found.values
    ]
    rows = zip(found.keys, types, ttls, repeat(db), values or repeat(None))
    # Key(...) would run Python code for every key, and take as long as the server does to find it.
    return list(map(tuple.__new__, repeat(Key), rows))


class Changer:
    """Changes what one walk finds, and keeps count. With no ``ttl_ms`` it deletes."""

    def __init__(self, walk: Walk, ttl_ms: int | None, dry_run: bool) -> None:
        if walk.criteria == Criteria():
            raise InvalidQuery("That would change every key. If you mean it, give the pattern '*'.")
        self.walk, self._link, self._ttl_ms, self._dry_run = walk, walk.link, ttl_ms, dry_run
        self._counts = Changes()
        #: Whether the host has refused a script with no key.
        self._needs_keys = False

    def run(self) -> Op[Changes]:
        while not self.walk.done:
            yield from self.step()
        return self._counts

    def step(self) -> Op[ChangeBatch]:
        matches = yield from _next_keys(self.walk)
        if not matches:
            return ChangeBatch([], self._counts)
        node = self.walk.location.node
        # Read after the scan, so that a collection declared meanwhile is protected too.
        owners = yield from find_owners(self._link, self.walk.location)
        free = [key for key in matches if not owners.of(key.name, key.type.encode())]
        changed = free if self._dry_run or not free else (yield from self._change(node, free))
        self._counts = Changes(
            self._counts.changed + len(changed),
            self._counts.protected + len(matches) - len(free),
            self._counts.skipped + len(free) - len(changed),
        )
        return ChangeBatch(changed, self._counts)

    def _change(self, node: Destination, keys: list[Key]) -> Op[list[Key]]:
        action = yield from self._action(node)
        # Where one address hides several shards, each key needs a script of its own, routed by that key.
        one_by_one = self._needs_keys or (yield from may_be_sharded(self._link, keys[0].name, node))
        changed: set[bytes] = set()
        # The type is checked again too, for a key whose type has changed may now be a collection's record.
        for key_type in dict.fromkeys(key.type for key in keys):
            criteria = self.walk.criteria._replace(type=key_type).packed(Columns())
            names = [key.name for key in keys if key.type == key_type]
            while names:
                route, size = (names[:1], 1) if one_by_one else ([], KEYS_PER_CHANGE)
                call = evaluate(CHANGE, route, (criteria, action, *names[:size]), node=node, writes=True)
                [reply] = yield from self._link.call_all([call], None, (ResponseError,))
                try:
                    done, unchecked = checked(self._link, reply)
                except ServerError as error:
                    if one_by_one or type(error) is not ServerError:
                        raise
                    self._needs_keys = one_by_one = True
                    continue
                names[:size] = unchecked
                changed.update(done)
        return [key for key in keys if key.name in changed]

    def _action(self, node: Destination) -> Op[bytes | int]:
        if self._ttl_ms is None:
            return b"delete"
        # A deadline, unlike a lifetime, is the same when it is set twice.
        seconds, microseconds = yield from self._link.call(Call((b"TIME",), node=node))
        return int(seconds) * 1000 + int(microseconds) // 1000 + self._ttl_ms
