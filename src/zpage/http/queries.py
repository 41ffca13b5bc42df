"""Handles the routes that query a collection: pages, facets, groups, exports and the schema."""

import asyncio
import csv
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import lru_cache, reduce
from itertools import chain, islice
from typing import Any
from urllib.parse import quote

from anyio import from_thread
from fastapi import Request
from fastapi.responses import StreamingResponse
from pydantic.alias_generators import to_camel

from zpage import Bucket, FieldDescription, InvalidQuery, Page, Percentile, Q, parse_lookups
from zpage.asyncio import Query
from zpage.files.exporting import csv_lines, jsonl_lines
from zpage.http.exposure import Resource
from zpage.http.openapi import FieldSchema
from zpage.http.parameters import (
    AggregateParameters,
    ExportParameters,
    FacetParameters,
    Filter,
    Listing,
    PageParameters,
    Parameters,
    split_pair,
)
from zpage.indexes.text import folding
from zpage.lifecycle.checking import tag_sizes
from zpage.present import page_object
from zpage.query.aggregates.terms import parse_aggregates, parse_key
from zpage.query.search import Match
from zpage.schema.ordering import rejoin_arguments
from zpage.values.fields import brief
from zpage.values.limits import batched

#: What one request may make the service hold: groups before the limit is applied, and the values of percentiles.
MOST_GROUPS, MOST_VALUES = 100_000, 5_000_000
MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
_ROWS_AT_ONCE = 500

#: It is short, because each word becomes a condition on each field.
_LONGEST_Q = 200
#: A tag's index is exact, so its values are read and compared here. With more than this, that would be slow.
MOST_TAG_VALUES = 10_000

_fold = lru_cache(50_000)(folding.fold)


async def page(resource: Resource, given: PageParameters, request: Request) -> dict[str, Any]:
    """A page of the matches, with their exact total."""
    query = await page_query(resource, given)
    if not given.cursor:
        found = await query.page(given.page_index + 1, given.page_size)
    elif given.page_index:
        raise InvalidQuery("cursor takes the place of pageIndex. Give only one.")
    else:
        found = await query.after(given.cursor, given.page_size)
    # Finding the highlights in long texts would hold up other requests.
    return await asyncio.to_thread(shown_page, found) if found.scores else shown_page(found)


def shown_page(found: Page[Any]) -> dict[str, Any]:
    """The page object. Its records are left for ``encode`` to convert, which is quicker."""
    return page_object(found, ()) | {"content": found.items, "curPageSize": len(found.items)}


async def explain(resource: Resource, given: PageParameters, request: Request) -> dict[str, Any]:
    """Which indexes and short cuts serve a page, and the time of each step."""
    if given.cursor:
        raise InvalidQuery("A cursor cannot be explained. Give pageIndex.")
    explanation = await (await page_query(resource, given)).explain(given.page_index + 1, given.page_size)
    return {"steps": [step._asdict() for step in explanation.steps], "ms": explanation.ms}


async def facets(resource: Resource, given: FacetParameters, request: Request) -> Any:
    """How many matches have each value, and their sums, averages and extremes."""
    query = await matches(resource, given)
    summary: dict[str, Any] = {"total": await query.count(), "facets": {}}
    with _naming("facet"):
        for name in dict.fromkeys(given.facet):
            counts = await query.facets(_queried_key(resource, name), given.limit)
            counts = dict(islice(counts.items(), given.limit))  # the query does not limit buckets
            summary["facets"][name] = [{"value": value, "count": count} for value, count in counts.items()]
    for measure in ("sum", "avg", "min", "max"):
        with _naming(measure):
            for name in dict.fromkeys(getattr(given, measure)):
                summary.setdefault(measure, {})[name] = await getattr(query, measure)(resource.queried(name))
    return summary


async def schema(resource: Resource, given: Parameters, request: Request) -> dict[str, Any]:
    """The fields, and what each can be asked."""
    shown = FieldSchema.model_fields
    return {
        "name": resource.description.name,
        "total": await resource.collection.where().count() if resource.description.is_ready else None,
        "sort": resource.order_by,
        "searchable": resource.ranked_fields or [field.name for field in searchable(resource)],
        "ranked": bool(resource.ranked_fields),
        "fields": [{name: getattr(field, name) for name in shown} for field in resource.fields.values()],
        "paths": [{name: getattr(path, name) for name in (*shown, "parent")} for path in resource.paths.values()],
    }


async def stats(resource: Resource, given: Parameters, request: Request) -> dict[str, Any]:
    """The rows, and the memory of the records and of each index. It scans the server's keys."""
    found = await resource.collection.stats()
    return asdict(found, dict_factory=lambda pairs: {to_camel(name): value for name, value in pairs})


async def matches(resource: Resource, given: Filter, match: Match = None) -> Query[Any]:
    conditions = [_condition(resource, given.lookups)] if given.lookups else []
    for text in given.exclude:
        pair = split_pair("exclude", text)
        with _naming("exclude"):
            conditions.append(~_condition(resource, [pair]))
    if _is_ranked(resource, given):
        return resource.collection.where(*conditions).search(given.q, match, fields=resource.ranked_fields)
    if given.q.strip():
        conditions.append(await _unranked_search(resource, given.q))
    return resource.collection.where(*conditions)


def _queried_key(resource: Resource, text: str) -> str | Bucket:
    key = parse_key(text, resource.visible)
    return replace(key, field=resource.queried(key.field)) if isinstance(key, Bucket) else resource.queried(key)


def _is_ranked(resource: Resource, given: Filter) -> bool:
    return bool(given.q.strip() and resource.ranked_fields)


async def page_query(resource: Resource, given: Listing) -> Query[Any]:
    query, sort = await matches(resource, given), rejoin_arguments(_names_in(given.sort, "sort"))
    with _naming("sort"):
        sort = list(map(resource.sort, sort))
    if only := chosen_fields(resource, given):
        query = query.only(*only)
    elif resource.exposed:
        query = query.only(*resource.fields)
    if resource.exposed and not _is_ranked(resource, given):
        sort = sort or resource.order_by or ["id"]
    return query.order_by(*sort) if sort else query


def chosen_fields(resource: Resource, given: Listing) -> list[str]:
    if not given.only:
        return []
    names = _names_in(given.only, "only")
    with _naming("only"):
        return list(map(resource.queried, names))


def _condition(resource: Resource, pairs: list[tuple[str, str]]) -> Q:
    return parse_lookups((resource.lookup(name), text) for name, text in pairs)


def _names_in(rows: list[str], parameter: str) -> list[str]:
    """Each value of the parameter is a row of CSV, so that a name with a comma can be quoted."""
    try:
        return [name for row in csv.reader(rows, skipinitialspace=True) for name in row]
    except csv.Error:
        raise InvalidQuery(f"{parameter} cannot take {brief(rows)}. Separate the fields with commas.") from None


@contextmanager
def _naming(parameter: str) -> Iterator[None]:
    """Puts the parameter's name before the message of an error."""
    try:
        yield
    except InvalidQuery as error:
        raise InvalidQuery(f"{parameter}: {error}") from None


async def aggregate(resource: Resource, given: AggregateParameters, request: Request) -> dict[str, Any]:
    """The matches in groups, with the count, sums, averages, extremes or percentiles of each."""
    query = await matches(resource, given)
    with _naming("groupBy"):
        keys = [_queried_key(resource, text) for text in given.group_by]
        lists = sum(resource.visible[key.field if isinstance(key, Bucket) else key].many for key in keys)
        if lists > 1:
            raise InvalidQuery("Give at most one field that holds a list.")
    with _naming("aggregate"):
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
    found = await groups.aggregate(order_by=_names_in(given.sort, "sort"), limit=given.limit + 1, **asked)
    return {"groups": found[: given.limit], "hasMore": len(found) > given.limit}


async def export(resource: Resource, given: ExportParameters, request: Request) -> StreamingResponse:
    """Every match, streamed as CSV or JSON Lines. If that fails midway, the connection is cut."""
    query = await page_query(resource, given)
    names = list(dict.fromkeys(chosen_fields(resource, given) or resource.fields))
    records = aiter(query.only(*names))

    async def take(most: int = _ROWS_AT_ONCE) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        while len(rows) < most and (row := await anext(records, None)) is not None:
            rows.append(row)
        return rows

    def rest() -> Iterator[dict[str, Any]]:
        """Runs in the thread that writes the response's lines, and fetches the rows on the event loop."""
        while rows := from_thread.run(take):
            yield from rows

    rows = chain(await take(1), rest())  # a bad query fails here, while its status can still say so
    as_json = [name for name in names if resource.visible[name].kind == "json"]
    lines = csv_lines(rows, names, as_json) if given.format == "csv" else jsonl_lines(rows)
    file = quote(f"{resource.description.name}.{given.format}", safe="")
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{file}"}
    return StreamingResponse(map("".join, batched(lines, _ROWS_AT_ONCE)), 200, headers, MEDIA_TYPES[given.format])


def searchable(resource: Resource) -> list[FieldDescription]:
    return [field for field in resource.visible.values() if field.kind == "str" and field.lookups]


async def _unranked_search(resource: Resource, q: str) -> Q:
    """What ``q`` means where there is no ``Search`` field: each word is in a text, or begins a word of a tag."""
    if len(q.strip()) > _LONGEST_Q:
        raise InvalidQuery(f"q cannot take {brief(q)}: it should have at most {_LONGEST_Q} characters.")
    if not (fields := searchable(resource)):
        raise InvalidQuery(
            f"q has nothing to search in {resource.description.name}. Mark a field with zpage.Search or zpage.Text."
        )
    values = await _tag_values(resource, [field for field in fields if "contains" not in field.lookups])

    def mentions(field: FieldDescription, text: str) -> Q:
        if "contains" in field.lookups:
            return Q(**{resource.lookup(f"{field.name}__contains"): text})
        word = folding.fold(text)
        found = [it for it in values.get(field.name, ()) if word and _begins_a_word(word, _fold(it))]
        spellings = [text, text.lower(), text.upper(), text.capitalize(), text.title()]
        return Q(**{resource.lookup(f"{field.name}__in"): list(dict.fromkeys(found + spellings))})

    def anywhere(some: Iterable[FieldDescription], text: str) -> Q:
        return reduce(operator.or_, (mentions(field, text) for field in some), Q())

    words = q.split()
    each_word = Q(*(anywhere(fields, word) for word in dict.fromkeys(words)))
    # A field that is compared exactly also gets the whole text, since New York equals neither of its words.
    whole = [field for field in fields if "contains" not in field.lookups and field.name not in values]
    return each_word | anywhere(whole if len(words) > 1 else [], " ".join(words))


async def _tag_values(resource: Resource, fields: list[FieldDescription]) -> dict[str, Iterable[str]]:
    """The values that this client can see, of those fields that are tags and have few enough."""
    if not (tags := [field.name for field in fields if "Tag" in field.markers]):
        return {}
    collection = resource.collection
    sizes = await collection._driver.run(tag_sizes(collection._handle))
    few = [name for name in tags if name in sizes and sizes[name] <= MOST_TAG_VALUES]
    return {name: await collection.where().facets(name) for name in few}


def _begins_a_word(word: str, text: str) -> bool:
    """Whether a word of the text starts with ``word``. In a script with no spaces, a word may start anywhere."""
    at = text.find(word)
    while at > 0 and text[at - 1].isalnum() and folding.words(text[at - 1]) and folding.words(word[0]):
        at = text.find(word, at + 1)
    return at >= 0
