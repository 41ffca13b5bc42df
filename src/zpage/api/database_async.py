"""Do not edit: ``scripts/derive_async.py`` writes this from the sync classes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import cached_property
from types import CoroutineType
from typing import TYPE_CHECKING, Any, overload

from pydantic import BaseModel

from zpage.api.async_only import AsyncDatabase
from zpage.api.collection_async import Collection
from zpage.api.database import M
from zpage.api.transaction import Transaction
from zpage.errors import SchemaError
from zpage.follower import Following
from zpage.lifecycle import declaring, dropping, moving
from zpage.repair.entries import Progress
from zpage.schema.options import Index, Keep, Options, Storage
from zpage.storage import catalog
from zpage.storage.reading import read_hashes
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.link import Link

if TYPE_CHECKING:
    from zpage.keyspace.api_async import Keyspace
    from zpage.oncedb.api_async import OnceDB


class Database(AsyncDatabase):
    """What ``connect`` returns. Share one between threads or tasks."""

    def __init__(self, link: Link, driver: AsyncDriver, follow: bool | None = None) -> None:
        self._link, self._driver = (link, driver)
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
    ) -> "CoroutineType[Any, Any, Collection[M]]": ...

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
    ) -> "CoroutineType[Any, Any, Collection[dict[str, Any]]]": ...

    async def collection(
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
        handle = await self._driver.run(opening)
        return Collection(handle, self._driver, self._following, None, tuple(order_by) if order_by else None)

    def transaction(self) -> Transaction:
        """A block of writes to any collections, up to 100, that are applied together or not at all when it ends."""
        return Transaction(self._link, self._driver)

    async def collections(self) -> list[str]:
        """The collections' names, in order."""
        return list(await self._driver.run(catalog.prefixes(self._link)))

    async def drop(self, name: str) -> bool:
        """Removes a collection and its records, and says whether it existed. Adopted records are left alone."""
        return await self._driver.run(dropping.drop(self._link, name))

    async def drop_index(self, name: str, field: str | Index) -> None:
        """Removes a compound index, or every index that a field is in. The values stay in the records."""
        return await self._driver.run(dropping.drop_index(self._link, name, field))

    async def rename_field(self, name: str, old: str, new: str, progress: Progress | None = None) -> None:
        """Renames a field in the schema and in every record, while others read and write. No index is rebuilt.

        A model that still has the old name goes on working. If the call is cut short, repeat it.
        """
        if not isinstance(new, str):
            raise SchemaError(f"{new!r} cannot name a field.")
        return await self._driver.run(moving.move_field(self._link, name, old, new, progress))

    async def drop_field(self, name: str, field: str, progress: Progress | None = None) -> None:
        """Removes a field with its indexes, and its value from every record. If the call is cut short, repeat it."""
        return await self._driver.run(moving.move_field(self._link, name, field, None, progress))

    async def set_keep(self, name: str, keep: Keep | None) -> None:
        """Replaces a collection's retention rule, and deletes what it does not keep. A declaration only loosens it."""
        return await self._driver.run(declaring.set_keep(self._link, name, keep))

    async def set_constraints(self, name: str, model: type[BaseModel] | Mapping[str, Any]) -> None:
        """Replaces the stored choices and bounds of the model's fields with its own. A declaration only widens them."""
        return await self._driver.run(declaring.set_constraints(self._link, name, model))

    def hashes(self, prefix: str, storage: Storage = "hash") -> AsyncIterator[tuple[bytes, dict[bytes, bytes]]]:
        """The key and fields' texts of each record that ``adopt`` would find. Some may come twice, as with SCAN."""
        return self._driver.stream(read_hashes(self._link, prefix.encode(), storage))

    @cached_property
    def keyspace(self) -> "Keyspace":
        """Tools for any keys, whoever wrote them."""
        from zpage.keyspace.api_async import Keyspace

        return Keyspace(self._link, self._driver)

    @cached_property
    def oncedb(self) -> "OnceDB":
        """OnceDB's commands."""
        from zpage.oncedb.api_async import OnceDB

        return OnceDB(self._link, self._driver)

    def __repr__(self) -> str:
        return f"<zpage.Database at {self._link.target.label}>"

    async def close(self) -> None:
        """Stops following, and closes the idle connections. A later call opens new ones, and follows again."""
        await self._driver.run(self._following.close())
        await self._driver.close()
