"""A filter and an order over one collection, and its matches in groups."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar, overload

from zpage.api.observing import observed
from zpage.errors import InvalidQuery
from zpage.extras import require
from zpage.query import iteration, pages, spec
from zpage.query.aggregates import operations as aggregating
from zpage.query.aggregates.operations import Sidebar
from zpage.query.aggregates.terms import Aggregate, Avg, Bucket, Grouping, Max, Min, Sum
from zpage.query.explain import Explanation, explain
from zpage.query.filter.conditions import Q
from zpage.query.paging.page import Page
from zpage.query.search import SearchRequest
from zpage.query.spec import Spec
from zpage.schema.description import Description, describe
from zpage.storage.handle import Handle, for_reading
from zpage.values import limits
from zpage.values.fields import brief
from zpage.wire.sync_driver import SyncDriver
from zpage.write import changing

T = TypeVar("T")


@observed
class Groups:
    """What ``group_by`` returns. Nothing is sent until ``aggregate`` is called."""

    def __init__(self, handle: Handle, driver: SyncDriver, spec: Spec, grouping: Grouping) -> None:
        self._handle, self._driver, self._spec, self._grouping = handle, driver, spec, grouping

    def __repr__(self) -> str:
        return f"<zpage.Groups of {self._handle.name} by {', '.join(self._grouping.names)}>"

    def aggregate(
        self, /, *, order_by: str | Sequence[str] | None = None, limit: int | None = None, **aggregates: Aggregate
    ) -> list[dict[str, Any]]:
        """A dict for each group that has matches: its keys by field, and each aggregate by the name given here.

        They are in the order of their keys, with None last. ``order_by`` takes those names, with ``-`` to descend.
        """
        handle = for_reading(self._handle)
        return self._driver.run(aggregating.groups(handle, self._spec, self._grouping, aggregates, order_by, limit))


@observed
class Query(Generic[T]):
    """Immutable: each refinement is a new query. Nothing is checked or sent until a result is asked for."""

    def __init__(self, handle: Handle, driver: SyncDriver, spec: Spec) -> None:
        self._handle, self._driver, self._spec = handle, driver, spec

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

    def page(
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
        return self._driver.run(pages.page(self._reading(), self._spec, None, number, size, sidebar=sidebar))

    def after(self, cursor: str | None, size: int = 20) -> Page[T]:
        """The rows after a page's ``next_cursor``, or the first rows for None.

        While others write, each row whose sort values stay the same comes exactly once.
        """
        return self._driver.run(pages.page(self._reading(), self._spec, cursor, 1, size))

    def count(self) -> int:
        """How many records match, exactly."""
        return self._driver.run(spec.count(self._reading(), self._spec))

    def first(self) -> T | None:
        """The first match in the query's order, or None."""
        found: T | None = self._driver.run(pages.first(self._reading(), self._spec))
        return found

    def rank(self, id: object) -> int | None:
        """A record's position among the sorted matches, from 1, or None if it is not one of them."""
        return self._driver.run(pages.rank(self._reading(), self._spec, id))

    def update(self, /, *, all: bool = False, **values: Any) -> int:
        """Changes these fields of each match, in steps, and returns how many. With no filter it needs ``all=True``."""
        return self._driver.run(changing.update(self._handle, self._spec, values, all))

    def modify(self, function: Callable[[T], T], *, all: bool = False) -> int:
        """``Collection.modify`` for each match, once. Returns how many. With no filter it needs ``all=True``."""
        return self._driver.run(changing.modify(self._handle, self._spec, function, all))

    def delete(self, *, all: bool = False) -> int:
        """Deletes the matches, in steps, and returns how many. With no filter it needs ``all=True``."""
        return self._driver.run(changing.delete(self._handle, self._spec, all))

    def group_by(self, *keys: str | Bucket, max_groups: int = limits.GROUPS) -> Groups:
        """The matches by indexed fields and Buckets, to ``aggregate``. A list puts a record in each item's group."""
        return Groups(self._handle, self._driver, self._spec, Grouping.of(keys, max_groups))

    def aggregate(self, /, **aggregates: Aggregate) -> dict[str, Any]:
        """Aggregates of all the matches together, such as ``n=Count(), mean=Avg("price")``, by the names given here."""
        return self._driver.run(aggregating.whole(self._reading(), self._spec, aggregates))

    def facets(self, field: str | Bucket, limit: int | None = None) -> dict[Any, int]:
        """How many matches have each value of an indexed field, largest first. None is not a value.

        Buckets come in their own order, and all of them whatever the limit.
        """
        return self._driver.run(aggregating.facets(self._reading(), self._spec, field, limit))

    def sum(self, field: str) -> Any:
        """The exact sum over the matches, and 0 when no match has a value."""
        return self._driver.run(aggregating.single(self._reading(), self._spec, Sum(field)))

    def avg(self, field: str) -> float | Decimal | None:
        """The mean: a float, or a Decimal for Decimals and for whole numbers too large for a float."""
        mean: float | Decimal | None = self._driver.run(aggregating.single(self._reading(), self._spec, Avg(field)))
        return mean

    def min(self, field: str) -> Any:
        """The smallest value among the matches, or None when no match has one."""
        return self._driver.run(aggregating.single(self._reading(), self._spec, Min(field)))

    def max(self, field: str) -> Any:
        """The largest value among the matches, or None when no match has one."""
        return self._driver.run(aggregating.single(self._reading(), self._spec, Max(field)))

    def to_arrow(self) -> Any:
        """The matches in order as a ``pyarrow.Table``, with a typed column for each field. Needs the `arrow` extra."""
        require("arrow", "to_arrow")
        from zpage.query import frames

        return self._driver.run(frames.table(self._reading(), self._spec))

    def explain(self, number: int = 1, size: int = 20) -> Explanation:
        """Runs the page stage by stage: which indexes and short cuts served it, and the time of each."""
        return self._driver.run(explain(self._handle, self._spec, number, size))

    def describe(self) -> Description:
        """The schema as it is stored now. After ``only``, it has just those fields, in that order."""
        self._driver.run(self._handle.refresh())
        return describe(self._handle.view.schema, self._spec.only)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets pandas, Polars and DuckDB read the query itself, a batch at a time."""
        require("arrow", "Reading a query as Arrow data")
        from zpage.query import frames

        return frames.stream(self._reading(), self._spec, self._driver).__arrow_c_stream__(requested_schema)

    @overload
    def __getitem__(self, wanted: int) -> T: ...
    @overload
    def __getitem__(self, wanted: slice) -> list[T]: ...
    def __getitem__(self, wanted: int | slice) -> Any:
        """The matches at these positions, from 0, as of a list. A deep slice costs about what the first does."""
        return self._driver.run(pages.item(self._reading(), self._spec, wanted))

    def __bool__(self) -> bool:
        """Whether anything matches. It asks the server."""
        return self.count() > 0

    def __iter__(self) -> Iterator[T]:
        """Streams every match in order, holding a few thousand records, or about 8 MB, at a time.

        If it had to leave out records whose values do not fit, it ends with ``UnfitRecords``.
        """
        return self._driver.stream(iteration.iterate(self._reading(), self._spec))

    def _reading(self) -> Handle:
        """For a call that only reads, and so may go to a replica."""
        return for_reading(self._handle)


def _names(fields: tuple[str, ...]) -> tuple[str, ...]:
    for name in fields:
        if not isinstance(name, str):
            raise InvalidQuery(f"Give each field's name as an argument of its own, not {brief(name)}.")
    return fields
