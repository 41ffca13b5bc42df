"""Gives a thread its own way to the server of an async database, whose connections belong to an event loop."""

import inspect
from dataclasses import replace
from typing import Any

import redis
import redis.asyncio

from zpage.wire.target import Target, resolve

#: The settings that say where to connect, and as whom. The two libraries name them alike.
_SHARED = ("host", "port", "path", "db", "username", "password", "credential_provider", "client_name", "ssl_")
_TIMEOUTS = {"socket_connect_timeout": 5, "socket_timeout": 30}


def blocking(target: Target) -> Target:
    if not inspect.iscoroutinefunction(getattr(target.connection_class, "connect", None)):
        return target
    pool: Any = target.sentinel_pool
    if pool:
        sentinels = redis.Sentinel([], pool.sentinel_manager.min_other_sentinels)
        sentinels.sentinels = [_sentinel(it.connection_pool) for it in pool.sentinel_manager.sentinels]
        is_secure = issubclass(pool.connection_class, redis.asyncio.SSLConnection)
        settings: dict[str, Any] = _shared(target.settings) | ({"ssl": True} if is_secure else {})
        return resolve(sentinels.master_for(pool.service_name, **settings), redis)
    return replace(target, connection_class=_twin(target.connection_class), settings=_shared(target.settings))


def _sentinel(pool: Any) -> redis.Redis:
    settings: dict[str, Any] = _shared(pool.connection_kwargs) | dict.fromkeys(_TIMEOUTS, 1)
    return redis.Redis(connection_pool=redis.ConnectionPool(_twin(pool.connection_class), **settings))


def _twin(connection_class: Any) -> Any:
    names = ("SSLConnection", "UnixDomainSocketConnection")
    name = next((name for name in names if issubclass(connection_class, getattr(redis.asyncio, name))), "Connection")
    return getattr(redis, name)


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    return _TIMEOUTS | {
        name: value for name, value in settings.items() if name.startswith(_SHARED) and value is not None
    }
