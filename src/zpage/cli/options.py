"""The options that commands share, and the connection that ``--url`` names."""

import csv
import os
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Annotated, Any

import typer

import zpage
from zpage.schema.ordering import rejoin_arguments


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        envvar="ZPAGE_URL",
        metavar="URL",
        show_default=False,
        help="A Redis URL, or a folder for the embedded server. Default: a folder in your user data.",
    ),
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
PageOption = Annotated[int, typer.Option("--page", metavar="N", help="Which page, counting from 1.")]
SizeOption = Annotated[int, typer.Option("--size", metavar="N", help="Rows on a page.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Go ahead without asking.")]

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The collection.", show_default=False)]
LookupsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="field__lookup=value",
        help="Conditions that must all hold. The lookups are in, all, gt, gte, lt, lte, isnull, startswith, "
        "contains and words; a bare field tests equality. The values of in and all are one CSV row.",
        show_default=False,
    ),
]


def repeatable(flag: str, metavar: str, help: str) -> Any:
    """The ``Annotated`` note of an option that may be given several times."""
    return typer.Option(flag, metavar=metavar, help=f"{help} Repeatable.", show_default=False)


def target(url: str | None) -> str:
    """What to connect to. Unlike the library, the command line falls back to a folder of the user's."""
    if url is not None:
        return url
    if named := os.environ.get("ZPAGE_URL"):
        return named

    from platformdirs import user_data_dir

    return user_data_dir("zpage", appauthor=False)


def connect(url: str | None, follow: bool | None = None) -> zpage.Database:
    return zpage.connect(target(url), follow=follow)


def split_pairs(words: Iterable[str] | None, shape: str = "field__lookup=value") -> list[tuple[str, str]]:
    """``name=value`` arguments as pairs, such as ``zpage.parse_lookups`` takes."""
    pairs = []
    for word in words or ():
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise zpage.InvalidQuery(f"Cannot read {word!r}. Write it as {shape}.")
        pairs.append((name, value))
    return pairs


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
