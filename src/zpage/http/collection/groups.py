"""Handles the route that groups a collection."""

from dataclasses import replace
from typing import Any

from fastapi import Request

from zpage import Bucket, InvalidQuery, Percentile
from zpage.http.collection.exposure import Resource
from zpage.http.collection.read import matches, names_in, naming, queried_key
from zpage.http.messages.parameters import AggregateParameters
from zpage.query.aggregates.spelling import parse_aggregates

#: What one request may make the service hold: groups before the limit is applied, and the values of percentiles.
MOST_GROUPS, MOST_VALUES = 100_000, 5_000_000


async def aggregate(resource: Resource, given: AggregateParameters, request: Request) -> dict[str, Any]:
    """The matches in groups, with the count, sums, averages, extremes or percentiles of each."""
    query = await matches(resource, given)
    with naming("groupBy"):
        keys = [queried_key(resource, text) for text in given.group_by]
        lists = sum(resource.visible[key.field if isinstance(key, Bucket) else key].many for key in keys)
        if lists > 1:
            raise InvalidQuery("Give at most one field that holds a list.")
    with naming("aggregate"):
        asked = parse_aggregates(given.aggregate)
        for name, it in asked.items():
            if it.field is not None:
                asked[name] = replace(it, field=resource.queried(it.field))
        ranked = {it.field for it in asked.values() if isinstance(it, Percentile)}
        if ranked and lists:
            raise InvalidQuery("A percentile cannot go with a groupBy that holds a list.")
        if ranked and len(ranked) * await query.count() > MOST_VALUES:
            raise InvalidQuery(f"The percentiles would hold over {MOST_VALUES:,} values. Narrow the filter.")
    groups = query.group_by(*keys, max_groups=MOST_GROUPS)
    found = await groups.aggregate(order_by=names_in(given.sort, "sort"), limit=given.limit + 1, **asked)
    return {"groups": found[: given.limit], "hasMore": len(found) > given.limit}
