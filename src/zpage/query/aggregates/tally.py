"""Facets, and one aggregate by itself.

Both first count the keys of their field in a Counter, and hand over to an Aggregation only once columns are read, or
many keys. So a new process answers a small query, or one that the server has counted, without importing NumPy.
"""

from __future__ import annotations

import heapq
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from decimal import localcontext
from itertools import chain
from operator import mul
from typing import TYPE_CHECKING, Any

from zpage.errors import InvalidQuery
from zpage.indexes.registry import COUNTED_BY, SORTED_BY
from zpage.query.aggregates.terms import Aggregate, Avg, Bucket, Count, Max
from zpage.query.scan.reader import Reader
from zpage.storage.handle import View
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.types import EXACT, quotient, to_decimal

if TYPE_CHECKING:
    from zpage.query.aggregates.aggregation import Aggregation
    from zpage.query.scan.columns import Stretch

#: Up to this many keys, Python is the quicker.
_FEW_KEYS = 1000


def position_of(view: View, field: Field, action: str, as_numbers: bool = False) -> int:
    """Of the index to read a field from. A tag's codes are quicker to group by, and sort keys to compute with."""
    ordered = view.schema.find_index(field.name, SORTED_BY) if as_numbers else None
    is_packed = ordered and ordered.state == "ready" and ordered.position in view.layout.columns
    return (ordered if ordered and is_packed else view.schema.index(field, COUNTED_BY, action)).position


def field_of(view: View, aggregate: Aggregate) -> Field:
    field = view.schema.field(aggregate.field)
    if aggregate.needs_numbers and (field.many or field.type not in (*types.NUMBERS, types.BOOL)):
        raise InvalidQuery(
            f"Cannot {aggregate.action} {aggregate.field}: it is {field.type_name}, not a number.", field=field.name
        )
    return field


def largest(counts: dict[bytes, int], limit: int | None) -> dict[bytes, int]:
    """Highest first, and equal counts by key."""
    least = min(heapq.nlargest(limit, counts.values()), default=0) if limit else 0
    keys = sorted([key for key, count in counts.items() if count >= least] if least else counts)
    keys.sort(key=counts.__getitem__, reverse=True)
    return {key: counts[key] for key in keys[:limit]}


class _Tally(Reader):
    by_value = True

    def __init__(self, view: View, field: Field, position: int, most_keys: float) -> None:
        super().__init__(view)
        self._field, self._most_keys, self.fields = field, most_keys, {position: field}
        self._counts: Counter[Any] = Counter()
        self._aggregation: Aggregation | None = None

    @abstractmethod
    def _new_aggregation(self) -> Aggregation: ...

    def take(self, stretch: Stretch) -> None:
        self._aggregation = self._aggregation or self._new_aggregation()
        self._aggregation.take(stretch)

    def take_parts(self, parts: dict[int, list[Any]], rows: bytes) -> None:
        [column] = parts.values()
        if len(self._counts) + len(column) > self._most_keys:
            super().take_parts(parts, rows)
        else:
            self._counts.update(chain.from_iterable(filter(None, column)) if self._field.many else filter(None, column))

    def take_counts(self, counts: Mapping[bytes, int]) -> None:
        if len(self._counts) + len(counts) > self._most_keys:
            super().take_counts(counts)
        else:
            self._counts.update(counts)

    def _hand_over(self) -> Aggregation:
        aggregation = self._aggregation or self._new_aggregation()
        if self._counts:
            aggregation.take_counts(self._counts)
        return aggregation


class Facet(_Tally):
    def __init__(self, view: View, key: str | Bucket, limit: int | None) -> None:
        self._key, is_bucket = key, isinstance(key, Bucket)
        field = view.schema.field(key.field if isinstance(key, Bucket) else key)
        super().__init__(view, field, position_of(view, field, Count.action, is_bucket), 0 if is_bucket else math.inf)
        self._limit = None if is_bucket else limit
        if is_bucket:  # two items of a list may share a bucket, and then count once
            self._aggregation, self.by_value = self._new_aggregation(), not field.many

    def _new_aggregation(self) -> Aggregation:
        from zpage.query.aggregates.aggregation import Aggregation

        return Aggregation(self.view, [self._key], {"": Count()}, 2**63)

    def result(self) -> dict[Any, int]:
        """Values come largest count first, and buckets in their own order."""
        if not self._aggregation:
            kept, field = largest(self._counts, self._limit), self._field
            return dict(zip(map(field.unkey if field.aware else field.type.unkey, kept), kept.values(), strict=True))
        order = [] if isinstance(self._key, Bucket) else [("", True)]
        values, counts = self._hand_over().columns(order, self._limit, skips_none=True).values()
        return dict(zip(values, counts, strict=True))


class Single(_Tally):
    """A Sum, an Avg, a Min or a Max."""

    def __init__(self, view: View, aggregate: Aggregate) -> None:
        self._aggregate, field = aggregate, field_of(view, aggregate)
        position = position_of(view, field, aggregate.action, as_numbers=True)
        super().__init__(view, field, position, _FEW_KEYS * (1 if aggregate.needs_numbers else 100))

    def _new_aggregation(self) -> Aggregation:
        from zpage.query.aggregates.aggregation import Aggregation

        return Aggregation(self.view, [], {"": self._aggregate}, 1)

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
