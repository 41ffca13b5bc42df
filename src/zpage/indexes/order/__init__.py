"""The ordered index: a sorted set of keys, with bitmaps that say where each row stands in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from zpage.indexes.kind import ID, ColumnLayout, IndexKind, Marker, Operands, StoredIndex, is_comparable, key_function
from zpage.indexes.nodes import BYTES_PER_VALUE, AnyKey, Leaf, Node, Not
from zpage.values.fields import Field
from zpage.values.types import PAST

#: Equality, ``in``, ranges, ``isnull`` and ``order_by``.
Sort = Marker("Sort")

#: The bytes in a cell of each type (see cells.lua). Strings have no fixed width, and so no column.
_WIDTHS = {"int": 8, "decimal": 8, "float": 8, "datetime": 8, "date": 4, "bool": 1}
_COLUMNS = {name: ColumnLayout(name, width) for name, width in _WIDTHS.items()}


@dataclass
class Span(Leaf):
    """The key is at least ``low`` and, if there is a ``high``, below that. With neither, the row has a value."""

    low: bytes = b""
    high: bytes | None = None

    op, folder, effort, merges_under = "span", "order", 1, "and"

    @classmethod
    def merge(cls, nodes: Sequence[Self]) -> Self:
        highs = [node.high for node in nodes if node.high]
        return cls(nodes[0].position, max(node.low for node in nodes), min(highs, default=None))

    def weight(self) -> int:
        return 1 + len(self.low) // BYTES_PER_VALUE


class Among(AnyKey):
    op, folder, weight_per_step = "among", "order", 1500


def with_ids(id_keys: Sequence[bytes]) -> Node:
    return Among.of(ID, id_keys)


class SortIndex(IndexKind):
    name, marker, folder = "sort", Sort, "order"
    lookups = ("eq", "in", "gt", "gte", "lt", "lte", "isnull")
    sorts, counts, row_us = 1, 2, 4

    def suits(self, fields: Sequence[Field]) -> bool:
        return is_comparable(fields[0]) and not fields[0].many

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        return fields[0].keys(columns[0], key_function(fields[0]))

    def column(self, fields: Sequence[Field]) -> ColumnLayout | None:
        return _COLUMNS.get(fields[0].type.name)

    def plan(self, index: StoredIndex, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        if lookup == "isnull":
            return Not((Span(index.position),))
        if lookup == "in":
            return Among.of(index.position, operands.exact_keys(field, value))
        key, side = operands.locate(field, value)
        is_past_key = side > 0 or (side == 0 and lookup in ("gt", "lte"))
        bound = key + PAST if is_past_key else key
        return Span(index.position, low=bound) if lookup in ("gt", "gte") else Span(index.position, high=bound)
