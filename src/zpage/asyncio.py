"""The same API with ``await``."""

import os

import redis.asyncio

from zpage.api.collection_async import Collection
from zpage.api.database_async import Database
from zpage.api.query_async import Query
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.link import Link
from zpage.wire.target import resolve

__all__ = ["Collection", "Database", "Query", "connect"]


def connect(
    target: str | os.PathLike[str] | redis.asyncio.Redis | redis.asyncio.RedisCluster | None = None,
) -> Database:
    """Like ``zpage.connect``. Awaiting the result checks the server now; otherwise the first call does."""
    link = Link(resolve(target, redis.asyncio))
    return Database(link, AsyncDriver(link.target))
