"""Facets, and one aggregate by itself.

Both first count the keys of their field in a Counter, and hand over to an Aggregation only once cells arrive, or many
keys. So a small answer, and one that the server has counted, do not wait for NumPy to be imported or to warm up.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import Counter
from contextlib import suppress
from decimal import localcontext
from itertools import chain
from operator import mul
from typing import TYPE_CHECKING, Any

from zpage.errors import InvalidQuery
from zpage.indexes.kind import ID
from zpage.indexes.registry import COUNTED_BY, SORTED_BY
from zpage.query.aggregates.exact import EXACT, quotient, to_decimal
from zpage.query.aggregates.terms import Aggregate, Avg, Bucket, Count, Max
from zpage.query.columns.reading import largest
from zpage.query.columns.stretch import Reader, Stretch
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field

if TYPE_CHECKING:
    from zpage.query.aggregates.aggregation import Aggregation

#: For the types whose keys a script can cut from the front of a member.
_KEY_BYTES = {types.INT: 0, types.FLOAT: len(types.FLOAT.key(0.0))}
#: Up to this many keys, Python is the quicker.
_FEW_KEYS = 1000


def position_of(view: View, field: Field, action: str, as_numbers: bool = False) -> int:
    """Of the index to read a field from. A tag's codes are quicker to group by, and sort keys to compute with."""
    ordered = view.schema.find_index(field.name, SORTED_BY) if as_numbers else None
    is_packed = ordered and ordered.state == "ready" and ordered.position in view.layout.columns
    return (ordered if ordered and is_packed else view.schema.index(field, COUNTED_BY, action)).position


def go_by_value(reader: Reader, field: Field) -> None:
    reader.by_value, reader.key_bytes = True, _KEY_BYTES.get(field.type)
    reader.bears_writes = field.many or reader.positions == [ID]  # a list counts under several keys anyway


def field_of(view: View, aggregate: Aggregate) -> Field:
    field = view.schema.field(aggregate.field)
    if aggregate.needs_numbers and (field.many or field.type not in (*types.NUMBERS, types.BOOL)):
        raise InvalidQuery(
            f"Cannot {aggregate.action} {aggregate.field}: it is {field.type_name}, not a number.", field=field.name
        )
    return field


class _Tally(Reader):
    def __init__(self, view: View, field: Field, position: int, most_keys: float) -> None:
        self._view, self._field, self._most_keys = view, field, most_keys
        self.positions, self.has_lists = [position], field.many
        go_by_value(self, field)
        self.clear()

    def clear(self) -> None:
        self._counts: Counter[Any] = Counter()
        self._aggregation: Aggregation | None = None

    @abstractmethod
    def _new_aggregation(self) -> Aggregation: ...

    def take(self, stretch: Stretch) -> None:
        parts, counts = stretch.parts.get(self.positions[0]), self._counts
        if parts is None or len(counts) + stretch.size > self._most_keys:
            self._aggregation = self._aggregation or self._new_aggregation()
            self._aggregation.take(stretch)
        elif stretch.weights:
            counts.update(dict(zip(parts, stretch.weights, strict=True)))
        else:
            counts.update(chain.from_iterable(filter(None, parts)) if self.has_lists else filter(None, parts))

    def _hand_over(self) -> Aggregation:
        aggregation, counts = self._aggregation or self._new_aggregation(), self._counts
        if counts:
            aggregation.take(Stretch(len(counts), parts={self.positions[0]: list(counts)}, weights=[*counts.values()]))
        return aggregation


class Facet(_Tally):
    def __init__(self, view: View, key: str | Bucket, limit: int | None) -> None:
        self._key, is_bucket = key, isinstance(key, Bucket)
        field = view.schema.field(key.field if isinstance(key, Bucket) else key)
        super().__init__(view, field, position_of(view, field, Count.action, is_bucket), 0 if is_bucket else math.inf)
        if is_bucket:  # two items of a list may share a bucket, and then count once
            self._aggregation, self.by_value = self._new_aggregation(), not field.many
        else:
            self.limit = limit

    def _new_aggregation(self) -> Aggregation:
        from zpage.query.aggregates.aggregation import Aggregation

        return Aggregation(self._view, [self._key], {"": Count()}, 2**63)

    def result(self) -> dict[Any, int]:
        """Values come largest count first, and buckets in their own order."""
        if not self._aggregation:
            kept, field = largest(self._counts, self.limit), self._field
            return dict(zip(map(field.unkey if field.aware else field.type.unkey, kept), kept.values(), strict=True))
        order = [] if isinstance(self._key, Bucket) else [("", True)]
        values, counts = self._hand_over().columns(order, self.limit, skips_none=True).values()
        return dict(zip(values, counts, strict=True))


class Single(_Tally):
    """A Sum, an Avg, a Min or a Max."""

    def __init__(self, view: View, aggregate: Aggregate) -> None:
        self._aggregate, field = aggregate, field_of(view, aggregate)
        position = position_of(view, field, aggregate.action, as_numbers=True)
        super().__init__(view, field, position, _FEW_KEYS * (1 if aggregate.needs_numbers else 100))

    def _new_aggregation(self) -> Aggregation:
        from zpage.query.aggregates.aggregation import Aggregation

        return Aggregation(self._view, [], {"": self._aggregate}, 1)

    def result(self) -> Any:
        counts, aggregate = self._counts, self._aggregate
        if not self._aggregation:
            if not aggregate.needs_numbers:
                return self._field.unkey((max if isinstance(aggregate, Max) else min)(counts)) if counts else None
            if (total := self._total()) is not None:
                return quotient(total, counts.total()) if isinstance(aggregate, Avg) else total
        return self._hand_over().columns([], None)[""][0]

    def _total(self) -> Any:
        kind, counts = self._field.type, self._counts
        if kind is not types.FLOAT:
            with localcontext(EXACT):
                total = sum(map(mul, map(kind.unkey, counts), counts.values()))
            return to_decimal(total) if kind is types.DECIMAL else total
        if counts.total() <= _FEW_KEYS:
            with suppress(OverflowError, ValueError):  # the sum is infinite, or both infinities are there
                return math.fsum(map(kind.unkey, counts.elements()))
        return None
