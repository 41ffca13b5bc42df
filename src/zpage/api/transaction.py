"""Writes to several records, of any collections, that are applied together or not at all."""

from collections.abc import Callable
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from zpage.api.observing import observed
from zpage.errors import InvalidQuery
from zpage.query.filter.conditions import Q
from zpage.storage.handle import Handle
from zpage.values.fields import brief
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.sync_driver import SyncDriver
from zpage.write import transaction, updating
from zpage.write.chunks import snapshot
from zpage.write.guards import Guard, OnlyIf, Together, ttl_ms
from zpage.write.storing import Storing
from zpage.write.transaction import QueuedCall

if TYPE_CHECKING:
    from zpage.api import collection, collection_async

T = TypeVar("T")


@observed
class Transaction:
    """Queues the calls of a ``with`` or ``async with`` block, and applies all of them or none when it ends.

    Each call sees what the earlier ones did. If one is refused, its error is raised, with its ``position`` from 1.
    """

    def __init__(self, link: Link, driver: SyncDriver | AsyncDriver) -> None:
        self._link, self._driver = link, driver
        self._calls: list[QueuedCall] = []
        self._is_open = self._is_used = False
        self._results: list[Any] | None = None

    def __repr__(self) -> str:
        return f"<zpage.Transaction of {len(self._calls)} calls>"

    def on(self, collection: "collection.Collection[T] | collection_async.Collection[T]") -> "Writes[T]":
        """The collection's writes, to be queued. The filter of ``within`` holds for them."""
        handle = getattr(collection, "_handle", None)
        if not handle or not hasattr(collection, "_scope") or handle.link is not self._link:
            raise InvalidQuery(f"on takes a collection of the transaction's own database, not {brief(collection)}.")
        return Writes(self._queue, handle, collection._scope)

    @property
    def results(self) -> list[Any]:
        """What each call would have returned by itself, in order."""
        if self._results is None:
            raise InvalidQuery("A transaction has results only once its block has ended and it is applied.")
        return self._results

    def __enter__(self) -> "Transaction":
        return self._open(SyncDriver, "This database is async. Write `async with db.transaction()`.")

    async def __aenter__(self) -> "Transaction":
        return self._open(AsyncDriver, "This database is sync. Write `with db.transaction()`.")

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_open = False
        if error is None and isinstance(self._driver, SyncDriver):
            self._results = self._driver.run(transaction.run(self._link, self._calls))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_open = False
        if error is None and isinstance(self._driver, AsyncDriver):
            self._results = await self._driver.run(transaction.run(self._link, self._calls))

    def _open(self, driver_type: type, mistake: str) -> "Transaction":
        if not isinstance(self._driver, driver_type):
            raise InvalidQuery(mistake)
        if self._is_used:
            raise InvalidQuery("A transaction runs once. Call db.transaction() again.")
        self._is_open = self._is_used = True
        return self

    def _queue(self, call: QueuedCall) -> None:
        if not self._is_open:
            raise InvalidQuery("A transaction takes calls only inside its `with` block.")
        self._calls.append(call)  # first, so that catching the error below cannot apply a part of the calls
        transaction.expect_few(self._calls)


class Writes(Generic[T]):
    """A collection in a transaction. The calls are those of ``Collection``, but return nothing and need no await.

    Values are copied as they are at the call, and checked when the block ends.
    """

    def __init__(self, queue: Callable[[QueuedCall], None], handle: Handle, scope: Q | None) -> None:
        self._queue, self._handle, self._scope = queue, handle, scope

    def add(self, record: T, ttl: float | timedelta | None = None) -> None:
        """Stores a new record. Its result is the record with its id."""
        self._store("add", snapshot(record), ttl, None)

    def put(self, record: T, ttl: float | timedelta | None = None, *, only_if: OnlyIf[T] = None) -> None:
        """Adds the record, or replaces the one with its id. Its result is the record."""
        self._store("put", snapshot(record), ttl, only_if)

    def update(self, id: object = None, /, *, only_if: OnlyIf[T] = None, **values: Any) -> None:
        """Changes only these fields. Its result is the record as this call left it."""
        id, values = values.pop("id", None) if id is None else id, snapshot(values)
        self._change("update", only_if, lambda guard: updating.update(self._handle, guard, id, values))

    def increment(self, id: object, field: str, by: Any = 1, *, only_if: OnlyIf[T] = None) -> None:
        """Adds to a number, counting None as 0. Its result is the new value."""
        self._change("increment", only_if, lambda guard: updating.increment(self._handle, guard, id, field, by))

    def delete(self, id: object, *, only_if: OnlyIf[T] = None) -> None:
        """Deletes a record. Its result is whether it existed."""
        self._change("delete", only_if, lambda guard: updating.delete(self._handle, guard, id))

    def expire(self, id: object, ttl: float | timedelta | None) -> None:
        """Sets a record's lifetime, or with None makes it permanent. Its result is None."""
        self._call("expire", lambda _: updating.expire(self._handle, self._scope, id, ttl))

    def _store(self, mode: Literal["add", "put"], record: T, ttl: object, only_if: OnlyIf[T]) -> None:
        handle, scope = self._handle, self._scope
        self._call(mode, lambda it: Storing(handle, mode, scope, only_if, together=it).one(record, ttl_ms(ttl)))

    def _change(self, name: str, only_if: OnlyIf[T], write: Callable[[Guard], Op[Any]]) -> None:
        self._call(name, lambda together: write(Guard(self._scope, only_if, together)))

    def _call(self, name: str, write: Callable[[Together], Op[Any]]) -> None:
        self._queue(QueuedCall(f"{self._handle.name}.{name}", write))
