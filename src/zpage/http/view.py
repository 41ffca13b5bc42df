"""Handles the route that the web page draws a collection from: the fields, a page and every count in one answer."""

import asyncio
import math
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal, localcontext
from itertools import count
from typing import Any

from fastapi import Request

from zpage import Bucket, FieldDescription, Q
from zpage.http import queries
from zpage.http.exposure import Resource
from zpage.http.parameters import Parameters, ViewParameters
from zpage.query.search.highlights import find_literally
from zpage.values import limits

#: The most values of each facet. static/filters.js has the same number.
MOST_VALUES = 500
MOST_BARS = 40

_MEASURED = ("int", "float", "decimal", "date", "datetime")
_RANGE_LOOKUPS = ("gt", "gte", "lt", "lte")

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_SECONDS = (1, 2, 5, 15, 30, *(n * _MINUTE for n in (1, 2, 5, 15, 30)), *(n * _HOUR for n in (1, 2, 3, 6, 12)))
_DAYS = (1, 2, 7, 14)
_MONTHS = (1, 3, 6, *(12 * n for n in (1, 2, 5, 10, 20, 50, 100, 200, 500)))


async def view(resource: Resource, given: ViewParameters, request: Request) -> dict[str, Any]:
    """All that the web page shows of a query: a page, the schema, each tag's counts and each range's histogram."""
    # While an index is being built, counting by it would fail the page too.
    fields = list(resource.visible.values())[1:] if given.counts and resource.description.is_ready else []
    tags = [field for field in fields if "Tag" in field.markers or ("Sort" in field.markers and field.kind == "bool")]
    axes = {it.name: await _axis(resource, it) for it in fields if "Sort" in it.markers and it.kind in _MEASURED}
    buckets = [Bucket(name, edges=axis["edges"]) for name, axis in axes.items() if axis]

    # A field's own filter would hide the very values that could be added to it, so those are counted without it.
    unticked = {it.name: None if it.many else _without(resource, given, it.name, ("in",)) for it in tags}
    unbounded = {it.field: _without(resource, given, it.field, _RANGE_LOOKUPS) for it in buckets}
    shared = [it for it in buckets if not unbounded[it.field] and it.field not in unticked]
    query = await queries.page_query(resource, given)
    query = query.only(*(queries.chosen_fields(resource, given) or resource.visible))
    page = await query.page(given.page_index + 1, given.page_size, facets=[*unticked, *shared], facet_limit=MOST_VALUES)
    counted = page.facets or {}

    async def count(key: str | Bucket, wider: ViewParameters | None) -> dict[Any, int]:
        """Counts with the page's own ``match``, so that a write in between cannot change what a search means."""
        return await (await queries.matches(resource, wider or given, page.match)).facets(key, MOST_VALUES)

    facets = {}
    for name, wider in unticked.items():
        # The ticked values keep the counts that came with the total.
        counts = await count(name, wider) | counted[name] if wider else counted[name]
        ranked = sorted(counts.items(), key=lambda pair: -pair[1])
        facets[name] = [{"value": value, "count": count} for value, count in ranked]
    for bucket in buckets:
        counts = counted[bucket.field] if bucket in shared else await count(bucket, unbounded[bucket.field])
        axes[bucket.field]["counts"] = [counts.get(edge, 0) for edge in axes[bucket.field]["edges"]]

    def present() -> dict[str, Any]:
        shown = queries.shown_page(page)
        if given.q.strip() and not resource.ranked_fields:
            searched = [field.name for field in queries.searchable(resource)]
            shown["highlights"] = find_literally(given.q.split(), searched, page.items)
        return shown

    # Finding the highlights in long texts would hold up other requests.
    return (await asyncio.to_thread(present) if given.q else present()) | {
        "schema": await queries.schema(resource, Parameters(), request),
        "facets": facets,
        "histograms": {name: axis for name, axis in axes.items() if axis},
    }


async def _axis(resource: Resource, field: FieldDescription) -> dict[str, Any]:
    """A histogram's range, if the field has values. It spans the whole collection, so filters do not move the bars."""
    finite = {f"{field.name}__gt": -math.inf, f"{field.name}__lt": math.inf} if field.kind == "float" else {}
    values = resource.collection.where(Q(**finite))
    least, greatest = await values.min(field.name), await values.max(field.name)
    if least is None or greatest is None:
        return {}
    return {"min": least, "max": greatest, "edges": _edges(*sorted([least, greatest]))}


def _without(resource: Resource, given: ViewParameters, name: str, lookups: tuple[str, ...]) -> ViewParameters | None:
    """The filter without these lookups on a field, or None if it has none of them."""
    own = {f"{name}__{lookup}" for lookup in lookups}
    others = [pair for pair in given.lookups if resource.lookup(pair[0]) not in own]
    return given.model_copy(update={"lookups": others}) if len(others) < len(given.lookups) else None


def _edges(least: Any, greatest: Any) -> list[Any]:
    """The lower edge of each bar, of the same type as the values."""
    if isinstance(least, datetime):
        if least.tzinfo is None:
            return _times(least, greatest, (*_SECONDS, *(days * _DAY for days in _DAYS)))
        naive = (it.astimezone(UTC).replace(tzinfo=None) for it in (least, greatest))
        return [edge.replace(tzinfo=UTC) for edge in _edges(*naive)]
    if isinstance(least, date):
        start, end = (datetime.combine(it, datetime.min.time()) for it in (least, greatest))
        return [edge.date() for edge in _times(start, end, tuple(days * _DAY for days in _DAYS))]
    with localcontext(Context(prec=4 * limits.DIGITS)):
        exact = _numbers(Decimal(str(least)), Decimal(str(greatest)), is_whole=isinstance(least, int))
    # Rounding to floats can make two edges equal, or make the first one infinite.
    return [edge for edge in dict.fromkeys(map(type(least), exact)) if edge != -math.inf]


def _numbers(least: Decimal, greatest: Decimal, is_whole: bool) -> list[Decimal]:
    if least == greatest:
        return [least]
    power = ((greatest - least) / MOST_BARS).adjusted()
    spans = (_multiples(least, greatest, width) for width in _widths(max(power, 0) if is_whole else power))
    return next(span for span in spans if len(span) <= MOST_BARS)


def _widths(power: int) -> Iterator[Decimal]:
    return (digit * Decimal(10) ** exponent for exponent in count(power) for digit in (1, 2, 5))


def _multiples(least: Any, greatest: Any, width: Any) -> list[Any]:
    """The multiples of ``width`` from ``least`` to ``greatest``, both rounded down."""
    return [n * width for n in range(math.floor(least / width), math.floor(greatest / width) + 1)]


def _times(least: datetime, greatest: datetime, widths: tuple[int, ...]) -> list[datetime]:
    # Counted from the year 1, whose first day is a Monday.
    start, end = ((it - datetime.min) // timedelta(seconds=1) for it in (least, greatest))
    for width in widths:
        if end // width - start // width < MOST_BARS:
            return [datetime.min + timedelta(seconds=at) for at in _multiples(start, end, width)]
    start, end = (it.year * 12 + it.month - 1 for it in (least, greatest))
    width = next(width for width in _MONTHS if end // width - start // width < MOST_BARS)
    return [datetime(max(1, at // 12), at % 12 + 1, 1) for at in _multiples(start, end, width)]
