"""Handles the route that the web page draws a collection from: the fields, a page and every count in one answer."""

import asyncio
import math
from typing import Any

from fastapi import Request

from zpage import Bucket, FieldDescription, Q
from zpage.http.collection import histograms, read, searching
from zpage.http.collection.exposure import Resource
from zpage.http.messages.parameters import Parameters, ViewParameters
from zpage.present import page_object

#: Of each facet, as in static/filters.js.
MOST_VALUES = 500

_MEASURED = ("int", "float", "decimal", "date", "datetime")
_RANGE_LOOKUPS = ("gt", "gte", "lt", "lte")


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
    query = await read.page_query(resource, given)
    query = query.only(*(read.chosen_fields(resource, given) or resource.visible))
    page = await query.page(given.page_index + 1, given.page_size, facets=[*unticked, *shared], facet_limit=MOST_VALUES)
    counted = page.facets or {}

    async def count(key: str | Bucket, wider: ViewParameters | None) -> dict[Any, int]:
        """A search matches as it did for the page, even if a write has come in between."""
        return await (await read.matches(resource, wider or given, page.match)).facets(key, MOST_VALUES)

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
        shown = page_object(page, ()) | {"content": page.items, "curPageSize": len(page.items)}
        if given.q.strip() and not resource.ranked_fields:
            shown["highlights"] = searching.highlights(resource, given.q, page.items)
        return shown

    # Finding the highlights in long texts would hold up other requests.
    return (await asyncio.to_thread(present) if given.q else present()) | {
        "schema": await read.schema(resource, Parameters(), request),
        "facets": facets,
        "histograms": {name: axis for name, axis in axes.items() if axis},
    }


async def _axis(resource: Resource, field: FieldDescription) -> dict[str, Any]:
    """It spans the whole collection, so the bars stay in their places while filters change. Empty with no values."""
    finite = {f"{field.name}__gt": -math.inf, f"{field.name}__lt": math.inf} if field.kind == "float" else {}
    values = resource.collection.where(Q(**finite))
    least, greatest = await values.min(field.name), await values.max(field.name)
    if least is None or greatest is None:
        return {}
    return {"min": least, "max": greatest, "edges": histograms.edges(*sorted([least, greatest]))}


def _without(resource: Resource, given: ViewParameters, name: str, lookups: tuple[str, ...]) -> ViewParameters | None:
    """The filter without these lookups on a field, or None if it has none of them."""
    own = {f"{name}__{lookup}" for lookup in lookups}
    others = [pair for pair in given.lookups if resource.lookup(pair[0]) not in own]
    return given.model_copy(update={"lookups": others}) if len(others) < len(given.lookups) else None
