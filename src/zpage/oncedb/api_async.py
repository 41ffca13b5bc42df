"""Do not edit: ``scripts/derive_async.py`` writes this from the sync classes."""

from typing import Any

from zpage.errors import InvalidValue
from zpage.oncedb import ops
from zpage.oncedb.api import Found, Member, Rows, Word, _decode, _fields, _parse, _rows
from zpage.oncedb.request import Request
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.effects import Op
from zpage.wire.link import Link, as_mapping


class OnceDB:
    """Each method takes its command's words, and gives the reply's rows a shape.

    Text comes back as ``str``, with any bytes that are not UTF-8 as surrogate escapes.
    A write whose reply is lost raises ``OutcomeUnknown``, and is never sent twice.
    """

    def __init__(self, link: Link, driver: AsyncDriver) -> None:
        self._link = link
        self._driver = driver

    async def execute(self, command: str, *words: Word) -> Any:
        """Any of the commands by name. The reply is flat and in bytes, as a Redis client would get it."""
        return await self._driver.run(ops.run(self._link, _parse(command, *words)))

    async def search(self, pattern: Word, operator: str, operand: Word) -> dict[str, str]:
        """The strings whose key matches the glob and whose value passes. It scans every key."""
        return as_mapping(await self._driver.run(self._read(_parse("search", pattern, operator, operand))))

    async def hsearch(self, pattern: Word, *conditions: Word) -> Rows:
        """The hashes whose key matches the glob and that pass each ``field, operator, operand``."""
        request = _parse("hsearch", pattern, *conditions)
        return _rows(await self._driver.run(self._read(request)), _fields(request))

    async def hselect(self, count: int, *fields_then_keys: Word) -> Rows:
        """``count`` fields of each hash."""
        request = _parse("hselect", count, *fields_then_keys)
        return _rows(await self._driver.run(self._read(request)), _decode(request.query["fields"]))

    async def hmgetall(self, *keys: Word) -> Rows:
        """Every field of each hash."""
        items = iter(await self._driver.run(self._read(_parse("hmgetall", *keys))))
        rows: Rows = {}
        for key in items:
            rows[key] = dict(iter(zip(items, items, strict=True).__next__, (None, None)))
        return rows

    async def zhsearch(self, key: Word, start: int, stop: int, prefix: Word, *conditions: Word) -> Rows:
        """``hsearch`` over a sorted set's members, in its order. The window counts matches."""
        return (await self._driver.run(self._find(_parse("zhsearch", key, start, stop, prefix, *conditions)))).rows

    async def zrangehmget(self, key: Word, start: int, stop: int, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZRANGE picks, with fields of their hashes."""
        return await self._driver.run(self._members("zrangehmget", key, start, stop, prefix, *fields))

    async def zrevrangehmget(self, key: Word, start: int, stop: int, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZREVRANGE picks, with fields of their hashes."""
        return await self._driver.run(self._members("zrevrangehmget", key, start, stop, prefix, *fields))

    async def zrangehmgetbyscore(self, key: Word, min: Word, max: Word, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZRANGEBYSCORE picks, with fields of their hashes."""
        return await self._driver.run(self._members("zrangehmgetbyscore", key, min, max, prefix, *fields))

    async def zrevrangehmgetbyscore(self, key: Word, max: Word, min: Word, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZREVRANGEBYSCORE picks, with fields of their hashes."""
        return await self._driver.run(self._members("zrevrangehmgetbyscore", key, max, min, prefix, *fields))

    async def find(self, schema: Word, start: Word, stop: Word, *conditions: Word) -> Found:
        """The records in all the indexes named. Bounds such as ``"0@20", "-1@30"`` add a score range."""
        return await self._driver.run(self._find(_parse("find", schema, start, stop, *conditions)))

    async def insert(self, schema: Word, *fields: Word) -> None:
        """Stores a new record from ``field, operator, value`` triples. A taken id raises ``Conflict``."""
        await self._driver.run(ops.run(self._link, _parse("insert", schema, *fields)))

    async def update(self, schema: Word, *fields: Word) -> None:
        """Changes the fields named. A missing record raises ``NotFound``."""
        await self._driver.run(ops.run(self._link, _parse("update", schema, *fields)))

    async def upsert(self, schema: Word, *fields: Word) -> None:
        """Inserts or updates."""
        await self._driver.run(ops.run(self._link, _parse("upsert", schema, *fields)))

    async def remove(self, schema: Word, *words: Word) -> None:
        """Deletes the record ``"@", id``, and takes it out of each ``field, operator`` index."""
        await self._driver.run(ops.run(self._link, _parse("remove", schema, *words)))

    async def xinsert(self, key: Word, number: int) -> int | None:
        """Adds to an ascending list. Returns the position, or None if the number was already there."""
        return await self._driver.run(self._position("xinsert", key, number))

    async def xinsertdesc(self, key: Word, number: int) -> int | None:
        """``xinsert`` for a descending list."""
        return await self._driver.run(self._position("xinsertdesc", key, number))

    async def xsearch(self, key: Word, number: int) -> int | None:
        """The number's position in a sorted list, or None."""
        return await self._driver.run(self._position("xsearch", key, number))

    async def xrange(self, key: Word, low: int, high: int) -> list[int]:
        """The items of a sorted list from ``low`` to ``high``, in the list's order."""
        items = await self._driver.run(ops.run(self._link, _parse("xrange", key, low, high)))
        if items and isinstance(items[0], list):
            raise InvalidValue(f"{key!r} is a stream, not a list. Read it with a Redis client.")
        return list(map(int, items))

    def _read(self, request: Request) -> Op[list[Any]]:
        return _decode((yield from ops.run(self._link, request)))

    def _find(self, request: Request) -> Op[Found]:
        total, *items = yield from self._read(request)
        return Found(None if total < 0 else total, _rows(items, _fields(request)))

    def _members(self, command: str, *words: Word) -> Op[list[Member]]:
        request = _parse(command, *words)
        items, fields, width = ((yield from self._read(request)), _fields(request), request.query["width"])
        return [
            Member(items[at], float(items[at + 1]), dict(zip(fields, items[at + 2 : at + width], strict=False)))
            for at in range(0, len(items), width)
        ]

    def _position(self, command: str, *words: Word) -> Op[int | None]:
        position = yield from ops.run(self._link, _parse(command, *words))
        return None if position is None or int(position) < 0 else int(position)
