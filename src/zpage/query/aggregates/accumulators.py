"""Works out each aggregate, stretch by stretch. Nothing is rounded before the end."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any

import numpy as np

from zpage.indexes.segments.arrays import Array, starts
from zpage.query.aggregates.groups import GroupedRows, grown
from zpage.query.aggregates.sources import Source
from zpage.query.aggregates.terms import Aggregate, Percentile
from zpage.query.scan.columns import Stretch
from zpage.query.scan.numbers import multiplied
from zpage.values import types
from zpage.values.exact import quotient, to_decimal, to_fraction


class Accumulator(ABC):
    """Aggregates of the same field share one, where they can."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def add(self, stretch: Stretch, groups: GroupedRows, size: int) -> None:
        """``size`` is how many groups there are so far."""

    @abstractmethod
    def results(self, aggregate: Aggregate, size: int) -> list[Any]: ...


class Counts(Accumulator):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._counts = np.zeros(0, np.int64)

    def add(self, stretch: Stretch, groups: GroupedRows, size: int) -> None:
        present = stretch[self.source.position].present
        array = np.empty(stretch.size if present is None else np.count_nonzero(present), bool)
        self._counts = grown(self._counts, size)
        self._counts[groups.slots] += groups.align(array, present)[0].counts

    def results(self, aggregate: Aggregate, size: int) -> list[Any]:
        return list(grown(self._counts, size).tolist())


class Extremes(Accumulator):
    def __init__(self, source: Source, is_greatest: bool) -> None:
        super().__init__(source)
        self._choose = max if is_greatest else min
        self._function: np.ufunc = np.maximum if is_greatest else np.minimum
        self._labels: dict[int, Any] = {}

    def add(self, stretch: Stretch, groups: GroupedRows, size: int) -> None:
        array, present, labels_of = self.source.comparable(stretch, self._function)
        groups, array = groups.align(array, present)
        if len(array):
            has_rows, known = groups.counts > 0, self._labels
            labels = labels_of(groups.extreme(self._function, array)[has_rows])
            for slot, label in zip(groups.slots[has_rows].tolist(), labels, strict=True):
                known[slot] = self._choose(known[slot], label) if slot in known else label

    def results(self, aggregate: Aggregate, size: int) -> list[Any]:
        return self.source.values(list(map(self._labels.get, range(size))))


class Ranks(Accumulator):
    """Keeps every value, and sorts them by group at the end."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._pieces: list[tuple[Array, Array, int]] = []
        self._sorted: tuple[Array, Array, int] | None = None

    def add(self, stretch: Stretch, groups: GroupedRows, size: int) -> None:
        array, present, exponent = self.source.numbers(stretch)
        groups, array = groups.align(array, present)
        self._pieces.append((groups.slot_of_rows(len(array)), array, exponent))

    def _sort(self, size: int) -> tuple[Array, Array, int]:
        """The values, how many each group has, and their exponent."""
        exponent = min(own for _, _, own in self._pieces)
        slots = np.concatenate([slots for slots, _, _ in self._pieces])
        values = np.concatenate([multiplied(array, 10 ** (own - exponent)) for _, array, own in self._pieces])
        self._pieces.clear()
        counts = np.bincount(slots, minlength=size)
        if size > 1:
            values = values[np.argsort(slots, kind="stable")]
        for start, count in zip(starts(counts).tolist(), counts.tolist(), strict=True):
            values[start : start + count].sort()
        return values, counts, exponent

    def results(self, aggregate: Aggregate, size: int) -> list[Any]:
        assert isinstance(aggregate, Percentile)
        if not (self._sorted or self._pieces):
            return [None] * size
        values, counts, exponent = self._sorted = self._sorted or self._sort(size)
        numerator, whole = (to_fraction(aggregate.percent) / 100).as_integer_ratio()
        results: list[Any] = []
        for start, count in zip(starts(counts).tolist(), counts.tolist(), strict=True):
            rank, part = divmod((count - 1) * numerator, whole)
            pair = values[start + rank : start + rank + 1 + bool(part)].tolist() if count else []
            results.append(self._between(pair[0], pair[-1], part, whole, exponent) if pair else None)
        return results

    def _between(self, low: Any, high: Any, part: int, whole: int, exponent: int) -> Any:
        if isinstance(low, float):
            if low == high or math.isinf(low) or math.isinf(high):
                return low if low == high else low + high
            return float((Fraction(low) * (whole - part) + Fraction(high) * part) / whole)
        total = low * (whole - part) + high * part
        return quotient(to_decimal(total, exponent) if self.source.field.type is types.DECIMAL else total, whole)
