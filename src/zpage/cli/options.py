"""The options that commands share, and the connection that ``--url`` names."""

import os
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any

import typer

import zpage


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
