"""A connection to one server or cluster."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pydantic import BaseModel

from zpage.api.collection import Collection
from zpage.api.transaction import Transaction
from zpage.errors import SchemaError
from zpage.follower import Following
from zpage.lifecycle import declaring, dropping, moving
from zpage.repair.entries import Progress
from zpage.schema.options import Index, Keep, Options, Storage
from zpage.storage import catalog
from zpage.storage.reading import read_hashes
from zpage.wire.link import Link
from zpage.wire.sync_driver import SyncDriver

if TYPE_CHECKING:
    from zpage.keyspace.api import Keyspace
    from zpage.oncedb.api import OnceDB

M = TypeVar("M", bound=BaseModel)


class Database:
    """What ``connect`` returns. Share one between threads or tasks."""

    def __init__(self, link: Link, driver: SyncDriver, follow: bool | None = None) -> None:
        self._link = link
        self._driver = driver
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
        handle = self._driver.run(
            declaring.open_collection(self._link, name, model, options, progress, self._following)
        )
        return Collection(
            handle, self._driver, self._following, None, tuple(options.order_by) if options.order_by else None
        )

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
