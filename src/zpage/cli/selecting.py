"""The options by which ``query`` and ``export`` choose records."""

import csv
from collections.abc import Collection
from typing import Annotated, Any

import typer

import zpage
from zpage.cli.options import repeatable, split_pairs
from zpage.schema.ordering import rejoin_arguments

ExcludeOption = Annotated[
    list[str] | None, repeatable("--exclude", "field__lookup=value", "Leave out the records that match this.")
]
SearchOption = Annotated[
    list[str] | None,
    repeatable(
        "--search",
        "TEXT",
        "Look for this in the Search fields. The best match comes first, unless --order-by says otherwise.",
    ),
]
OrderByOption = Annotated[
    list[str] | None,
    typer.Option(
        "--order-by",
        metavar="-a,b",
        help="The fields to sort by, with - for descending, or a distance: location@59.9,10.7.",
        show_default=False,
    ),
]
OnlyOption = Annotated[
    list[str] | None, typer.Option("--only", metavar="a,b", help="The fields to show.", show_default=False)
]


def select(
    collection: zpage.Collection[Any],
    lookups: list[str] | None,
    exclude: list[str] | None,
    order_by: list[str] | None,
    only: list[str] | None,
    search: list[str] | None,
) -> zpage.Query[Any]:
    query = collection.where(zpage.parse_lookups(split_pairs(lookups)))
    for pair in split_pairs(exclude):
        query = query.exclude(zpage.parse_lookups([pair]))
    for text in filter(str.strip, search or ()):
        query = query.search(text)
    fields = [field.name for field in collection.describe().fields] if order_by or only else []
    if order_by:
        query = query.order_by(*rejoin_arguments(names(order_by, fields)))
    return query.only(*names(only, fields)) if only else query


def names(words: list[str] | None, fields: Collection[str] = ()) -> list[str]:
    """Each word is the name of one of the ``fields``, or else a CSV row, in which a name with a comma is quoted."""
    try:
        rows = ([word] if word.removeprefix("-") in fields else _row(word) for word in words or ())
        return [name for row in rows for name in row]
    except csv.Error:
        raise zpage.InvalidQuery(f"Cannot read {words}. Separate the fields with commas.") from None


def _row(word: str) -> list[str]:
    return next(csv.reader([word], skipinitialspace=True))
