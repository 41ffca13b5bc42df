"""The compound index: one sorted set that holds every row in the order of several fields. It has no bitmaps.

It has no part of its own in an entry. The server joins its key from the parts of its *sources*, which are its
fields' own indexes, so a write that brings only some of the fields updates it without reading the others.

A key has, for each field, ``HAS_VALUE`` and the value's key, or one byte for None. The last field is never
inverted, so that ties by id follow its direction: if it descends, the whole set is meant to be read backwards.
The other fields are inverted where their direction differs from it. members.lua makes the same keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from zpage.indexes.kind import IndexKind, Marker, is_comparable
from zpage.values.fields import Field

#: None is put below or above the values, so that it comes last in the direction in which the set is read.
NONE_BELOW, HAS_VALUE, NONE_ABOVE = b"\x01", b"\x02", b"\x03"


@dataclass(frozen=True)
class CompoundIndex(IndexKind):
    #: The position of each field's source, negative where the field descends.
    sources: tuple[int, ...] = ()

    name, folder, row_us = "compound", "compound", 4
    marker = Marker("Index")

    def settings(self) -> dict[str, Any]:
        return {"sources": self.sources}

    def with_settings(self, settings: dict[str, Any]) -> Self:
        return type(self)(tuple(settings["sources"]))

    def suits(self, fields: Sequence[Field]) -> bool:
        return all(is_comparable(field) and not field.many for field in fields)

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        return [False] * len(columns[0])


class UniqueCompoundIndex(CompoundIndex):
    name, row_us, is_unique = "unique compound", 10, True
