"""The options that commands share, and the connection that ``--url`` names."""

import csv
import os
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Annotated, Any, TypeAlias

import typer

import zpage


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


#: The values of an option that may be given several times.
Words: TypeAlias = list[str] | None


def option(metavar: str, help: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, **settings)


def repeatable(metavar: str, help: str, *flags: str) -> Any:
    return option(metavar, f"{help} Repeatable.", *flags)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


_URL_HELP = "A Redis URL, or a folder for the embedded server. Default: a folder in your user data."
UrlOption = Annotated[str | None, option("URL", _URL_HELP, "--url", envvar="ZPAGE_URL")]
FormatOption = Annotated[Format, typer.Option(help="How to print the result.")]
NameArgument = Annotated[str, argument("NAME", "The collection.")]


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


def names(words: Words, fields: Collection[str] = ()) -> list[str]:
    """Each word is the name of one of the ``fields``, or else a CSV row, in which a name with a comma is quoted."""
    found = []
    try:
        for word in words or ():
            found += [word] if word.removeprefix("-") in fields else next(csv.reader([word], skipinitialspace=True))
    except csv.Error:
        raise zpage.InvalidQuery(f"Cannot read {words}. Separate the fields with commas.") from None
    return found
