"""A connection to one server or cluster."""

from collections.abc import Coroutine, Generator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel

from zpage.api.collection import Collection
from zpage.repair.entries import Progress
from zpage.schema.evolution import Options
from zpage.schema.keep import Keep
from zpage.storage import catalog
from zpage.storage.scan import read_hashes
from zpage.upkeep import declaring, dropping
from zpage.wire.effects import Op, Stream
from zpage.wire.link import Link
from zpage.wire.methods import D, Driven, operation, streaming
from zpage.wire.sync_driver import SyncDriver

if TYPE_CHECKING:
    from zpage.api.keyspace import Keyspace
    from zpage.api.oncedb import OnceDB
    from zpage.wire.async_driver import AsyncDriver

M = TypeVar("M", bound=BaseModel)


class _Choices(TypedDict, total=False):
    prefix: str | None
    order_by: str | Sequence[str] | None
    keep: Keep | None
    adopt: bool
    partitions: int | None
    progress: Progress | None


class Database(Driven[D]):
    """What ``connect`` returns. Share one between threads or tasks."""

    def __init__(self, link: Link, driver: D) -> None:
        self._link = link
        self._driver = driver

    @overload
    def collection(
        self: "Database[SyncDriver]", name: str, model: type[M], **choices: Unpack[_Choices]
    ) -> Collection[M]: ...
    @overload
    def collection(
        self: "Database[SyncDriver]", name: str, model: Mapping[str, Any] | None = None, **choices: Unpack[_Choices]
    ) -> Collection[dict[str, Any]]: ...
    @overload
    def collection(
        self: "Database[AsyncDriver]", name: str, model: type[M], **choices: Unpack[_Choices]
    ) -> "Coroutine[Any, Any, Collection[M, AsyncDriver]]": ...
    @overload
    def collection(
        self: "Database[AsyncDriver]", name: str, model: Mapping[str, Any] | None = None, **choices: Unpack[_Choices]
    ) -> "Coroutine[Any, Any, Collection[dict[str, Any], AsyncDriver]]": ...
    def collection(
        self,
        name: str,
        model: object = None,
        prefix: str | None = None,
        order_by: str | Sequence[str] | None = None,
        keep: Keep | None = None,
        adopt: bool = False,
        partitions: int | None = None,
        progress: Progress | None = None,
    ) -> Any:
        """Declares a collection, or opens one that exists.

        ``model`` is a Pydantic class, or a mapping from field name to annotation whose records are dicts. With
        none, the stored schema gives dicts. New fields and markers extend the schema, and the call returns once
        their indexes are built. ``adopt`` indexes the hashes that are under the prefix already.
        """
        options = Options(prefix, (order_by,) if isinstance(order_by, str) else order_by, keep, adopt, partitions)

        def opening() -> Op[Collection[Any, D]]:
            handle = yield from declaring.open_collection(self._link, name, model, options, progress)
            return Collection(handle, self._driver, None, tuple(options.order_by) if options.order_by else None)

        return self._driver.run(opening())

    @operation
    def collections(self) -> Op[list[str]]:
        """The collections' names, in order."""
        return list((yield from catalog.prefixes(self._link)))

    @operation
    def drop(self, name: str) -> Op[bool]:
        """Removes a collection and its records, and says whether it existed. Adopted hashes are left alone."""
        return dropping.drop(self._link, name)

    @operation
    def drop_index(self, name: str, field: str) -> Op[None]:
        """Removes a field's indexes. Its values stay in the records."""
        return dropping.drop_index(self._link, name, field)

    @operation
    def set_keep(self, name: str, keep: Keep | None) -> Op[None]:
        """Replaces a collection's retention rule, and deletes what it does not keep. A declaration only loosens it."""
        return declaring.set_keep(self._link, name, keep)

    @streaming
    def hashes(self, prefix: str) -> Stream[tuple[bytes, dict[bytes, bytes]]]:
        """The key and fields of each hash that ``adopt`` would find. Some may come twice, as with SCAN."""
        return read_hashes(self._link, prefix.encode())

    @cached_property
    def keyspace(self) -> "Keyspace[D]":
        """Tools for any keys, whoever wrote them."""
        from zpage.api.keyspace import Keyspace  # loaded on first use, to keep start-up short

        return Keyspace(self._link, self._driver)

    @cached_property
    def oncedb(self) -> "OnceDB[D]":
        """OnceDB's commands."""
        from zpage.api.oncedb import OnceDB

        return OnceDB(self._link, self._driver)

    def __repr__(self) -> str:
        return f"<zpage.Database at {self._link.target.label}>"

    def close(self) -> Any:
        """Closes the idle connections (``await`` it when async). A later call opens new ones."""
        return self._driver.close()

    def __enter__(self: "Database[SyncDriver]") -> "Database[SyncDriver]":
        return self

    def __exit__(self: "Database[SyncDriver]", *exception: object) -> None:
        self.close()

    async def __aenter__(self: "Database[AsyncDriver]") -> "Database[AsyncDriver]":
        await self._driver.run(self._link.greet())
        return self

    async def __aexit__(self: "Database[AsyncDriver]", *exception: object) -> None:
        await self.close()

    def __await__(self: "Database[AsyncDriver]") -> Generator[Any, None, "Database[AsyncDriver]"]:
        return self.__aenter__().__await__()
