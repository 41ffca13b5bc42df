"""The same API with ``await``."""

from typing import TypeAlias

import redis.asyncio

from zpage.api import database
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.link import Link
from zpage.wire.target import resolve

__all__ = ["Database", "connect"]

Database: TypeAlias = database.Database[AsyncDriver]


def connect(target: object = None) -> Database:
    """Like ``zpage.connect``. Awaiting the result checks the server now; otherwise the first call does."""
    link = Link(resolve(target, redis.asyncio))
    return database.Database(link, AsyncDriver(link.target))
