"""Do not edit: ``scripts/derive_async.py`` writes this from ``query.py``."""

from collections.abc import AsyncIterator, Callable, Iterable
from decimal import Decimal
from typing import Any, Generic, Literal

from zpage.api.async_only import AsyncQuery
from zpage.api.groups_async import Groups
from zpage.api.observing import observed
from zpage.api.query import T, _names
from zpage.errors import InvalidQuery
from zpage.extras import require
from zpage.query import iteration, pages, spec
from zpage.query.aggregates import operations as aggregating
from zpage.query.aggregates.operations import Sidebar
from zpage.query.aggregates.terms import Aggregate, Avg, Bucket, Grouping, Max, Min, Sum
from zpage.query.explain import Explanation, explain
from zpage.query.filter.conditions import Q
from zpage.query.paging.page import Page
from zpage.query.search.request import SearchRequest
from zpage.query.spec import Spec
from zpage.schema.description import Description, describe
from zpage.storage.handle import Handle, for_reading
from zpage.values import limits
from zpage.values.fields import brief
from zpage.wire.async_driver import AsyncDriver
from zpage.write import changing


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
