"""Do not edit: ``scripts/derive_async.py`` writes this from the sync classes."""

from collections.abc import Callable
from typing import Any

from zpage.errors import InvalidValue
from zpage.oncedb import ops
from zpage.oncedb.api import (
    Found,
    Member,
    Rows,
    T,
    Word,
    _as_it_is,
    _decode,
    _found,
    _members,
    _parse,
    _position,
    _rows,
    _whole_hashes,
)
from zpage.oncedb.commands import Request
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.link import Link, as_mapping


class OnceDB:
    """Each method takes its command's words, and gives the reply's rows a shape.

    Text comes back as ``str``, with any bytes that are not UTF-8 as surrogate escapes.
    A write whose reply is lost raises ``OutcomeUnknown``, and is never sent twice.
    """

    def __init__(self, link: Link, driver: AsyncDriver) -> None:
        self._link, self._driver = (link, driver)

    async def execute(self, command: str, *words: Word) -> Any:
        """Any of the commands by name. The reply is flat and in bytes, as a Redis client would get it."""
        return await self._call(_as_it_is, command, *words)

    async def search(self, pattern: Word, operator: str, operand: Word) -> dict[str, str]:
        """The strings whose key matches the glob and whose value passes. It scans every key."""
        return await self._call(lambda items, _: as_mapping(_decode(items)), "search", pattern, operator, operand)

    async def hsearch(self, pattern: Word, *conditions: Word) -> Rows:
        """The hashes whose key matches the glob and that pass each ``field, operator, operand``."""
        return await self._call(_rows, "hsearch", pattern, *conditions)

    async def hselect(self, count: int, *fields_then_keys: Word) -> Rows:
        """``count`` fields of each hash."""
        return await self._call(_rows, "hselect", count, *fields_then_keys)

    async def hmgetall(self, *keys: Word) -> Rows:
        """Every field of each hash."""
        return await self._call(_whole_hashes, "hmgetall", *keys)

    async def zhsearch(self, key: Word, start: int, stop: int, prefix: Word, *conditions: Word) -> Rows:
        """``hsearch`` over a sorted set's members, in its order. The window counts matches."""
        return (await self._call(_found, "zhsearch", key, start, stop, prefix, *conditions)).rows

    async def zrangehmget(self, key: Word, start: int, stop: int, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZRANGE picks, with fields of their hashes."""
        return await self._call(_members, "zrangehmget", key, start, stop, prefix, *fields)

    async def zrevrangehmget(self, key: Word, start: int, stop: int, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZREVRANGE picks, with fields of their hashes."""
        return await self._call(_members, "zrevrangehmget", key, start, stop, prefix, *fields)

    async def zrangehmgetbyscore(self, key: Word, min: Word, max: Word, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZRANGEBYSCORE picks, with fields of their hashes."""
        return await self._call(_members, "zrangehmgetbyscore", key, min, max, prefix, *fields)

    async def zrevrangehmgetbyscore(self, key: Word, max: Word, min: Word, prefix: Word, *fields: Word) -> list[Member]:
        """The members that ZREVRANGEBYSCORE picks, with fields of their hashes."""
        return await self._call(_members, "zrevrangehmgetbyscore", key, max, min, prefix, *fields)

    async def find(self, schema: Word, start: Word, stop: Word, *conditions: Word) -> Found:
        """The records in all the indexes named. Bounds such as ``"0@20", "-1@30"`` add a score range."""
        return await self._call(_found, "find", schema, start, stop, *conditions)

    async def insert(self, schema: Word, *fields: Word) -> None:
        """Stores a new record from ``field, operator, value`` triples. A taken id raises ``Conflict``."""
        await self._call(_as_it_is, "insert", schema, *fields)

    async def update(self, schema: Word, *fields: Word) -> None:
        """Changes the fields named. A missing record raises ``NotFound``."""
        await self._call(_as_it_is, "update", schema, *fields)

    async def upsert(self, schema: Word, *fields: Word) -> None:
        """Inserts or updates."""
        await self._call(_as_it_is, "upsert", schema, *fields)

    async def remove(self, schema: Word, *words: Word) -> None:
        """Deletes the record ``"@", id``, and takes it out of each ``field, operator`` index."""
        await self._call(_as_it_is, "remove", schema, *words)

    async def xinsert(self, key: Word, number: int) -> int | None:
        """Adds to an ascending list. Returns the position, or None if the number was already there."""
        return await self._call(_position, "xinsert", key, number)

    async def xinsertdesc(self, key: Word, number: int) -> int | None:
        """``xinsert`` for a descending list."""
        return await self._call(_position, "xinsertdesc", key, number)

    async def xsearch(self, key: Word, number: int) -> int | None:
        """The number's position in a sorted list, or None."""
        return await self._call(_position, "xsearch", key, number)

    async def xrange(self, key: Word, low: int, high: int) -> list[int]:
        """The items of a sorted list from ``low`` to ``high``, in the list's order."""
        items = await self._call(_as_it_is, "xrange", key, low, high)
        if items and isinstance(items[0], list):
            raise InvalidValue(f"{key!r} is a stream, not a list. Read it with a Redis client.")
        return list(map(int, items))

    async def _call(self, shape: Callable[[Any, Request], T], *words: Word) -> T:
        request = _parse(words)
        return shape(await self._driver.run(ops.run(self._link, request)), request)
