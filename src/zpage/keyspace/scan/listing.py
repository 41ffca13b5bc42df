"""A scan's matches as ``Key`` values: in one stream, or a batch at a time with a cursor."""

from itertools import repeat
from typing import Any, NamedTuple

from zpage.keyspace.match import Columns
from zpage.keyspace.names import escape, value_text
from zpage.keyspace.scan.step import FoundKeys
from zpage.keyspace.scan.walk import Walk
from zpage.wire.effects import Emit, Op, Stream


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


class Lister:
    """Takes a walk's steps, and gives their matches as keys."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        walk.want(Columns(with_ttl=not walk.criteria.no_ttl, with_type=walk.criteria.type is None))

    def step(self) -> Op[list[Key]]:
        found = yield from self.walk.step()
        return self._to_keys(found, self.walk.location.db)

    def stream(self) -> Stream[Key]:
        built: list[Key] = []
        while not self.walk.done:
            yield from self.walk.step_ahead(lambda found, location: built.extend(self._to_keys(found, location.db)))
            yield Emit(built)
            built.clear()

    def batch(self, size: int, most_scanned: int) -> Op[KeyBatch]:
        """Steps until there are ``size`` matches, or ``most_scanned`` more keys have been looked at."""
        walk = self.walk
        items: list[Key] = []
        enough = walk.scanned + most_scanned
        while not walk.done:
            items += yield from self.step()
            if walk.cursor and (len(items) >= size or walk.scanned >= enough):
                break
        return KeyBatch(items, walk.cursor)

    def _to_keys(self, found: FoundKeys, db: int) -> list[Key]:
        criteria = self.walk.criteria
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
