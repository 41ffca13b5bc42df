"""The sync entry point, and the connection to one server or cluster that it returns."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload
from weakref import WeakKeyDictionary

import redis
from pydantic import BaseModel

from zpage.api.collection import Collection
from zpage.api.observing import slow_seconds
from zpage.api.transaction import Transaction
from zpage.errors import SchemaError
from zpage.follower import Following
from zpage.lifecycle import declaring, dropping, moving
from zpage.repair.entries import Progress
from zpage.schema.options import Index, Keep, Options, Storage
from zpage.storage import catalog
from zpage.storage.reading import read_hashes
from zpage.wire.cache import DEFAULT_BYTES
from zpage.wire.link import Link
from zpage.wire.replicas import link_to
from zpage.wire.sync_driver import SyncDriver
from zpage.wire.target import resolve

if TYPE_CHECKING:
    from zpage.keyspace.api import Keyspace
    from zpage.oncedb.api import OnceDB

M = TypeVar("M", bound=BaseModel)

#: The drivers of the connections that were given no target, with the ZPAGE_URL of the time. See pytest_zpage.py.
opened_from_environment: WeakKeyDictionary[object, str] = WeakKeyDictionary()


class Database:
    """What ``connect`` returns. Share one between threads or tasks."""

    def __init__(self, link: Link, driver: SyncDriver, follow: bool | None = None) -> None:
        self._link, self._driver = link, driver
        self._following = Following(link.target, follow)

    @overload
    def collection(
        self,
        name: str,
        model: type[M],
        prefix: str | None = None,
        order_by: str | Sequence[str] | None = None,
        keep: Keep | None = None,
        adopt: bool = False,
        partitions: int | None = None,
        progress: Progress | None = None,
        *,
        indexes: Sequence[Index] = (),
        storage: Storage | None = None,
    ) -> Collection[M]: ...
    @overload
    def collection(
        self,
        name: str,
        model: Mapping[str, Any] | None = None,
        prefix: str | None = None,
        order_by: str | Sequence[str] | None = None,
        keep: Keep | None = None,
        adopt: bool = False,
        partitions: int | None = None,
        progress: Progress | None = None,
        *,
        indexes: Sequence[Index] = (),
        storage: Storage | None = None,
    ) -> Collection[dict[str, Any]]: ...
    def collection(
        self,
        name: str,
        model: type[BaseModel] | Mapping[str, Any] | None = None,
        prefix: str | None = None,
        order_by: str | Sequence[str] | None = None,
        keep: Keep | None = None,
        adopt: bool = False,
        partitions: int | None = None,
        progress: Progress | None = None,
        *,
        indexes: Sequence[Index] = (),
        storage: Storage | None = None,
    ) -> Collection[Any]:
        """Declares a collection, or opens one that exists.

        ``model`` is a Pydantic class, or a mapping from field name to annotation whose records are dicts. With
        none, the stored schema gives dicts. New fields, markers and ``indexes`` extend the schema, and the call
        returns once they are built. ``adopt`` indexes the records that are under the prefix already. Each record is
        a hash or, with ``storage="json"``, a string that holds a JSON object.
        """
        order_by = (order_by,) if isinstance(order_by, str) else order_by
        options = Options(prefix, order_by, keep, adopt, partitions, indexes, storage)
        opening = declaring.open_collection(self._link, name, model, options, progress, self._following)
        handle = self._driver.run(opening)
        return Collection(handle, self._driver, self._following, None, tuple(order_by) if order_by else None)

    def transaction(self) -> Transaction:
        """A block of writes to any collections, up to 100, that are applied together or not at all when it ends."""
        return Transaction(self._link, self._driver)

    def collections(self) -> list[str]:
        """The collections' names, in order."""
        return list(self._driver.run(catalog.prefixes(self._link)))

    def drop(self, name: str) -> bool:
        """Removes a collection and its records, and says whether it existed. Adopted records are left alone."""
        return self._driver.run(dropping.drop(self._link, name))

    def drop_index(self, name: str, field: str | Index) -> None:
        """Removes a compound index, or every index that a field is in. The values stay in the records."""
        return self._driver.run(dropping.drop_index(self._link, name, field))

    def rename_field(self, name: str, old: str, new: str, progress: Progress | None = None) -> None:
        """Renames a field in the schema and in every record, while others read and write. No index is rebuilt.

        A model that still has the old name goes on working. If the call is cut short, repeat it.
        """
        if not isinstance(new, str):
            raise SchemaError(f"{new!r} cannot name a field.")
        return self._driver.run(moving.move_field(self._link, name, old, new, progress))

    def drop_field(self, name: str, field: str, progress: Progress | None = None) -> None:
        """Removes a field with its indexes, and its value from every record. If the call is cut short, repeat it."""
        return self._driver.run(moving.move_field(self._link, name, field, None, progress))

    def set_keep(self, name: str, keep: Keep | None) -> None:
        """Replaces a collection's retention rule, and deletes what it does not keep. A declaration only loosens it."""
        return self._driver.run(declaring.set_keep(self._link, name, keep))

    def set_constraints(self, name: str, model: type[BaseModel] | Mapping[str, Any]) -> None:
        """Replaces the stored choices and bounds of the model's fields with its own. A declaration only widens them."""
        return self._driver.run(declaring.set_constraints(self._link, name, model))

    def hashes(self, prefix: str, storage: Storage = "hash") -> Iterator[tuple[bytes, dict[bytes, bytes]]]:
        """The key and fields' texts of each record that ``adopt`` would find. Some may come twice, as with SCAN."""
        return self._driver.stream(read_hashes(self._link, prefix.encode(), storage))

    @cached_property
    def keyspace(self) -> "Keyspace":
        """Tools for any keys, whoever wrote them."""
        from zpage.keyspace.api import Keyspace  # loaded on first use, to keep start-up short

        return Keyspace(self._link, self._driver)

    @cached_property
    def oncedb(self) -> "OnceDB":
        """OnceDB's commands."""
        from zpage.oncedb.api import OnceDB

        return OnceDB(self._link, self._driver)

    def __repr__(self) -> str:
        return f"<zpage.Database at {self._link.target.label}>"

    def close(self) -> None:
        """Stops following, and closes the idle connections. A later call opens new ones, and follows again."""
        self._driver.run(self._following.close())
        self._driver.close()

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
