"""The things to group by: a field's values, or buckets of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import timedelta
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from zpage.indexes.segments.arrays import Array
from zpage.query.aggregates.calendar import Calendar
from zpage.query.aggregates.classes import Classes, distinct, of_table, with_none
from zpage.query.aggregates.sources import Source
from zpage.query.aggregates.terms import Bucket
from zpage.query.scan.columns import Keys, Stretch
from zpage.query.scan.numbers import Numbers, from_keys, magnitude, multiplied
from zpage.values import limits, types
from zpage.values.fields import ZonesUndecided, brief
from zpage.values.types import to_decimal, to_fraction

_TIMES = (types.DATE, types.DATETIME)


class Dimension:
    """By a field's own values."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def classes(self, stretch: Stretch) -> tuple[Classes, Array | None]:
        """For a list field a row has several, one after the other, and it also returns how many."""
        source, found = self.source, stretch[self.source.position]
        if isinstance(found, Keys):
            return of_table(found.codes, found.table), found.lengths  # a list has no key twice
        ids, values = distinct(found.array)
        classes = Classes(ids, len(values), lambda used: source.labels(values[used], found.exponent))
        return with_none(classes, found.present), None

    def values(self, labels: list[Any]) -> list[Any]:
        return self.source.values(labels)


class Buckets(Dimension):
    def __init__(self, source: Source, bucket: Bucket) -> None:
        super().__init__(source)
        self._bucket, field = bucket, source.field
        self._least, self._most = math.inf, -math.inf
        is_by_time = bucket.unit or isinstance(bucket.width, timedelta)
        suited = (*types.NUMBERS, *_TIMES) if bucket.edges else _TIMES if is_by_time else types.NUMBERS
        if field.type not in suited:
            wanted = "numbers or times" if bucket.edges else "dates or times" if is_by_time else "numbers"
            raise bucket.refusal(f"it is {field.type_name}, and such buckets are for {wanted}")
        self._rule: Calendar | _Widths | _Edges = (
            _Edges(source, bucket)
            if bucket.edges
            else (Calendar if is_by_time else _Widths)(field, bucket, self._expect_few)
        )

    def _expect_few(self, least: Any, most: Any) -> None:
        """Given the numbers of the first and last bucket of a stretch, before any work is done for each."""
        self._least, self._most = min(self._least, least), max(self._most, most)
        if abs(least) == math.inf or abs(most) == math.inf or self._most - self._least >= limits.GROUPS:
            raise self._bucket.refusal(
                f"its values span more than {limits.GROUPS:,} of them. Take wider buckets, or narrow the filter"
            )

    def classes(self, stretch: Stretch) -> tuple[Classes, Array | None]:
        numbers, found = self.source.numbers(stretch), stretch[self.source.position]
        if len(numbers.array):
            classes = self._rule.classes(numbers)
        else:
            classes = of_table(np.zeros(0 if numbers.present is None else len(numbers.present), np.intp), [False])
        if not isinstance(found, Keys) or found.lengths is None:
            return classes, None
        # Two items of a list may share a bucket, and then count once.
        pairs = np.unique(np.repeat(np.arange(stretch.size), found.lengths) * classes.size + classes.ids)
        rows, ids = np.divmod(pairs, classes.size)
        return classes._replace(ids=ids), np.bincount(rows)

    def values(self, labels: list[Any]) -> list[Any]:
        edge = self._rule.edge
        return [None if label is None else edge(label) for label in labels]


class _Widths:
    """A label is the lower edge over the width."""

    def __init__(self, field: Any, bucket: Bucket, expect_few: Callable[[Any, Any], None]) -> None:
        self._kind, self._width, self._expect_few = field.type, to_fraction(bucket.width), expect_few
        if self._kind is types.INT and self._width.denominator > 1:
            raise bucket.refusal(f"it holds whole numbers, so its width must be one, not {brief(bucket.width)}")
        self._places = self._width.denominator.bit_length()  # enough, since its only factors are 2 and 5

    def classes(self, numbers: Numbers) -> Classes:
        array, present, exponent = numbers
        if array.dtype.kind == "f":
            steps = self._of_floats(array)
        else:
            scale = Fraction(10) ** exponent / self._width
            steps = multiplied(array, scale.numerator)
            steps = (steps if scale.denominator < 2**62 else steps.astype(object)) // scale.denominator
            self._expect_few(int(steps.min()), int(steps.max()))
        ids, values = distinct(steps)
        return with_none(Classes(ids, len(values), lambda used: values[used].tolist()), present)

    def _of_floats(self, array: Array) -> Array:
        """An edge is the float nearest to it, and a value that equals that float is in its bucket."""
        width, ends = self._width, (float(array.min()), float(array.max()))
        self._expect_few(*(end if math.isinf(end) else Fraction(end) // width for end in ends))
        if (Fraction(magnitude(array)) / width + 2) * width.numerator < 2**50 and width.denominator < 2**53:
            steps = np.floor(array / float(width))
            steps -= array < steps * width.numerator / width.denominator
            steps += array >= (steps + 1) * width.numerator / width.denominator
            whole: Array = steps.astype(np.int64)
            return whole
        ids, values = distinct(array)
        return np.array([to_fraction(value) // width for value in values.tolist()], object)[ids]

    def edge(self, label: int) -> Any:
        width = self._width
        if self._kind is types.DECIMAL:
            return to_decimal(label * width.numerator * 10**self._places // width.denominator, -self._places)
        return label * width.numerator if self._kind is types.INT else label * width.numerator / width.denominator


class _Edges:
    """A label is the place of the lower edge."""

    def __init__(self, source: Source, bucket: Bucket) -> None:
        field, kind = source.field, source.field.type
        try:
            self._edges = [self._coerced(kind, edge) for edge in bucket.edges or ()]
            if kind is types.DATETIME:
                field.expect_zones(self._edges)
        except ZonesUndecided:
            pass  # no time is stored yet
        except ValueError as error:
            reason = str(error).rstrip(".") if hasattr(error, "field") else f"one of its edges {error}"
            raise bucket.refusal(reason) from None
        self._bounds = self._edges if kind in types.NUMBERS else from_keys(kind, field.keys(self._edges))[0].tolist()
        if any(low >= high for low, high in pairwise(self._bounds)):
            raise bucket.refusal("each edge must be above the one before it")

    @staticmethod
    def _coerced(kind: types.ValueType, edge: Any) -> Any:
        """An infinite edge stays a float, whatever the field holds."""
        is_infinite = kind in types.NUMBERS and abs(types.number(edge)) == math.inf
        return float(types.number(edge)) if is_infinite else kind.coerce(edge)

    def classes(self, numbers: Numbers) -> Classes:
        array, present, exponent = numbers
        bounds = self._bounds
        if array.dtype.kind != "f":
            scale, far = Fraction(10) ** -exponent, math.inf if array.dtype == object else 2**63 - 1
            bounds = [it if isinstance(it, float) else math.ceil(Fraction(it) * scale) for it in bounds]
            bounds = [max(-far, min(bound, far)) for bound in bounds]
        found = np.array(bounds, array.dtype).searchsorted(array, "right")
        ids = found if present is None else np.zeros(len(present), np.intp)
        if present is not None:
            ids[present] = found
        return of_table(ids, [False, *range(len(bounds))])

    def edge(self, label: int) -> Any:
        return self._edges[label]
