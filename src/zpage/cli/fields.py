"""The options that choose types and indexes, and how a collection's fields are shown."""

import csv
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import zpage
from zpage.cli.options import names, repeatable, split_pairs

TagOption = Annotated[list[str] | None, repeatable("--tag", "COL", "Index for equality and facets.")]
SortOption = Annotated[list[str] | None, repeatable("--sort", "COL", "Index for ranges and sorting.")]
TextOption = Annotated[list[str] | None, repeatable("--text", "COL", "Index for contains, startswith and words.")]
SearchOption = Annotated[
    list[str] | None,
    repeatable(
        "--search",
        "COL",
        "Index for ranked search. A weight or a language may follow: title=3, body=french, name=chinese,2.",
    ),
]
GeoOption = Annotated[
    list[str] | None, repeatable("--geo", "COL", "Index points, latitude first, for near, inside and distance.")
]
PairedGeoOption = Annotated[
    list[str] | None,
    repeatable("--geo", "COL", "Index points for near, inside and distance. location=lat,lon joins two columns."),
]
UniqueOption = Annotated[list[str] | None, repeatable("--unique", "COL", "Allow each value only once.")]
TypeOption = Annotated[
    list[str] | None,
    repeatable(
        "--type",
        "COL=TYPE",
        "Set a type: str, int, float, decimal, bool, date, datetime, list, json, point or bytes.",
    ),
]


def type_settings(words: Iterable[str] | None) -> dict[str, str]:
    """The values of ``--type``. A column's name may have an ``=`` of its own."""
    pairs = (f"{name}={rest}".rpartition("=") for name, rest in split_pairs(words, "COL=TYPE"))
    return {name: type_name for name, _, type_name in pairs}


def place_settings(words: Iterable[str] | None) -> dict[str, list[str]]:
    """The values of ``--geo``, as the columns that each is made from, if any."""
    return {name: names([pair]) if pair else [] for name, _, pair in (word.partition("=") for word in words or ())}


def search_settings(words: Iterable[str] | None) -> dict[str, dict[str, Any]]:
    """The values of ``--search``, as each column's arguments for ``Search``."""
    columns: dict[str, dict[str, Any]] = {}
    for word in words or ():
        name, _, given = word.rpartition("=") if "=" in word else (word, "", "")
        settings = columns.setdefault(name, {})
        for key, value in map(_setting, given.lower().replace(",", " ").split()):
            if settings.setdefault(key, value) != value:
                raise zpage.InvalidQuery(f"--search gives {name} more than one {key}. Write it as {name}=french,3.")
    return columns


def _setting(word: str) -> tuple[str, float | str | None]:
    for number in (int, float):
        with suppress(ValueError):
            return "weight", number(word)
    return "language", None if word == "none" else word


def compound_indexes(words: Iterable[str] | None, unique: bool = False) -> list[zpage.Index]:
    """Each word is one row of CSV, so that a name with a comma can be quoted."""
    return [zpage.Index(*next(csv.reader(word.splitlines()), ()), unique=unique) for word in words or ()]


def field_rows(collection: zpage.Collection[Any]) -> Iterable[dict[str, Any]]:
    described = collection.describe()
    compounds = [
        {"field": ",".join(index.fields), "type": "", "indexes": "unique-index" if index.unique else "index"}
        for index in described.indexes
    ]
    return [
        {
            "field": field.name,
            "type": f"list of {field.kind}" if field.many else field.kind,
            "indexes": _indexes(field),
        }
        for field in (*described.fields, *described.paths)
    ] + compounds


def _indexes(field: zpage.FieldDescription) -> str:
    """The markers, with the settings of ``Search`` spelled as ``--search`` takes them."""
    from zpage.files.inference.annotations import search_marker  # slow to import, and a listing does not need it

    marker, usual = search_marker(field.annotation) or zpage.Search, zpage.Search
    settings = [str(marker.language)] * (marker.language != usual.language)
    settings += [f"{marker.weight:g}"] * (marker.weight != usual.weight)
    shown = [f"{name}={','.join(settings)}" if name == usual.name and settings else name for name in field.markers]
    return " ".join(shown).lower()
