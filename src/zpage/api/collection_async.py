"""Do not edit: ``scripts/derive_async.py`` writes this from the sync classes."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, Generic, Literal, cast

from zpage.api.async_only import AsyncQuery
from zpage.api.collection import T, Ttl, _get_many, _streamed
from zpage.api.observing import observed
from zpage.api.query import _names
from zpage.errors import InvalidQuery
from zpage.extras import require
from zpage.follower import Following
from zpage.lifecycle import checking
from zpage.lifecycle.checking import Report, Stats, measure
from zpage.query import iteration, pages, spec
from zpage.query.aggregates import operations as aggregating
from zpage.query.aggregates.operations import Sidebar
from zpage.query.aggregates.terms import Aggregate, Avg, Bucket, Grouping, Max, Min, Sum
from zpage.query.explain import Explanation, explain
from zpage.query.filter.conditions import Q
from zpage.query.paging.page import Page
from zpage.query.search import SearchRequest
from zpage.query.spec import Spec
from zpage.repair.entries import Progress
from zpage.schema.description import Description, describe
from zpage.storage.handle import Handle, for_reading
from zpage.transfer import copying
from zpage.values import limits
from zpage.values.fields import brief
from zpage.wire.async_driver import AsyncDriver
from zpage.write import changing, updating
from zpage.write.guards import Guard, OnlyIf, ttl_ms
from zpage.write.storing import Storing


@observed
class Groups:
    """What ``group_by`` returns. Nothing is sent until ``aggregate`` is called."""

    def __init__(self, handle: Handle, driver: AsyncDriver, spec: Spec, grouping: Grouping) -> None:
        self._handle, self._driver, self._spec, self._grouping = (handle, driver, spec, grouping)

    def __repr__(self) -> str:
        return f"<zpage.Groups of {self._handle.name} by {', '.join(self._grouping.names)}>"

    async def aggregate(
        self, /, *, order_by: str | Sequence[str] | None = None, limit: int | None = None, **aggregates: Aggregate
    ) -> list[dict[str, Any]]:
        """A dict for each group that has matches: its keys by field, and each aggregate by the name given here.

        They are in the order of their keys, with None last. ``order_by`` takes those names, with ``-`` to descend.
        """
        handle = for_reading(self._handle)
        return await self._driver.run(
            aggregating.groups(handle, self._spec, self._grouping, aggregates, order_by, limit)
        )


@observed
class Query(AsyncQuery, Generic[T]):
    """Immutable: each refinement is a new query. Nothing is checked or sent until a result is asked for."""

    def __init__(self, handle: Handle, driver: AsyncDriver, spec: Spec) -> None:
        self._handle, self._driver, self._spec = (handle, driver, spec)

    def __repr__(self) -> str:
        search = "".join([f", search for {brief(request.text)}" for request in self._spec.search])
        return f"<zpage.Query of {self._handle.name}: {self._spec.condition!r}{search}>"

    def where(self, /, *conditions: Q, **lookups: Any) -> "Query[T]":
        """The matches that meet these conditions too."""
        condition = Q(self._spec.condition, *conditions, **lookups)
        return Query(self._handle, self._driver, self._spec._replace(condition=condition))

    def exclude(self, /, *conditions: Q, **lookups: Any) -> "Query[T]":
        """The matches that ``where`` would leave out, those with None included."""
        unwanted = Q(*conditions, **lookups)
        return self.where(~unwanted) if unwanted.children else self

    def search(
        self,
        text: str,
        match: Literal["all", "any"] | None = None,
        typos: bool | None = None,
        prefix: bool | None = None,
        *,
        fields: Iterable[str] | None = None,
    ) -> "Query[T]":
        """The matches that have these words in their ``Search`` fields, or in just ``fields``, best first.

        It needs all the words, or any if no record has them all whatever the filter, unless ``match`` says which.
        ``"A phrase"`` must stand as written, and ``-word`` leaves records out. A second search narrows the first.

        ``prefix`` also takes the last word as the start of one. It and ``typos`` are on unless they are False, and
        ``delete``, ``update`` and ``modify`` need both to be given.
        """
        request = SearchRequest.of(text, match, typos, prefix, fields)
        return Query(self._handle, self._driver, self._spec._replace(search=(*self._spec.search, request)))

    def order_by(self, *fields: str) -> "Query[T]":
        """Replaces the order. ``-`` descends, None comes last, and ties go by id as the last field does."""
        return Query(self._handle, self._driver, self._spec._replace(order_by=_names(fields)))

    def only(self, *fields: str) -> "Query[dict[str, Any]]":
        """Fetches just these fields, as dicts."""
        if not fields:
            raise InvalidQuery("only needs at least one field.")
        return Query(self._handle, self._driver, self._spec._replace(only=_names(fields)))

    async def page(
        self,
        number: int = 1,
        size: int = 20,
        *,
        facets: Iterable[str | Bucket] | None = None,
        facet_limit: int | None = None,
    ) -> Page[T]:
        """One page, from 1, with the exact total. The last costs about what the first does.

        ``page.facets`` has what ``facets(field, facet_limit)`` gives for each of ``facets``.
        """
        sidebar = None if facets is None else Sidebar(facets, facet_limit)
        return await self._driver.run(pages.page(self._reading(), self._spec, None, number, size, sidebar=sidebar))

    async def after(self, cursor: str | None, size: int = 20) -> Page[T]:
        """The rows after a page's ``next_cursor``, or the first rows for None.

        While others write, each row whose sort values stay the same comes exactly once.
        """
        return await self._driver.run(pages.page(self._reading(), self._spec, cursor, 1, size))

    async def count(self) -> int:
        """How many records match, exactly."""
        return await self._driver.run(spec.count(self._reading(), self._spec))

    async def first(self) -> T | None:
        """The first match in the query's order, or None."""
        found: T | None = await self._driver.run(pages.first(self._reading(), self._spec))
        return found

    async def rank(self, id: object) -> int | None:
        """A record's position among the sorted matches, from 1, or None if it is not one of them."""
        return await self._driver.run(pages.rank(self._reading(), self._spec, id))

    async def update(self, /, *, all: bool = False, **values: Any) -> int:
        """Changes these fields of each match, in steps, and returns how many. With no filter it needs ``all=True``."""
        return await self._driver.run(changing.update(self._handle, self._spec, values, all))

    async def modify(self, function: Callable[[T], T], *, all: bool = False) -> int:
        """``Collection.modify`` for each match, once. Returns how many. With no filter it needs ``all=True``."""
        return await self._driver.run(changing.modify(self._handle, self._spec, function, all))

    async def delete(self, *, all: bool = False) -> int:
        """Deletes the matches, in steps, and returns how many. With no filter it needs ``all=True``."""
        return await self._driver.run(changing.delete(self._handle, self._spec, all))

    def group_by(self, *keys: str | Bucket, max_groups: int = limits.GROUPS) -> Groups:
        """The matches by indexed fields and Buckets, to ``aggregate``. A list puts a record in each item's group."""
        return Groups(self._handle, self._driver, self._spec, Grouping.of(keys, max_groups))

    async def aggregate(self, /, **aggregates: Aggregate) -> dict[str, Any]:
        """Aggregates of all the matches together, such as ``n=Count(), mean=Avg("price")``, by the names given here."""
        return await self._driver.run(aggregating.whole(self._reading(), self._spec, aggregates))

    async def facets(self, field: str | Bucket, limit: int | None = None) -> dict[Any, int]:
        """How many matches have each value of an indexed field, largest first. None is not a value.

        Buckets come in their own order, and all of them whatever the limit.
        """
        return await self._driver.run(aggregating.facets(self._reading(), self._spec, field, limit))

    async def sum(self, field: str) -> Any:
        """The exact sum over the matches, and 0 when no match has a value."""
        return await self._driver.run(aggregating.single(self._reading(), self._spec, Sum(field)))

    async def avg(self, field: str) -> float | Decimal | None:
        """The mean: a float, or a Decimal for Decimals and for whole numbers too large for a float."""
        mean: float | Decimal | None = await self._driver.run(
            aggregating.single(self._reading(), self._spec, Avg(field))
        )
        return mean

    async def min(self, field: str) -> Any:
        """The smallest value among the matches, or None when no match has one."""
        return await self._driver.run(aggregating.single(self._reading(), self._spec, Min(field)))

    async def max(self, field: str) -> Any:
        """The largest value among the matches, or None when no match has one."""
        return await self._driver.run(aggregating.single(self._reading(), self._spec, Max(field)))

    async def to_arrow(self) -> Any:
        """The matches in order as a ``pyarrow.Table``, with a typed column for each field. Needs the `arrow` extra."""
        require("arrow", "to_arrow")
        from zpage.query import frames

        return await self._driver.run(frames.table(self._reading(), self._spec))

    async def explain(self, number: int = 1, size: int = 20) -> Explanation:
        """Runs the page stage by stage: which indexes and short cuts served it, and the time of each."""
        return await self._driver.run(explain(self._handle, self._spec, number, size))

    async def describe(self) -> Description:
        """The schema as it is stored now. After ``only``, it has just those fields, in that order."""
        await self._driver.run(self._handle.refresh())
        return describe(self._handle.view.schema, self._spec.only)

    def __aiter__(self) -> AsyncIterator[T]:
        """Streams every match in order, holding a few thousand records, or about 8 MB, at a time.

        If it had to leave out records whose values do not fit, it ends with ``UnfitRecords``.
        """
        return self._driver.stream(iteration.iterate(self._reading(), self._spec))

    def _reading(self) -> Handle:
        """For a call that only reads, and so may go to a replica."""
        return for_reading(self._handle)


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
        driver: AsyncDriver,
        following: Following,
        scope: Q | None = None,
        order_by: tuple[str, ...] | None = None,
    ) -> None:
        self._handle, self._driver, self._scope, self._order_by = (handle, driver, scope, order_by)
        self.name, self._following = (handle.name, following)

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

    async def add(self, record: T, ttl: Ttl = None) -> T:
        """Stores a new record and returns it with its id. A taken id or unique value raises ``Conflict``."""
        return cast(T, await self._driver.run(Storing(self._handle, "add", self._scope).one(record, ttl_ms(ttl))))

    async def put(self, record: T, ttl: Ttl = None, *, only_if: OnlyIf[T] = None) -> T:
        """Adds the record, or replaces the one with its id."""
        return cast(
            T, await self._driver.run(Storing(self._handle, "put", self._scope, only_if).one(record, ttl_ms(ttl)))
        )

    async def add_many(
        self, records: Iterable[T] | AsyncIterable[T], ttl: Ttl = None, *, skip_conflicts: bool = False
    ) -> int:
        """Streams the records in, and returns how many it stored.

        It stops at the first that fails. The error's ``position`` and ``stored`` say how far it got.
        """
        storing = Storing(self._handle, "add", self._scope, skips_conflicts=skip_conflicts)
        return await self._driver.run(storing.many(_streamed(records), ttl_ms(ttl)))

    async def put_many(self, records: Iterable[T] | AsyncIterable[T], ttl: Ttl = None) -> int:
        """Like ``add_many``, but replaces the records whose ids are taken."""
        return await self._driver.run(Storing(self._handle, "put", self._scope).many(_streamed(records), ttl_ms(ttl)))

    async def get(self, id: object) -> T | None:
        """The record with this id, or None."""
        return cast("T | None", (await self._driver.run(_get_many(self._handle, self._scope, [id])))[0])

    async def get_many(self, ids: Iterable[object]) -> list[T | None]:
        """One result for each id, in order."""
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise InvalidQuery(f"get_many takes a list of ids, not {brief(ids)}.")
        return await self._driver.run(_get_many(self._handle, self._scope, list(ids)))

    async def update(self, id: object = None, /, *, only_if: OnlyIf[T] = None, **values: Any) -> T:
        """Changes only these fields, and returns the record. A missing one raises ``NotFound``."""
        id = values.pop("id", None) if id is None else id
        return cast(T, await self._driver.run(updating.update(self._handle, Guard(self._scope, only_if), id, values)))

    async def modify(self, id: object, function: Callable[[T], T], *, only_if: OnlyIf[T] = None) -> T:
        """Replaces the record with what ``function`` makes of it, and returns that. A missing one raises ``NotFound``.

        If another client changes the record in between, the function is called again, so it should do nothing else.
        """
        return cast(T, await self._driver.run(updating.modify(self._handle, Guard(self._scope, only_if), id, function)))

    async def increment(self, id: object, field: str, by: Any = 1, *, only_if: OnlyIf[T] = None) -> Any:
        """Adds to a number, counting None as 0, and returns the new value."""
        return await self._driver.run(updating.increment(self._handle, Guard(self._scope, only_if), id, field, by))

    async def delete(self, id: object, *, only_if: OnlyIf[T] = None) -> bool:
        """Deletes a record, and returns whether it existed."""
        return await self._driver.run(updating.delete(self._handle, Guard(self._scope, only_if), id))

    async def expire(self, id: object, ttl: Ttl) -> None:
        """Sets a record's lifetime from now. None makes it permanent."""
        return await self._driver.run(updating.expire(self._handle, self._scope, id, ttl))

    def validate(self, record: T) -> None:
        """Raises what ``add`` would for a value that does not fit, without asking the server."""
        self._handle.view.encoder.validate(record)

    async def describe(self) -> Description:
        """The schema as it is stored now."""
        await self._driver.run(self._handle.refresh())
        return describe(self._handle.view.schema)

    async def stats(self) -> Stats:
        """The rows, and the memory of the records and of each index. It only reads, but scans the server's keys."""
        if self._scope is not None:
            raise InvalidQuery("The stats cover every record. Call this on the collection, or use where().count().")
        return await self._driver.run(measure(self._handle))

    async def check(self, repair: bool = False, progress: Progress | None = None) -> Report:
        """Compares every record with every index, in steps. A repair never changes a record."""
        return await self._driver.run(checking.check(self._whole(), repair, progress))

    async def sync(self, progress: Progress | None = None) -> Report:
        """Catches up with what other programs have written or deleted under the prefix."""
        return await self._driver.run(checking.sync(self._whole(), progress))

    def follow(self) -> AsyncIterator[Report]:
        """Syncs, then gives a report each time this process, as the follower, repairs something.

        It follows for as long as it is iterated, even with ``follow=False``.
        """
        return self._driver.stream(self._following.reports(self._whole()))

    async def copy_to(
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
        return await self._driver.run(
            copying.copy(self._handle, self._scope, target._handle, target._scope, target._driver, progress, transform)
        )

    def _whole(self) -> Handle:
        if self._scope is not None:
            raise InvalidQuery("Checking and syncing cover every record. Call this on the collection, not on within.")
        return self._handle
