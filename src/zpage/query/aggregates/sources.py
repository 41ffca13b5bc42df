"""A field as an aggregate reads it from a stretch.

Until the end, a value is known by its *label*, which sorts as the value does and is quick to make: a number where
its column holds numbers (days, or microseconds since 1970, for times), and otherwise the value's key.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any, TypeAlias

import numpy as np

from zpage.indexes.segments.arrays import Array, starts
from zpage.query.scan.columns import Keys, Stretch, holds_numbers
from zpage.query.scan.numbers import Numbers, from_keys
from zpage.storage.handle import View
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.types import to_decimal

EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)

Labeller: TypeAlias = Callable[[Array], list[Any]]


class Source:
    """A field, and the index that it is read from."""

    def __init__(self, view: View, field: Field, position: int) -> None:
        self.field, self.position = field, position
        self.has_numbers = holds_numbers(view, position, field)

    def numbers(self, stretch: Stretch) -> Numbers:
        """Of any type but text. A list gives a number for each of its items."""
        found: Numbers | Keys = stretch[self.position]
        if isinstance(found, Numbers):
            return found
        present = None if found.present is None else found.codes > 0
        places, keys = (found if present is None else found._replace(codes=found.codes[present])).used()
        numbers = from_keys(self.field.type, keys)
        return Numbers(numbers.array.take(places), present, numbers.exponent)

    def comparable(self, stretch: Stretch, choose: np.ufunc) -> tuple[Array, Array | None, Labeller]:
        """An array that sorts as the values do, which rows have one, and what labels the array's items.

        ``choose`` picks one item of a list.
        """
        found: Numbers | Keys = stretch[self.position]
        if isinstance(found, Numbers):
            return found.array, found.present, lambda items: self.labels(items, found.exponent)
        places, keys = found.used()
        keys[0] = keys[0] or b""
        in_order = sorted(range(len(keys)), key=keys.__getitem__)
        ranks = np.argsort(in_order).take(places)
        ranks = ranks if found.lengths is None else choose.reduceat(ranks, starts(found.lengths))
        ranks = ranks if found.present is None else ranks[found.present]
        return ranks, found.present, lambda items: [keys[in_order[rank]] for rank in items.tolist()]

    def labels(self, array: Array, exponent: int) -> list[Any]:
        """Of items that ``numbers`` gave."""
        items: list[Any] = array.tolist()
        return [to_decimal(item, exponent) for item in items] if self.field.type is types.DECIMAL else items

    def values(self, labels: list[Any]) -> list[Any]:
        if self.field.type is types.STR and None not in labels and b"\1" not in (joined := b"".join(labels)):
            return joined.decode().split("\0")[:-1]  # each key ends in a NUL, and none has an escape
        convert = self._converter()
        return [None if label is None else convert(label) for label in labels] if convert else labels

    def _converter(self) -> Callable[[Any], Any] | None:
        field = self.field
        if not self.has_numbers:
            return field.unkey if field.aware else field.type.unkey
        if field.type is types.DATETIME:
            return types.aware_time if field.aware else lambda label: EPOCH + label * MICROSECOND
        return date.fromordinal if field.type is types.DATE else bool if field.type is types.BOOL else None
