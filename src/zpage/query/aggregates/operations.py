"""The operations: groups, single aggregates and facets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from zpage.errors import InvalidQuery
from zpage.indexes.registry import SORT
from zpage.query.aggregates.grouping import Grouping, Key, check_aggregates, check_limit, check_order, expect_distinct
from zpage.query.aggregates.tally import Facet, Single
from zpage.query.aggregates.terms import Aggregate, Avg, Max, Min, Sum
from zpage.query.paging.windows import Matches
from zpage.query.scan.reader import Reader
from zpage.query.scan.scanning import scan
from zpage.query.spec import Spec
from zpage.schema.ordering import Order
from zpage.storage.handle import Handle
from zpage.storage.view import View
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
