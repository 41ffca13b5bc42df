"""OnceDB's commands from Python, with no front server."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias, TypeVar

from zpage.errors import InvalidValue
from zpage.keyspace.names import to_bytes
from zpage.oncedb import ops
from zpage.oncedb.commands import Request, parse
from zpage.values.numpy_values import from_numpy
from zpage.wire.link import Link, as_mapping
from zpage.wire.sync_driver import SyncDriver

T = TypeVar("T")

Word: TypeAlias = str | bytes | int | float | Decimal
#: Each key's values by field name. A field that the hash lacks is None.
Rows: TypeAlias = dict[str, dict[str, str | None]]


class Found(NamedTuple):
    #: How many records match, or None if a scan was needed.
    total: int | None
    rows: Rows


class Member(NamedTuple):
    id: str
    score: float
    values: dict[str, str | None]


class OnceDB:
    """Each method takes its command's words, and gives the reply's rows a shape.

    Text comes back as ``str``, with any bytes that are not UTF-8 as surrogate escapes.
    A write whose reply is lost raises ``OutcomeUnknown``, and is never sent twice.
    """

    def __init__(self, link: Link, driver: SyncDriver) -> None:
        self._link, self._driver = link, driver

    def execute(self, command: str, *words: Word) -> Any:
        """Any of the commands by name. The reply is flat and in bytes, as a Redis client would get it."""
        return self._call(_as_it_is, command, *words)

    def search(self, pattern: Word, operator: str, operand: Word) -> dict[str, str]:
        """The strings whose key matches the glob and whose value passes. It scans every key."""
        return self._call(lambda items, _: as_mapping(_decode(items)), "search", pattern, operator, operand)

    def hsearch(self, pattern: Word, *conditions: Word) -> Rows:
        """The hashes whose key matches the glob and that pass each ``field, operator, operand``."""
        return self._call(_rows, "hsearch", pattern, *conditions)

    def hselect(self, count: int, *fields_then_keys: Word) -> Rows:
        """``count`` fields of each hash."""
        return self._call(_rows, "hselect", count, *fields_then_keys)

    def hmgetall(self, *keys: Word) -> Rows:
        """Every field of each hash."""
        return self._call(_whole_hashes, "hmgetall", *keys)

    def zhsearch(self, key: Word, start: int, stop: int, prefix: Word, *conditions: Word) -> Rows:
        """``hsearch`` over a sorted set's members, in its order. The window counts matches."""
        return self._call(_found, "zhsearch", key, start, stop, prefix, *conditions).rows

    def zrangehmget(self, key: Word, start: int, stop: int, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZRANGE picks, with fields of their hashes."""
        return self._call(_members, "zrangehmget", key, start, stop, prefix, *fields)

    def zrevrangehmget(self, key: Word, start: int, stop: int, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZREVRANGE picks, with fields of their hashes."""
        return self._call(_members, "zrevrangehmget", key, start, stop, prefix, *fields)

    def zrangehmgetbyscore(self, key: Word, min: Word, max: Word, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZRANGEBYSCORE picks, with fields of their hashes."""
        return self._call(_members, "zrangehmgetbyscore", key, min, max, prefix, *fields)

    def zrevrangehmgetbyscore(self, key: Word, max: Word, min: Word, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZREVRANGEBYSCORE picks, with fields of their hashes."""
        return self._call(_members, "zrevrangehmgetbyscore", key, max, min, prefix, *fields)

    def find(self, schema: Word, start: Word, stop: Word, *conditions: Word) -> Found:
        """The records in all the indexes named. Bounds such as ``"0@20", "-1@30"`` add a score range."""
        return self._call(_found, "find", schema, start, stop, *conditions)

    def insert(self, schema: Word, *fields: Word) -> None:
        """Stores a new record from ``field, operator, value`` triples. A taken id raises ``Conflict``."""
        self._call(_as_it_is, "insert", schema, *fields)

    def update(self, schema: Word, *fields: Word) -> None:
        """Changes the fields named. A missing record raises ``NotFound``."""
        self._call(_as_it_is, "update", schema, *fields)

    def upsert(self, schema: Word, *fields: Word) -> None:
        """Inserts or updates."""
        self._call(_as_it_is, "upsert", schema, *fields)

    def remove(self, schema: Word, *words: Word) -> None:
        """Deletes the record ``"@", id``, and takes it out of each ``field, operator`` index."""
        self._call(_as_it_is, "remove", schema, *words)

    def xinsert(self, key: Word, number: int) -> int | None:
        """Adds to an ascending list. Returns the position, or None if the number was already there."""
        return self._call(_position, "xinsert", key, number)

    def xinsertdesc(self, key: Word, number: int) -> int | None:
        """``xinsert`` for a descending list."""
        return self._call(_position, "xinsertdesc", key, number)

    def xsearch(self, key: Word, number: int) -> int | None:
        """The number's position in a sorted list, or None."""
        return self._call(_position, "xsearch", key, number)

    def xrange(self, key: Word, low: int, high: int) -> list[int]:
        """The items of a sorted list from ``low`` to ``high``, in the list's order."""
        items = self._call(_as_it_is, "xrange", key, low, high)
        if items and isinstance(items[0], list):
            raise InvalidValue(f"{key!r} is a stream, not a list. Read it with a Redis client.")
        return list(map(int, items))

    def _call(self, shape: Callable[[Any, Request], T], *words: Word) -> T:
        request = _parse(words)
        return shape(self._driver.run(ops.run(self._link, request)), request)


def _parse(words: Sequence[Word]) -> Request:
    words = from_numpy(words)
    for word in words:
        if not isinstance(word, Word) or isinstance(word, bool):
            raise InvalidValue(f"Cannot tell how to write {word!r}. Pass text, bytes or a number.")
    return parse([to_bytes(word if isinstance(word, str | bytes) else str(word)) for word in words])


def _decode(items: Sequence[Any]) -> list[Any]:
    return [item.decode("utf-8", "surrogateescape") if type(item) is bytes else item for item in items]


def _fields(request: Request) -> list[str]:
    return _decode(request.query.get("fields") or [column.field for column in request.query["columns"]])


def _as_it_is(reply: Any, request: Request) -> Any:
    return reply


def _position(reply: bytes | int | None, request: Request) -> int | None:
    return None if reply is None or int(reply) < 0 else int(reply)


def _rows(reply: list[Any], request: Request) -> Rows:
    items, fields = _decode(reply), _fields(request)
    # A field that is named again has a blank column, so its first one counts.
    columns = {field: fields.index(field) + 1 for field in fields}.items()
    return {
        items[at]: {field: items[at + column] for field, column in columns}
        for at in range(0, len(items), len(fields) + 1)
    }


def _found(reply: list[Any], request: Request) -> Found:
    return Found(None if reply[0] < 0 else reply[0], _rows(reply[1:], request))


def _whole_hashes(reply: list[Any], request: Request) -> Rows:
    """Each key is followed by its fields and values, and then by two Nones."""
    items = iter(_decode(reply))
    return {key: dict(iter(zip(items, items, strict=True).__next__, (None, None))) for key in items}


def _members(reply: list[Any], request: Request) -> list[Member]:
    items, fields, width = _decode(reply), _fields(request), request.query["width"]
    return [
        Member(items[at], float(items[at + 1]), dict(zip(fields, items[at + 2 : at + width], strict=False)))
        for at in range(0, len(items), width)
    ]
