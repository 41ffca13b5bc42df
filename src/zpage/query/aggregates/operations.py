"""The operations: groups, single aggregates, facets, and the facets that come with a page."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from zpage.errors import InvalidQuery
from zpage.indexes.registry import SORT
from zpage.query.aggregates.tally import Facet, Single
from zpage.query.aggregates.terms import (
    Aggregate,
    Avg,
    Bucket,
    Grouping,
    Key,
    Max,
    Min,
    Sum,
    check_aggregates,
    check_limit,
    check_order,
    expect_distinct,
)
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.page import Page
from zpage.query.paging.windows import Matches
from zpage.query.scan.reader import Reader
from zpage.query.scan.scanning import PageAndScan, Scan, scan
from zpage.query.spec import Spec
from zpage.schema.ordering import Order
from zpage.storage.handle import Handle, View
from zpage.values.fields import brief
from zpage.wire.effects import Blocking, Op


def _matches(view: View, spec: Spec, reader: Reader) -> Op[Matches]:
    """Without the records whose values do not fit the reader's indexes, which would count as None."""
    return spec._replace(needs=tuple(reader.fields)).matches_with_warning(view, view.order(()))


def groups(
    handle: Handle,
    spec: Spec,
    grouping: Grouping,
    aggregates: Mapping[str, Aggregate],
    order_by: object,
    limit: int | None,
) -> Op[list[dict[str, Any]]]:
    from zpage.query.aggregates.aggregation import Aggregation  # only now, since NumPy is slow to import

    names = [*grouping.names, *aggregates]
    if not names:
        raise InvalidQuery("aggregate needs at least one aggregate, such as n=Count().")
    check_aggregates(aggregates)
    expect_distinct(names)
    limit = check_limit(limit)
    order = check_order(order_by, names)

    def attempt(view: View) -> Op[list[dict[str, Any]]]:
        aggregation = Aggregation(view, grouping.keys, aggregates, grouping.max_groups)
        matches = yield from _matches(view, spec, aggregation)
        if not aggregation.fields:
            return [dict.fromkeys(aggregates, (yield from matches.count()))]
        yield from scan(matches.evaluation, aggregation)
        if aggregation.is_large:
            rows: list[dict[str, Any]] = yield Blocking(lambda: aggregation.rows(order, limit))
            return rows
        return aggregation.rows(order, limit)

    return handle.current(attempt)


def whole(handle: Handle, spec: Spec, aggregates: Mapping[str, Aggregate]) -> Op[dict[str, Any]]:
    """Of all the matches as one group."""
    if len(aggregates) == 1:
        [(name, aggregate)] = aggregates.items()
        if isinstance(aggregate, Sum | Avg | Min | Max):
            return {name: (yield from single(handle, spec, aggregate))}
    return (yield from groups(handle, spec, Grouping(), aggregates, None, None))[0]


def single(handle: Handle, spec: Spec, aggregate: Aggregate) -> Op[Any]:
    def attempt(view: View) -> Op[Any]:
        field = view.schema.field(aggregate.field)
        # An extreme is the first key of a page in the field's own order. That of a Text index ignores case.
        index = view.schema.find_index(field.name, (SORT,))
        if isinstance(aggregate, Min | Max) and index and index.state == "ready":
            order = Order.by_index(view.schema, index.position, isinstance(aggregate, Max))
            first = (yield from (yield from spec.matches_with_warning(view, order)).window(None, 0, 1)).last
            return field.unkey(first[0]) if first and first[0] else None
        tally = Single(view, aggregate)
        yield from scan((yield from _matches(view, spec, tally)).evaluation, tally)
        return tally.result()

    return handle.current(attempt)


def facets(handle: Handle, spec: Spec, key: Key, limit: int | None) -> Op[dict[Any, int]]:
    limit = check_limit(limit)

    def attempt(view: View) -> Op[dict[Any, int]]:
        tally = Facet(view, key, limit)
        yield from scan((yield from _matches(view, spec, tally)).evaluation, tally)
        return tally.result()

    return handle.current(attempt)


class Sidebar:
    """The facets of a page. The page's first script begins their scan too, and often that is all of it."""

    def __init__(self, keys: object, limit: int | None) -> None:
        if isinstance(keys, str | Bucket) or not isinstance(keys, Iterable):
            raise InvalidQuery(f"facets is a list of fields and Buckets, not {brief(keys)}.")
        self._grouping, self._limit = Grouping.of(keys), check_limit(limit)
        self._tallies: list[Facet] = []

    def prepare(self, view: View, matches: Matches) -> None:
        self._tallies = [Facet(view, key, self._limit) for key in self._grouping.keys]
        self._scan = Scan(view, self._tallies)
        if self._tallies and type(matches) is Matches:  # the others have been worked out already
            matches.evaluation = PageAndScan(view, matches.evaluation.plan, self._scan)

    @property
    def positions(self) -> tuple[int, ...]:
        return tuple(position for tally in self._tallies for position in tally.fields)

    def complete(self, page: Page[Any], evaluation: Evaluation) -> Op[Page[Any]]:
        if self._tallies:
            yield from self._scan.run(evaluation, evaluation.answers if isinstance(evaluation, PageAndScan) else None)
        found = zip(self._grouping.names, self._tallies, strict=True)
        return replace(page, facets={name: tally.result() for name, tally in found})
