"""The sync entry point."""

import os

import redis

from zpage.api.database import Database
from zpage.wire.link import Link
from zpage.wire.sync_driver import SyncDriver
from zpage.wire.target import resolve


def connect(target: str | os.PathLike[str] | redis.Redis | redis.RedisCluster | None = None) -> Database:
    """Connects to a Redis URL, with the settings of a redis-py client, or to the embedded server in a folder.

    With no target it reads ``ZPAGE_URL``, and raises if that is unset.
    """
    link = Link(resolve(target, redis))
    driver = SyncDriver(link.target)
    driver.run(link.greet())
    return Database(link, driver)


def stop(folder: str | os.PathLike[str]) -> bool:
    """Ends a folder's embedded server, and says whether one was running. Its data stays."""
    from zpage.wire.embedded import EmbeddedServer  # needs fcntl, which Windows lacks

    return EmbeddedServer(folder).stop()
