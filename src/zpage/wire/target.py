"""Reads what was given to ``connect`` (a URL, a redis-py client or a folder) as connection settings."""

import inspect
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

import redis
import redis.asyncio

from zpage.errors import InvalidSetting
from zpage.wire.effects import Destination

#: Recognises a URL without its scheme, which must not be taken for a folder's name.
_SERVER_LIKE = r"localhost|[\d.]{7,}|[\w-]+(\.[\w-]+)*\.(com|net|org|io|internal|local)|[^/]*:\d+.*|rediss?:.*|.*\0.*"
_TIMEOUTS = {"socket_connect_timeout": 5, "socket_timeout": 30}
#: How long a query waits for a replica before it goes to the primary.
_REPLICA_SECONDS = 1.0

#: The settings that say where to connect, and as whom. The two libraries name them alike.
_SHARED = ("host", "port", "path", "db", "username", "password", "credential_provider", "client_name", "ssl_")


@dataclass(frozen=True)
class Target:
    """How to open connections. ``label`` names the server in messages, and never holds a password."""

    label: str
    connection_class: Callable[..., Any]
    settings: dict[str, Any]
    #: Finds the current primary. Its connections hold it only weakly.
    sentinel_pool: object = None
    #: Starts the embedded server if it is not running.
    revive: Callable[[], None] | None = None
    #: Identifies the folder's current embedded server, so that connections to an earlier one are noticed.
    identify: Callable[[], object] | None = None
    remap: Callable[[tuple[str, int]], tuple[str, int]] | None = None
    replicas: tuple["Target", ...] = ()
    #: The URL or folder that was given, with PASSWORD for each password. None for a client.
    url: str | None = None
    _identities: WeakKeyDictionary[Any, object] = field(default_factory=WeakKeyDictionary)

    @property
    def fails_over(self) -> bool:
        return self.sentinel_pool is not None

    def open(self, node: Destination, **overrides: Any) -> Any:
        """A new redis-py connection to ``node``, not yet connected."""
        if node.replica:
            return self.replicas[node.replica - 1].open(node._replace(replica=0), **overrides)
        settings = self.settings | overrides
        if node.address:
            settings["host"], settings["port"] = node.address
        if node.db is not None:
            settings["db"] = node.db
        connection = self.connection_class(**settings)
        if self.identify:
            self._identities[connection] = self.identify()
        return connection

    def is_outdated(self, connection: Any) -> bool:
        """Whether it leads to an embedded server whose folder has been removed, where a write would be lost."""
        return self.identify is not None and self._identities[connection] != self.identify()

    def locate(self, host: bytes | None, port: int) -> tuple[str, int]:
        """Where to reach a cluster node. One that gives no host is on the host that we know."""
        address = (host.decode() if host else self.settings["host"], port)
        return self.remap(address) if self.remap else address


def resolve(target: object, library: ModuleType, replicas: Iterable[object] = ()) -> Target:
    """``library`` is ``redis`` or ``redis.asyncio``, whose classes have the same names."""
    if isinstance(replicas, str | bytes | library.Redis) or not isinstance(replicas, Iterable):
        raise InvalidSetting('replicas is a list of URLs or clients, such as ["redis://HOST:PORT"].')
    primary = _resolve(target, library)
    return replace(primary, replicas=tuple(_replica_of(primary, each, library) for each in replicas))


def _replica_of(primary: Target, given: object, library: ModuleType) -> Target:
    if not (isinstance(given, library.Redis) or (isinstance(given, str) and "://" in given)):
        raise InvalidSetting(f"Name each replica by its URL, or by a {library.__name__}.Redis client.")
    replica = _resolve(given, library)
    wanted = int(primary.settings.get("db") or 0)
    if int(replica.settings.get("db") or 0) != wanted:
        raise InvalidSetting(f"The replica {replica.label} must name the same database as its primary: /{wanted}.")
    timeouts = {name: min(replica.settings.get(name) or _REPLICA_SECONDS, _REPLICA_SECONDS) for name in _TIMEOUTS}
    return replace(replica, settings=replica.settings | timeouts)


def _resolve(target: object, library: ModuleType) -> Target:
    if target is None:
        target = os.environ.get("ZPAGE_URL", "")
    if isinstance(target, str):
        target = target.strip()
        if not target:
            raise InvalidSetting("No server given. Pass a Redis URL or a folder to connect, or set ZPAGE_URL.")
        if "://" in target:
            return _from_url(target, library)
        if re.fullmatch(_SERVER_LIKE, target):
            raise InvalidSetting(
                "The target looks like a server, not a folder. Write redis://HOST:PORT, or ./NAME for a folder."
            )
    if isinstance(target, str | os.PathLike):
        return _from_folder(Path(target), library)
    if isinstance(target, library.RedisCluster):
        return _from_cluster(target)
    if isinstance(target, library.Redis):
        return _from_pool(target.connection_pool, library)
    raise InvalidSetting(
        f"Cannot connect to a {type(target).__module__}.{type(target).__name__}. "
        f"Pass a Redis URL, a folder or a {library.__name__}.Redis client."
    )


def _from_url(url: str, library: ModuleType) -> Target:
    try:
        if url.startswith(("redis+sentinel://", "rediss+sentinel://")):
            pool = _sentinel_pool(url, library)
        else:
            pool = library.ConnectionPool.from_url(re.sub("^valkey", "redis", url), **_TIMEOUTS)
            path = urlsplit(url).path
            if not url.startswith("unix:") and not re.fullmatch(r"/?\d*/?", path):
                raise ValueError  # redis-py would quietly use database 0
        target = _from_pool(pool, library)
        target.open(Destination())
    except (TypeError, ValueError):
        # The cause is dropped because it may quote the password.
        raise InvalidSetting(
            "Cannot read the server's URL. Write redis://[USER:PASSWORD@]HOST[:PORT][/DB] "
            "(rediss:// for TLS), unix://PATH or redis+sentinel://HOST:PORT[,HOST:PORT]/SERVICE[/DB], "
            "and percent-encode any /, ?, # or @ in the password."
        ) from None
    return replace(target, url=_without_passwords(url))


def _without_passwords(url: str) -> str:
    def option(found: re.Match[str]) -> str:
        return f"{found[1]}=PASSWORD" if "password" in unquote(found[1]) else found[0]

    # Up to the last @, in case the password holds a character that should have been encoded.
    return re.sub(r"(?s)(://[^:/]*:).*@", r"\1PASSWORD@", re.sub(r"([?&][^=&]*)=[^&]*", option, url))


def _sentinel_pool(url: str, library: ModuleType) -> Any:
    parts = urlsplit(url)
    members = [urlsplit("//" + member) for member in parts.netloc.rpartition("@")[2].split(",")]
    service, _, db = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError
    # redis-py gives each option its type, as it does in any other URL.
    options = library.connection.parse_url(f"redis://?{parts.query}")
    db = options.pop("db", db)
    shared = {"ssl": True} if parts.scheme.startswith("rediss") else {}
    login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    sentinels = library.Sentinel(
        [(member.hostname, member.port or 26379) for member in members],
        sentinel_kwargs={"socket_timeout": 1, "retry": None, **login, **shared, **options},
    )
    return library.SentinelConnectionPool(
        unquote(service),
        sentinels,
        db=int(db or 0),
        username=unquote(parts.username or "") or None,
        password=unquote(parts.password or "") or None,
        **_TIMEOUTS | shared | options,
    )


def _from_pool(pool: Any, library: ModuleType) -> Target:
    settings = _without_retries(pool.connection_kwargs)
    if isinstance(pool, library.SentinelConnectionPool):
        return Target(f"the Sentinel service {pool.service_name}", pool.connection_class, settings, sentinel_pool=pool)
    label = settings.get("path") or f"{settings.get('host', 'localhost')}:{settings.get('port', 6379)}"
    return Target(label, pool.connection_class, settings)


def _from_cluster(client: Any) -> Target:
    # redis-py has no accessor for address_remap, without which nodes behind NAT cannot be reached, and its
    # older versions have none for the nodes of an async client that has not been used.
    manager = client.nodes_manager
    node = next(iter(client.get_nodes() or manager.startup_nodes.values()))
    # A sync client keeps a pool for each node, and an async one keeps the settings on the node.
    holder = client.get_redis_connection(node).connection_pool if hasattr(node, "redis_connection") else node
    settings = _without_retries(holder.connection_kwargs) | {"redis_connect_func": None}
    return Target(node.name, holder.connection_class, settings, remap=manager.address_remap)


def _from_folder(folder: Path, library: ModuleType) -> Target:
    from zpage.wire.embedded import EmbeddedServer  # needs fcntl, which Windows lacks

    server = EmbeddedServer(folder)
    settings = {"path": str(server.socket), "socket_timeout": 120}
    label = f"the embedded server in {server.folder}"
    return Target(
        label,
        library.UnixDomainSocketConnection,
        settings,
        revive=server.start,
        identify=server.identify,
        url=str(server.folder),
    )


def _without_retries(settings: dict[str, Any]) -> dict[str, Any]:
    """Retrying is the link's job, and the pool's own handlers must not act on our connections."""
    ours = ("retry", "maint_notifications", "oss_cluster_maint", "health_check")
    return {name: value for name, value in settings.items() if not name.startswith(ours)}


def blocking(target: Target) -> Target:
    """The same server with sync connections, for a thread. Those of an async database belong to an event loop."""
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
