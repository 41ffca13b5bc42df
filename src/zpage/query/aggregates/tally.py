"""Facets: the groups of one field with their counts. Keys that the server has counted or listed need no NumPy."""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING, Any

from zpage.indexes.kind import ID
from zpage.indexes.registry import COUNTED_BY, SORTED_BY
from zpage.query.aggregates.terms import Bucket, Count
from zpage.query.columns.reading import largest
from zpage.query.columns.stretch import Reader, Stretch
from zpage.storage.view import View
from zpage.values import limits, types
from zpage.values.fields import Field

if TYPE_CHECKING:
    from zpage.query.aggregates.aggregation import Aggregation

#: For the types whose keys a script can cut from the front of a member.
_KEY_BYTES = {types.INT: 0, types.FLOAT: len(types.FLOAT.key(0.0))}


def position_of(view: View, field: Field, action: str, as_numbers: bool = False) -> int:
    """Of the index to read a field from. A tag's codes are quicker to group by, and sort keys to compute with."""
    ordered = view.schema.find_index(field.name, SORTED_BY) if as_numbers else None
    is_packed = ordered and ordered.state == "ready" and ordered.position in view.layout.columns
    return (ordered if ordered and is_packed else view.schema.index(field, COUNTED_BY, action)).position


def go_by_value(reader: Reader, field: Field) -> None:
    reader.by_value, reader.key_bytes = True, _KEY_BYTES.get(field.type)
    reader.bears_writes = field.many or reader.positions == [ID]  # a list counts under several keys anyway


class Tally(Reader):
    def __init__(self, view: View, key: str | Bucket, limit: int | None) -> None:
        self._view, self._key, self._limit = view, key, limit
        self._field = view.schema.field(key.field if isinstance(key, Bucket) else key)
        self.has_lists = self._field.many
        self.clear()
        if self._aggregation:
            self.positions = self._aggregation.positions
        else:
            self.positions, self.limit = [position_of(view, self._field, "count the values of")], limit
        if not self._aggregation or self._aggregation.by_value:
            go_by_value(self, self._field)

    def clear(self) -> None:
        self._counts: Counter[Any] = Counter()
        self._aggregation = self._new_aggregation(limits.GROUPS) if isinstance(self._key, Bucket) else None

    def _new_aggregation(self, max_groups: int) -> Aggregation:
        from zpage.query.aggregates.aggregation import Aggregation

        return Aggregation(self._view, [self._key], {"": Count()}, max_groups)

    def take(self, stretch: Stretch) -> None:
        parts = stretch.parts.get(self.positions[0])
        if parts is None or isinstance(self._key, Bucket):
            self._aggregation = self._aggregation or self._new_aggregation(2**63)
            self._aggregation.take(stretch)
        elif stretch.weights:
            self._counts.update(dict(zip(parts, stretch.weights, strict=True)))
        else:
            self._counts.update(chain.from_iterable(filter(None, parts)) if self.has_lists else parts)
        self._partition = stretch.partition

    def result(self) -> dict[Any, int]:
        """Values come largest count first, and buckets in their own order."""
        counts, field = self._counts, self._field
        counts.pop(False, None)
        if not self._aggregation:
            kept = largest(counts, self._limit)
            return dict(zip(map(field.unkey if field.aware else field.type.unkey, kept), kept.values(), strict=True))
        if counts:
            parts = {self.positions[0]: list(counts)}
            self._aggregation.take(Stretch(self._partition, len(counts), parts=parts, weights=list(counts.values())))
        is_bucket = isinstance(self._key, Bucket)
        order, limit = ([], None) if is_bucket else ([("", True)], self._limit)
        values, sizes = self._aggregation.columns(order, limit, skips_none=True).values()
        return dict(zip(values, sizes, strict=True))
