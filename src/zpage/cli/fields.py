"""The options that choose types and indexes, and how a collection's fields are shown."""

from collections.abc import Iterable
from typing import Annotated, Any

import zpage
from zpage.cli.options import repeatable

TagOption = Annotated[list[str] | None, repeatable("--tag", "COL", "Index for equality and facets.")]
SortOption = Annotated[list[str] | None, repeatable("--sort", "COL", "Index for ranges and sorting.")]
TextOption = Annotated[list[str] | None, repeatable("--text", "COL", "Index for text search.")]
UniqueOption = Annotated[list[str] | None, repeatable("--unique", "COL", "Allow each value only once.")]
TypeOption = Annotated[
    list[str] | None,
    repeatable(
        "--type",
        "COL=TYPE",
        "Set a type: str, int, float, decimal, bool, date, datetime, list, json or bytes.",
    ),
]


def field_rows(collection: zpage.Collection[Any]) -> Iterable[dict[str, Any]]:
    return [
        {
            "field": field.name,
            "type": f"list of {field.kind}" if field.many else field.kind,
            "indexes": " ".join(field.markers).lower(),
        }
        for field in collection.describe().fields
    ]
