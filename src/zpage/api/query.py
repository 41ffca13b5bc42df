"""A filter and an order over one collection."""

from collections.abc import AsyncIterator, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from zpage.errors import InvalidQuery
from zpage.query import aggregates, iteration, spec
from zpage.query.explain import Explanation, explain
from zpage.query.filter.conditions import Q
from zpage.query.paging.page import Page
from zpage.query.spec import Spec
from zpage.schema.description import Description, describe
from zpage.storage.handle import Handle
from zpage.values.fields import brief
from zpage.wire.effects import Op
from zpage.wire.methods import D, Driven, operation
from zpage.wire.sync_driver import SyncDriver
from zpage.write import deleting

if TYPE_CHECKING:
    from zpage.wire.async_driver import AsyncDriver

T = TypeVar("T")


class Query(Driven[D], Generic[T, D]):
    """Immutable: each refinement is a new query. Nothing is checked or sent until a result is asked for."""

    def __init__(self, handle: Handle, driver: D, spec: Spec) -> None:
        self._handle, self._driver, self._spec = handle, driver, spec

    def __repr__(self) -> str:
        return f"<zpage.Query of {self._handle.name}: {self._spec.condition!r}>"

    def where(self, /, *conditions: Q, **lookups: Any) -> "Query[T, D]":
        """The matches that meet these conditions too."""
        condition, scope, order_by, only = self._spec
        return Query(self._handle, self._driver, Spec(Q(condition, *conditions, **lookups), scope, order_by, only))

    def exclude(self, /, *conditions: Q, **lookups: Any) -> "Query[T, D]":
        """The matches that ``where`` would leave out, those with None included."""
        unwanted = Q(*conditions, **lookups)
        return self.where(~unwanted) if unwanted.children else self

    def order_by(self, *fields: str) -> "Query[T, D]":
        """Replaces the order. ``-`` descends, None comes last, and ties go by id as the last field does."""
        condition, scope, _, only = self._spec
        return Query(self._handle, self._driver, Spec(condition, scope, _names(fields), only))

    def only(self, *fields: str) -> "Query[dict[str, Any], D]":
        """Fetches just these fields, as dicts."""
        if not fields:
            raise InvalidQuery("only needs at least one field.")
        return Query(self._handle, self._driver, self._spec._replace(only=_names(fields)))

    @operation
    def page(self, number: int = 1, size: int = 20) -> Op[Page[T]]:
        """One page, from 1, with the exact total. The last costs about what the first does."""
        return spec.page(self._handle, self._spec, None, number, size)

    @operation
    def after(self, cursor: str | None, size: int = 20) -> Op[Page[T]]:
        """The rows after a page's ``next_cursor``, or the first rows for None.

        While others write, each row whose sort values stay the same comes exactly once.
        """
        return spec.page(self._handle, self._spec, cursor, 1, size)

    @operation
    def count(self) -> Op[int]:
        return spec.count(self._handle, self._spec)

    @operation
    def first(self) -> Op[T | None]:
        page = yield from spec.page(self._handle, self._spec, None, 1, 1)
        return page.items[0] if page.items else None

    @operation
    def rank(self, id: object) -> Op[int | None]:
        """A record's position among the sorted matches, from 1, or None if it is not one of them."""
        return spec.rank(self._handle, self._spec, id)

    @operation
    def delete(self, *, all: bool = False) -> Op[int]:
        """Deletes the matches, in steps, and returns how many. With no filter it needs ``all=True``."""
        return deleting.delete(self._handle, self._spec, all)

    @operation
    def facets(self, field: str, limit: int | None = None) -> Op[dict[Any, int]]:
        """How many matches have each value of an indexed field, largest first. None is not a value."""
        return aggregates.facets(self._handle, self._spec, field, limit)

    @operation
    def sum(self, field: str) -> Op[Any]:
        """Exact, and 0 when no match has a value."""
        return (yield from aggregates.sum_and_count(self._handle, self._spec, field))[0]

    @operation
    def avg(self, field: str) -> Op[float | Decimal | None]:
        """A float, or a Decimal for Decimals and for whole numbers too large for a float."""
        return aggregates.average(*(yield from aggregates.sum_and_count(self._handle, self._spec, field)))

    @operation
    def min(self, field: str) -> Op[Any]:
        return aggregates.extreme(self._handle, self._spec, field, largest=False)

    @operation
    def max(self, field: str) -> Op[Any]:
        return aggregates.extreme(self._handle, self._spec, field, largest=True)

    @operation
    def explain(self, number: int = 1, size: int = 20) -> Op[Explanation]:
        """Runs the page stage by stage: which indexes and short cuts served it, and the time of each."""
        return explain(self._handle, self._spec, number, size)

    @operation
    def describe(self) -> Op[Description]:
        """The schema as it is stored now. After ``only``, it has just those fields, in that order."""
        yield from self._handle.refresh()
        return describe(self._handle.view.schema, self._spec.only)

    def __bool__(self) -> bool:
        """Whether anything matches. It asks the server."""
        if not isinstance(self._driver, SyncDriver):
            raise InvalidQuery("An async query has no truth value. Write `if await query.count():`.")
        return bool(self._driver.run(spec.count(self._handle, self._spec)))

    def __iter__(self: "Query[T, SyncDriver]") -> Iterator[T]:
        """Streams every match in order, holding at most a thousand at a time."""
        if not isinstance(self._driver, SyncDriver):
            raise InvalidQuery("This query is async. Iterate it with `async for`.")
        return self._driver.stream(iteration.iterate(self._handle, self._spec))

    def __aiter__(self: "Query[T, AsyncDriver]") -> AsyncIterator[T]:
        return self._driver.stream(iteration.iterate(self._handle, self._spec))


def _names(fields: tuple[str, ...]) -> tuple[str, ...]:
    for name in fields:
        if not isinstance(name, str):
            raise InvalidQuery(f"Give each field's name as an argument of its own, not {brief(name)}.")
    return fields
