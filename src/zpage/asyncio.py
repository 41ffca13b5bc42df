"""The same API with ``await``."""

import os
from collections.abc import Iterable

import redis.asyncio

from zpage.api.collection_async import Collection, Groups, Query
from zpage.api.database import opened_from_environment
from zpage.api.database_async import Database
from zpage.api.observing import slow_seconds
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.cache import DEFAULT_BYTES
from zpage.wire.replicas import link_to
from zpage.wire.target import resolve

__all__ = ["Collection", "Database", "Groups", "Query", "connect"]


def connect(
    target: str | os.PathLike[str] | redis.asyncio.Redis | redis.asyncio.RedisCluster | None = None,
    *,
    replicas: Iterable[str | redis.asyncio.Redis] = (),
    slow_ms: float | None = None,
    follow: bool | None = None,
    cache_bytes: int = DEFAULT_BYTES,
) -> Database:
    """Like ``zpage.connect``. Awaiting the result checks the server now; otherwise the first call does."""
    link = link_to(resolve(target, redis.asyncio, replicas), cache_bytes)
    link.slow_seconds = slow_seconds(slow_ms)
    driver = AsyncDriver(link.target)
    if target is None:
        opened_from_environment[driver] = os.environ["ZPAGE_URL"]
    return Database(link, driver, follow)
