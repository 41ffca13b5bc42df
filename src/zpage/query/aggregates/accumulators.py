"""Works out each aggregate, stretch by stretch. Nothing is rounded before the end."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from zpage.indexes.segments.arrays import Array, starts
from zpage.query.aggregates.groups import Groups, grown
from zpage.query.aggregates.sources import Source, magnitude, multiplied, to_decimal
from zpage.query.aggregates.terms import Aggregate, Avg, Percentile
from zpage.query.columns.stretch import Stretch
from zpage.values import types

_LEAST_FLOAT_EXPONENT = -1074


class Accumulator(ABC):
    """Aggregates of the same field share one, where they can."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def add(self, stretch: Stretch, groups: Groups, size: int) -> None:
        """``size`` is how many groups there are so far."""

    @abstractmethod
    def results(self, aggregate: Aggregate, size: int) -> list[Any]: ...


class Counts(Accumulator):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._counts = np.zeros(0, np.int64)

    def add(self, stretch: Stretch, groups: Groups, size: int) -> None:
        if self.source.is_packed:
            array, present, _ = self.source.numbers(stretch)
        else:
            present = np.fromiter(map(bool, self.source.keys(stretch)), bool, stretch.size)
            array = present[present]
        self._counts = grown(self._counts, size)
        self._counts[groups.slots] += groups.align(array, present)[0].counts

    def results(self, aggregate: Aggregate, size: int) -> list[Any]:
        return list(grown(self._counts, size).tolist())


class Sums(Accumulator):
    """Each total is a whole number of any size, times a power of the base that all share."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._kind = source.field.type
        self._base, self._exponent = 2 if self._kind is types.FLOAT else 10, 0
        self._totals, self._counts = np.zeros(0, object), np.zeros(0, np.int64)
        #: By group, the sum of its infinite values.
        self._infinite: dict[int, float] = {}

    def add(self, stretch: Stretch, groups: Groups, size: int) -> None:
        array, present, exponent = self.source.numbers(stretch)
        groups, array = groups.align(array, present)
        if not len(array):
            return
        self._totals, self._counts = grown(self._totals, size), grown(self._counts, size)
        self._counts[groups.slots] += groups.counts
        rows = len(array) if groups.weights is None else int(groups.weights.sum())
        if self._kind is types.FLOAT:
            self._add_floats(groups, array, 53 - rows.bit_length())
        else:
            fits = array.dtype != object and magnitude(array) * rows < 2**63
            self._add_wholes(groups, groups.sum(array if fits else array.astype(object)), exponent)

    def _add_wholes(self, groups: Groups, totals: Array, exponent: int) -> None:
        if exponent < self._exponent:
            self._totals *= self._base ** (self._exponent - exponent)
            self._exponent = exponent
        totals = totals.astype(object)
        shift = exponent - self._exponent
        self._totals[groups.slots] += totals * self._base**shift if shift else totals

    def _add_floats(self, groups: Groups, array: Array, bits: int) -> None:
        """Cuts the values, from the top, into whole numbers of so few bits that floats add them without rounding."""
        top = magnitude(array)
        if top == math.inf:
            is_infinite = np.isinf(array)
            slots = groups.slot_of_rows(len(array))[is_infinite].tolist()
            for slot, value in set(zip(slots, array[is_infinite].tolist(), strict=True)):
                self._infinite[slot] = self._infinite.get(slot, 0) + value
            array = np.where(is_infinite, 0, array)
            top = magnitude(array)
        while top:
            exponent = max(math.frexp(top)[1] - bits, _LEAST_FLOAT_EXPONENT)
            unit = math.ldexp(1, exponent)
            piece = array / unit
            np.trunc(piece, out=piece)
            self._add_wholes(groups, groups.sum(piece).astype(np.int64), exponent)
            piece *= unit
            array = np.subtract(array, piece, out=piece)
            top = magnitude(array)

    def results(self, aggregate: Aggregate, size: int) -> list[Any]:
        totals = grown(self._totals, size).tolist()
        if self._kind is types.DECIMAL:
            totals = [to_decimal(total, self._exponent) for total in totals]
        elif self._kind is types.FLOAT:
            divisor = 1 << -self._exponent
            totals = [_to_float(total, divisor) for total in totals]
            for slot, total in self._infinite.items():
                totals[slot] = total
        if not isinstance(aggregate, Avg):
            return list(totals)
        counts = grown(self._counts, size).tolist()
        if self._kind is types.FLOAT:
            return [total / count if count else None for total, count in zip(totals, counts, strict=True)]
        return list(map(_quotient, totals, counts))


def _to_float(total: int, divisor: int) -> float:
    try:
        return total / divisor  # correctly rounded
    except OverflowError:
        return math.inf if total > 0 else -math.inf


def _quotient(total: int | Decimal, count: int) -> float | Decimal | None:
    if not count:
        return None
    if isinstance(total, Decimal) or abs(total) > count << 53:
        return Context(prec=max(28, len(Decimal(total).as_tuple().digits))).divide(total, count)
    return total / count


class Extremes(Accumulator):
    def __init__(self, source: Source, is_greatest: bool) -> None:
        super().__init__(source)
        self._choose = max if is_greatest else min
        self._function: np.ufunc = np.maximum if is_greatest else np.minimum
        self._labels: dict[int, Any] = {}

    def add(self, stretch: Stretch, groups: Groups, size: int) -> None:
        source, choose, exponent = self.source, self._choose, 0
        if source.is_packed:
            array, present, exponent = source.numbers(stretch)
        else:
            keys = source.keys(stretch)
            if source.field.many and not stretch.weights:
                keys = [part and choose(part) for part in keys]
            present, array = np.fromiter(map(bool, keys), bool, len(keys)), np.array(list(filter(None, keys)), object)
        groups, array = groups.align(array, present)
        if len(array):
            has_rows, known = groups.counts > 0, self._labels
            found = groups.extreme(self._function, array)[has_rows]
            labels = source.labels(found, exponent) if source.is_packed else found.tolist()
            for slot, label in zip(groups.slots[has_rows].tolist(), labels, strict=True):
                known[slot] = choose(known[slot], label) if slot in known else label

    def results(self, aggregate: Aggregate, size: int) -> list[Any]:
        return self.source.values(list(map(self._labels.get, range(size))))


class Ranks(Accumulator):
    """Keeps every value, and sorts them by group at the end."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._pieces: list[tuple[Array, Array, int]] = []
        self._sorted: tuple[Array, Array, int] | None = None

    def add(self, stretch: Stretch, groups: Groups, size: int) -> None:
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
        numerator, whole = (Fraction(str(types.number(aggregate.percent))) / 100).as_integer_ratio()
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
        return _quotient(to_decimal(total, exponent) if self.source.field.type is types.DECIMAL else total, whole)
