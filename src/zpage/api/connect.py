"""The sync entry point."""

import os
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import redis

from zpage.api.database import Database
from zpage.api.observing import slow_seconds
from zpage.wire.cache import DEFAULT_BYTES
from zpage.wire.replicas import link_to
from zpage.wire.sync_driver import SyncDriver
from zpage.wire.target import resolve

#: The drivers of the connections that were given no target, with the ZPAGE_URL of the time. See pytest_zpage.py.
opened_from_environment: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def connect(
    target: str | os.PathLike[str] | redis.Redis | redis.RedisCluster | None = None,
    *,
    replicas: Iterable[str | redis.Redis] = (),
    slow_ms: float | None = None,
    follow: bool | None = None,
    cache_bytes: int = DEFAULT_BYTES,
) -> Database:
    """Connects to a Redis URL, with the settings of a redis-py client, or to the embedded server in a folder.

    With no target it reads ``ZPAGE_URL``, and raises if that is unset.

    Queries go to the ``replicas`` in turn, and may lag as those do. Writes and ``get`` go to the target.
    A query that takes ``slow_ms`` (by default ``ZPAGE_SLOW_MS``, or 100) is logged to the ``zpage`` logger.

    A thread keeps the open collections true to what other programs write. ``follow=False`` turns that off, as
    ``ZPAGE_FOLLOW=0`` does by default.

    The database keeps up to ``cache_bytes`` of the indexes, 256 MiB by default, so that aggregates, frames, searches
    and orders by distance fetch only what has changed. Answers are the same with any size.
    """
    link = link_to(resolve(target, redis, replicas), cache_bytes)
    link.slow_seconds = slow_seconds(slow_ms)
    driver = SyncDriver(link.target)
    if target is None:
        opened_from_environment[driver] = os.environ["ZPAGE_URL"]
    driver.run(link.greet())
    return Database(link, driver, follow)


def stop(folder: str | os.PathLike[str]) -> bool:
    """Ends a folder's embedded server, and says whether one was running. Its data stays."""
    from zpage.wire.embedded import EmbeddedServer  # needs fcntl, which Windows lacks

    return EmbeddedServer(folder).stop()
