"""The same API with ``await``."""

from typing import TypeAlias, TypeVar

import redis.asyncio

from zpage.api import collection, database, query
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.link import Link
from zpage.wire.target import resolve

__all__ = ["Collection", "Database", "Query", "connect"]

T = TypeVar("T")

Database: TypeAlias = database.Database[AsyncDriver]
Collection: TypeAlias = collection.Collection[T, AsyncDriver]
Query: TypeAlias = query.Query[T, AsyncDriver]


def connect(target: object = None) -> Database:
    """Like ``zpage.connect``. Awaiting the result checks the server now; otherwise the first call does."""
    link = Link(resolve(target, redis.asyncio))
    return database.Database(link, AsyncDriver(link.target))
