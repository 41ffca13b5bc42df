"""Turns a field's cells or keys into arrays.

Until the end, a value is known by its *label*, which sorts as the value does and is quick to make: a number where
the index's column holds numbers (days, or microseconds since 1970, for times), and otherwise the value's key.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zpage.indexes.segments.arrays import Array
from zpage.indexes.tag import CODES
from zpage.query.aggregates.exact import EXACT, to_decimal
from zpage.query.columns.stretch import Stretch
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field

EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)

_SIGN = np.int64(-(2**63))
_LENGTHS_AS_SPACES = bytes(range(128)) + b" " * 128
_POWERS = 10 ** np.arange(19)

Labeller: TypeAlias = Callable[[Array], list[Any]]


class Numbers(NamedTuple):
    """The values of those rows that have one. Each is an item of ``array`` times ten to the ``exponent``."""

    #: Of floats, or of whole numbers: 64-bit if they fit, and else Python's.
    array: Array
    #: Which rows those are, unless it is all of them.
    present: Array | None = None
    exponent: int = 0


def magnitude(array: Array) -> Any:
    return max(array.max().item(), -array.min().item()) if array.dtype != object else max(array.max(), -array.min())


def multiplied(array: Array, factor: int) -> Array:
    """Whole numbers times another, exactly."""
    if factor == 1 or not len(array):
        return array
    return (array if max(1, magnitude(array)) * factor < 2**62 else array.astype(object)) * factor


def _wholes(values: list[int]) -> Array:
    try:
        array = np.array(values, np.int64)
    except OverflowError:
        return np.array(values, object)
    return array if not values or magnitude(array) < 2**62 else array.astype(object)


def _from_whole_keys(keys: list[bytes]) -> Array:
    if keys and min(keys)[0] > 128 and max(keys)[0] <= 128 + 18:  # none is negative or has over 18 digits
        return np.fromstring(b"".join(keys).translate(_LENGTHS_AS_SPACES), np.int64, sep=" ")
    return _wholes(list(map(types.INT.unkey, keys)))


def _floats(cells: Array) -> Numbers:
    bits = cells.view(">i8").astype(np.int64)
    flips = bits >> 63  # a key has the sign bit set, or else all bits inverted
    np.invert(flips, out=flips)
    flips |= _SIGN
    bits ^= flips
    return Numbers(bits.view(np.float64))


def _decimals(cells: Array) -> Numbers:
    wholes, exponents = cells.view("<i8") >> 8, cells.astype(np.uint8)
    least, most = int(exponents.min(initial=128)), int(exponents.max(initial=0))
    if most > least:
        shifts = exponents - np.uint8(least)
        if most - least < 19 and magnitude(wholes) * 10 ** (most - least) < 2**62:
            wholes *= _POWERS.take(shifts)
        else:
            wholes = wholes.astype(object) * 10 ** shifts.astype(object)
    return Numbers(wholes, None, least - 128)


#: See indexes/order/cells.lua.
_FROM_CELLS: dict[str, Callable[[Array], Numbers]] = {
    "int": lambda cells: Numbers(cells.view("<i8") >> 8),
    "decimal": _decimals,
    "float": _floats,
    "datetime": lambda cells: Numbers(cells.view(">i8") - types.TIME_BIAS),
    "date": lambda cells: Numbers(cells.view(">u4").astype(np.int64)),
    "bool": lambda cells: Numbers((cells & 1).astype(np.int64)),
}


def from_keys(kind: types.ValueType, parts: list[Any]) -> Numbers:
    keys = parts if all(parts) else list(filter(None, parts))
    present = None if keys is parts else np.fromiter(map(bool, parts), bool, len(parts))
    if kind is types.INT:
        return Numbers(_from_whole_keys(keys), present)
    if kind is types.DECIMAL:
        values = list(map(kind.unkey, keys))
        exponent = min([value.as_tuple().exponent for value in values], default=0)
        return Numbers(_wholes([int(value.scaleb(-exponent, EXACT)) for value in values]), present, exponent)
    if kind is types.DATE:
        cells = np.frombuffer(b"\0".join([b"", *keys]), "<u4")
    else:
        cells = np.frombuffer(b"".join(keys), "u1" if kind is types.BOOL else "<u8")
    return Numbers(_FROM_CELLS[kind.name](cells).array, present)


class Source:
    """A field, and the index that it is read from."""

    def __init__(self, view: View, field: Field, position: int) -> None:
        self.field, self.position = field, position
        #: Whether its labels are numbers.
        self.is_packed = view.layout.columns.get(position, CODES) != CODES
        self._last: tuple[Stretch, Numbers] | None = None
        #: What was worked out for the last table of codes: each one's rank, or its place among the numbers.
        self._ranked: tuple[list[Any], Array, list[bytes]] | None = None
        self._coded: tuple[list[Any], Array, Numbers] | None = None

    def numbers(self, stretch: Stretch) -> Numbers:
        """Of any type but text. Several aggregates may ask for the same."""
        if not self._last or self._last[0] is not stretch:
            self._last = stretch, self._numbers(stretch)
        return self._last[1]

    def _numbers(self, stretch: Stretch) -> Numbers:
        if stretch.parts:
            return from_keys(self.field.type, stretch.parts[self.position])
        cells, terms = stretch.cells[self.position], stretch.terms.get(self.position)
        no_value = len(terms) - 1 if terms else (1 << 8 * cells.itemsize) - 1
        present = None if int(cells.max()) < no_value else cells != cells.dtype.type(no_value)
        cells = cells if present is None else cells[present]
        if not terms:
            return _FROM_CELLS[self.field.type.name](cells)._replace(present=present)
        if not self._coded or self._coded[0] is not terms:
            self._coded = terms, np.cumsum(list(map(bool, terms))) - 1, from_keys(self.field.type, terms)
        _, places, numbers = self._coded
        return Numbers(numbers.array.take(places.take(cells)), present, numbers.exponent)

    def comparable(self, stretch: Stretch, choose: Callable[..., Any]) -> tuple[Array, Array | None, Labeller]:
        """An array that sorts as the values do, which rows have one, and what labels the array's items.

        ``choose`` picks one item of a list.
        """
        if self.is_packed:
            array, present, exponent = self.numbers(stretch)
            return array, present, lambda items: self.labels(items, exponent)
        if terms := stretch.terms.get(self.position):
            if not self._ranked or self._ranked[0] is not terms:
                codes = sorted((code for code, key in enumerate(terms) if key), key=terms.__getitem__)
                ranks = np.full(len(terms), -1)
                ranks[codes] = np.arange(len(codes))
                self._ranked = terms, ranks, [terms[code] for code in codes]
            _, ranks, in_order = self._ranked
            array = ranks.take(stretch.cells[self.position])
            return array[array >= 0], array >= 0, lambda items: list(map(in_order.__getitem__, items.tolist()))
        keys = stretch.parts[self.position]
        if self.field.many and not stretch.weights:
            keys = [part and choose(part) for part in keys]
        return np.fromiter(filter(None, keys), object), np.fromiter(map(bool, keys), bool), np.ndarray.tolist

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
        if not self.is_packed:
            return field.unkey if field.aware else field.type.unkey
        if field.type is types.DATETIME:
            return types.aware_time if field.aware else lambda label: EPOCH + label * MICROSECOND
        return date.fromordinal if field.type is types.DATE else bool if field.type is types.BOOL else None
