"""The records of one kind, with their indexes."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast

from zpage.api.async_only import AsyncQuery
from zpage.api.observing import observed
from zpage.api.query import Query
from zpage.errors import InvalidQuery
from zpage.follower import Following
from zpage.lifecycle import checking
from zpage.lifecycle.checking import Report, Stats, measure
from zpage.query import by_id, pages
from zpage.query.filter.conditions import Q
from zpage.query.spec import Spec
from zpage.repair.entries import Progress
from zpage.schema.description import Description, describe
from zpage.storage.handle import Handle
from zpage.transfer import copying
from zpage.values.fields import brief
from zpage.wire.effects import Op
from zpage.wire.sync_driver import SyncDriver
from zpage.write import updating
from zpage.write.guards import Guard, OnlyIf, ttl_ms
from zpage.write.storing import Storing

T = TypeVar("T")

Ttl: TypeAlias = float | timedelta | None


@observed
class Collection(Generic[T]):
    """Each write changes a record and all its indexes atomically, and takes effect once.

    ``only_if`` is checked at the moment of the write, on any field, and raises ``Conflict`` when it is false.
    It is a ``Q``, or a function of the record that is called again if the record changes in between.
    A ``ttl`` is in seconds or a timedelta. Writes that give none leave a record's lifetime as it is.
    """

    def __init__(
        self,
        handle: Handle,
        driver: SyncDriver,
        following: Following,
        scope: Q | None = None,
        order_by: tuple[str, ...] | None = None,
    ) -> None:
        self._handle, self._driver, self._scope, self._order_by = handle, driver, scope, order_by
        self.name, self._following = handle.name, following

    def __repr__(self) -> str:
        return f"<zpage.Collection {self.name}>"

    def where(self, /, *conditions: Q, **lookups: Any) -> Query[T]:
        """The records that meet all the conditions; with none, every record."""
        query = Spec(Q(*conditions, **lookups), self._scope, declared_order=self._order_by)
        return Query(self._handle, self._driver, query)

    def search(
        self,
        text: str,
        match: Literal["all", "any"] | None = None,
        typos: bool | None = None,
        prefix: bool | None = None,
        *,
        fields: Iterable[str] | None = None,
    ) -> Query[T]:
        """Short for ``where().search(...)``."""
        return self.where().search(text, match, typos, prefix, fields=fields)

    def within(self, /, *conditions: Q, **lookups: Any) -> "Collection[T]":
        """The same collection, confined to a filter such as one tenant's.

        Other records are as good as missing, and a write that would leave the filter raises ``Forbidden``.
        """
        scope = Q(*([] if self._scope is None else [self._scope]), *conditions, **lookups)
        return Collection(self._handle, self._driver, self._following, scope, self._order_by)

    def add(self, record: T, ttl: Ttl = None) -> T:
        """Stores a new record and returns it with its id. A taken id or unique value raises ``Conflict``."""
        return cast(T, self._driver.run(Storing(self._handle, "add", self._scope).one(record, ttl_ms(ttl))))

    def put(self, record: T, ttl: Ttl = None, *, only_if: OnlyIf[T] = None) -> T:
        """Adds the record, or replaces the one with its id."""
        return cast(T, self._driver.run(Storing(self._handle, "put", self._scope, only_if).one(record, ttl_ms(ttl))))

    def add_many(self, records: Iterable[T], ttl: Ttl = None, *, skip_conflicts: bool = False) -> int:
        """Streams the records in, and returns how many it stored.

        It stops at the first that fails. The error's ``position`` and ``stored`` say how far it got.
        """
        storing = Storing(self._handle, "add", self._scope, skips_conflicts=skip_conflicts)
        return self._driver.run(storing.many(_streamed(records), ttl_ms(ttl)))

    def put_many(self, records: Iterable[T], ttl: Ttl = None) -> int:
        """Like ``add_many``, but replaces the records whose ids are taken."""
        return self._driver.run(Storing(self._handle, "put", self._scope).many(_streamed(records), ttl_ms(ttl)))

    def get(self, id: object) -> T | None:
        """The record with this id, or None."""
        return cast("T | None", self._driver.run(_get_many(self._handle, self._scope, [id]))[0])

    def get_many(self, ids: Iterable[object]) -> list[T | None]:
        """One result for each id, in order."""
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise InvalidQuery(f"get_many takes a list of ids, not {brief(ids)}.")
        return self._driver.run(_get_many(self._handle, self._scope, list(ids)))

    def update(self, id: object = None, /, *, only_if: OnlyIf[T] = None, **values: Any) -> T:
        """Changes only these fields, and returns the record. A missing one raises ``NotFound``."""
        id = values.pop("id", None) if id is None else id
        return cast(T, self._driver.run(updating.update(self._handle, Guard(self._scope, only_if), id, values)))

    def modify(self, id: object, function: Callable[[T], T], *, only_if: OnlyIf[T] = None) -> T:
        """Replaces the record with what ``function`` makes of it, and returns that. A missing one raises ``NotFound``.

        If another client changes the record in between, the function is called again, so it should do nothing else.
        """
        return cast(T, self._driver.run(updating.modify(self._handle, Guard(self._scope, only_if), id, function)))

    def increment(self, id: object, field: str, by: Any = 1, *, only_if: OnlyIf[T] = None) -> Any:
        """Adds to a number, counting None as 0, and returns the new value."""
        return self._driver.run(updating.increment(self._handle, Guard(self._scope, only_if), id, field, by))

    def delete(self, id: object, *, only_if: OnlyIf[T] = None) -> bool:
        """Deletes a record, and returns whether it existed."""
        return self._driver.run(updating.delete(self._handle, Guard(self._scope, only_if), id))

    def expire(self, id: object, ttl: Ttl) -> None:
        """Sets a record's lifetime from now. None makes it permanent."""
        return self._driver.run(updating.expire(self._handle, self._scope, id, ttl))

    def validate(self, record: T) -> None:
        """Raises what ``add`` would for a value that does not fit, without asking the server."""
        self._handle.view.encoder.validate(record)

    def describe(self) -> Description:
        """The schema as it is stored now."""
        self._driver.run(self._handle.refresh())
        return describe(self._handle.view.schema)

    def stats(self) -> Stats:
        """The rows, and the memory of the records and of each index. It only reads, but scans the server's keys."""
        if self._scope is not None:
            raise InvalidQuery("The stats cover every record. Call this on the collection, or use where().count().")
        return self._driver.run(measure(self._handle))

    def check(self, repair: bool = False, progress: Progress | None = None) -> Report:
        """Compares every record with every index, in steps. A repair never changes a record."""
        return self._driver.run(checking.check(self._whole(), repair, progress))

    def sync(self, progress: Progress | None = None) -> Report:
        """Catches up with what other programs have written or deleted under the prefix."""
        return self._driver.run(checking.sync(self._whole(), progress))

    def follow(self) -> Iterator[Report]:
        """Syncs, then gives a report each time this process, as the follower, repairs something.

        It follows for as long as it is iterated, even with ``follow=False``.
        """
        return self._driver.stream(self._following.reports(self._whole()))

    def copy_to(
        self,
        target: "Collection[Any]",
        progress: Progress | None = None,
        *,
        transform: Callable[[T], Any] | None = None,
    ) -> int:
        """Puts every record, with its id, all its fields and their lifetimes, into a collection with the same fields.

        ``transform`` turns each record into one for the target, which may then have any fields, or into None to leave
        it out. If some records do not fit the schema, it copies the others and raises ``UnfitRecords``.
        """
        if not isinstance(target, Collection):
            raise InvalidQuery("copy_to takes a collection that is sync or async as this one is.")
        if not (transform is None or callable(transform)):
            raise InvalidQuery(f"transform takes a function of a record, not {brief(transform)}.")
        return self._driver.run(
            copying.copy(self._handle, self._scope, target._handle, target._scope, target._driver, progress, transform)
        )

    def _whole(self) -> Handle:
        if self._scope is not None:
            raise InvalidQuery("Checking and syncing cover every record. Call this on the collection, not on within.")
        return self._handle


def _get_many(handle: Handle, scope: Q | None, ids: list[object]) -> Op[list[Any]]:
    return by_id.get_many(handle, ids) if scope is None else pages.get_within(handle, scope, ids)


def _streamed(records: Any) -> Any:
    """An async query looks iterable, because it has an ``__iter__`` that explains the mistake."""
    return aiter(cast(Any, records)) if isinstance(records, AsyncQuery) else records
