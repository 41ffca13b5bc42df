"""Works out each aggregate, stretch by stretch. Nothing is rounded before the end."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any

import numpy as np

from zpage.indexes.segments.arrays import Array, starts
from zpage.query.aggregates.classes import GroupedRows, grown
from zpage.query.aggregates.sources import Source
from zpage.query.aggregates.terms import Aggregate, Avg, Percentile
from zpage.query.scan.columns import Stretch
from zpage.query.scan.numbers import magnitude, multiplied
from zpage.values import types
from zpage.values.types import quotient, to_decimal, to_fraction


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


_FLOAT_BITS, _LEAST_EXPONENT = 53, -1074
#: Below this, a piece can be rounded and added up without overflowing.
_HUGE_EXPONENT = 900
#: A float is cut into pieces of at most this many bits, which leaves room to add up a stretch of them.
_PIECE_BITS = 35


class Sums(Accumulator):
    """A sum is kept as a few whole numbers, each times a power of two (for floats) or of ten."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._kind = source.field.type
        self._counts = np.zeros(0, np.int64)
        #: By exponent: each group's whole number, and a bound on them all. Past 64 bits they are Python's.
        self._wholes: dict[int, Array] = {}
        self._bounds: dict[int, int] = {}
        #: By group, the sum of its infinite values.
        self._infinite: dict[int, float] = {}

    def add(self, stretch: Stretch, groups: GroupedRows, size: int) -> None:
        array, present, exponent = self.source.numbers(stretch)
        groups, array = groups.align(array, present)
        if not len(array):
            return
        self._counts = grown(self._counts, size)
        self._counts[groups.slots] += groups.counts
        rows = len(array) if groups.weights is None else int(groups.weights.sum())
        if self._kind is types.FLOAT:
            self._add_floats(groups, array, rows)
        else:
            bound = magnitude(array) * rows
            self._add_wholes(groups, groups.sum(array if bound < 2**63 else array.astype(object)), exponent, bound)

    def _add_wholes(self, groups: GroupedRows, totals: Array, exponent: int, bound: int) -> None:
        bound = self._bounds[exponent] = self._bounds.get(exponent, 0) + bound
        size, dtype = len(self._counts), np.int64 if bound < 2**63 else object
        wholes = self._wholes.get(exponent)
        wholes = np.zeros(size, dtype) if wholes is None else grown(wholes, size).astype(dtype, copy=False)
        wholes[groups.slots] += totals.astype(dtype, copy=False)
        self._wholes[exponent] = wholes

    def _add_floats(self, groups: GroupedRows, array: Array, rows: int) -> None:
        """Cuts the values, from the top, into whole numbers of so few bits that floats add them without rounding."""
        top, bits = magnitude(array), min(_PIECE_BITS, _FLOAT_BITS - rows.bit_length())
        if top == math.inf:
            is_infinite = np.isinf(array)
            slots = groups.slot_of_rows(len(array))[is_infinite].tolist()
            for slot, value in set(zip(slots, array[is_infinite].tolist(), strict=True)):
                self._infinite[slot] = self._infinite.get(slot, 0) + value
            array = np.where(is_infinite, 0, array)
            top = magnitude(array)
        while top:
            exponent = math.frexp(top)[1] - bits
            exponent += (next(iter(self._wholes), exponent + 1) - exponent) % bits  # to share earlier stretches' cuts
            exponent = min(max(exponent, _LEAST_EXPONENT), 1023)
            if exponent < _HUGE_EXPONENT:
                # Adding a number whose last bit is worth one unit rounds each value to whole units.
                rounder = math.ldexp(1.5, exponent + _FLOAT_BITS - 1)
                piece = array + rounder
                piece -= rounder
                wholes = np.ldexp(groups.sum(piece), -exponent)
            else:
                piece = np.trunc(np.ldexp(array, -exponent))
                wholes, piece = groups.sum(piece), np.ldexp(piece, exponent)
            self._add_wholes(groups, wholes.astype(np.int64), exponent, rows << bits)
            if (array == piece).all():
                break
            array = np.subtract(array, piece, out=piece)
            top = magnitude(array)

    def _totals(self, size: int, base: int) -> tuple[list[int], int]:
        """Each group's sum as one whole number, and the exponent of them all."""
        least = min([0, *self._wholes])
        totals: Any = 0
        for exponent, wholes in self._wholes.items():
            wholes = grown(wholes, size)
            is_alone = exponent == least and len(self._wholes) == 1
            totals = wholes if is_alone else totals + wholes.astype(object) * base ** (exponent - least)
        return totals.tolist() if self._wholes else [0] * size, least

    def _floats(self, size: int) -> Array:
        pieces = [(grown(wholes, size), exponent) for exponent, wholes in self._wholes.items()]
        if len(pieces) <= 2 and all(
            exponent < _HUGE_EXPONENT and magnitude(it) < 2**_FLOAT_BITS for it, exponent in pieces
        ):
            # Each is a float as it stands, and one addition rounds once.
            totals: Array = sum((it.astype(float) * math.ldexp(1, exponent) for it, exponent in pieces), np.zeros(size))
        else:
            wholes, exponent = self._totals(size, 2)
            totals = np.array([_to_float(whole, 1 << -exponent) for whole in wholes], float)
        for slot, total in self._infinite.items():
            totals[slot] = total
        return totals

    def results(self, aggregate: Aggregate, size: int) -> list[Any]:
        counts = grown(self._counts, size)
        if self._kind is types.FLOAT:
            if not isinstance(aggregate, Avg):
                return list(self._floats(size).tolist())
            means = self._floats(size) / np.maximum(counts, 1)
            if overflowed := set(np.flatnonzero(np.isinf(means)).tolist()) - self._infinite.keys():
                wholes, exponent = self._totals(size, 2)
                for slot in overflowed:
                    means[slot] = wholes[slot] / (int(counts[slot]) << -exponent)
            return list((means if counts.all() else np.where(counts, means.astype(object), np.array(None))).tolist())
        wholes, exponent = self._totals(size, 10)
        totals: list[Any] = [to_decimal(it, exponent) for it in wholes] if self._kind is types.DECIMAL else wholes
        return list(map(quotient, totals, counts.tolist())) if isinstance(aggregate, Avg) else totals


def _to_float(whole: int, divisor: int) -> float:
    try:
        return whole / divisor  # correctly rounded
    except OverflowError:
        return math.inf if whole > 0 else -math.inf
