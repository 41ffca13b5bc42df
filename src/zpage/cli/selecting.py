"""The options by which ``query`` and ``export`` choose records."""

import csv
from typing import Annotated, Any

import typer

import zpage
from zpage.cli.options import repeatable, split_pairs

ExcludeOption = Annotated[
    list[str] | None, repeatable("--exclude", "field__lookup=value", "Leave out the records that match this.")
]
SearchOption = Annotated[
    str | None,
    typer.Option(
        "--search",
        metavar="TEXT",
        help="Look for this in the Search fields. The best match comes first, unless --order-by says otherwise.",
        show_default=False,
    ),
]
OrderByOption = Annotated[
    list[str] | None,
    typer.Option(
        "--order-by", metavar="-a,b", help="The fields to sort by, with - for descending.", show_default=False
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
    search: str | None,
) -> zpage.Query[Any]:
    query = collection.where(zpage.parse_lookups(split_pairs(lookups)))
    for pair in split_pairs(exclude):
        query = query.exclude(zpage.parse_lookups([pair]))
    if search and search.strip():
        query = query.search(search)
    if order_by:
        query = query.order_by(*names(order_by))
    return query.only(*names(only)) if only else query


def names(words: list[str] | None) -> list[str]:
    """Each word is a CSV row, so that a name with a comma can be quoted."""
    try:
        return [name for row in csv.reader(words or (), skipinitialspace=True) for name in row]
    except csv.Error:
        raise zpage.InvalidQuery(f"Cannot read {words}. Separate the fields with commas.") from None
