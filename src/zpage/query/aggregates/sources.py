"""Turns a field's cells or keys into arrays.

Until the end, a value is known by its *label*, which sorts as the value does and is quick to make: a number where
the index's column holds numbers (days, or microseconds since 1970, for times), and otherwise the value's key.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from typing import Any, NamedTuple

import numpy as np

from zpage.indexes.segments.arrays import Array
from zpage.indexes.tag import CODES
from zpage.query.columns.stretch import Stretch
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field

EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)

_EXACT = Context(prec=MAX_PREC)
_TIME_BIAS, _SIGN = 2**62, np.int64(-(2**63))
_POWERS = 10 ** np.arange(19)


class Numbers(NamedTuple):
    """The values of those rows that have one. Each is an item of ``array`` times ten to the ``exponent``."""

    #: Of floats, or of whole numbers: 64-bit if they fit, and else Python's.
    array: Array
    #: Which rows those are, unless it is all of them.
    present: Array | None = None
    exponent: int = 0


def to_decimal(whole: int, exponent: int) -> Decimal:
    """With no zeros after its last digit, as a key gives it."""
    while exponent < 0 and not whole % 10:
        whole, exponent = whole // 10, exponent + 1
    return Decimal(whole).scaleb(exponent, _EXACT) if exponent < 0 else Decimal(whole * 10**exponent)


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


def _floats(cells: Array) -> Numbers:
    bits = cells.byteswap().view("<i8")
    flips = bits >> 63  # a key has the sign bit set, or else all bits inverted
    np.invert(flips, out=flips)
    flips |= _SIGN
    bits ^= flips
    return Numbers(bits.view("<f8"))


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
    "datetime": lambda cells: Numbers(cells.byteswap().view("<i8") - _TIME_BIAS),
    "date": lambda cells: Numbers(cells.byteswap().astype(np.int64)),
    "bool": lambda cells: Numbers((cells & 1).astype(np.int64)),
}


def from_keys(kind: types.ValueType, parts: list[Any]) -> Numbers:
    keys = parts if all(parts) else list(filter(None, parts))
    present = None if keys is parts else np.fromiter(map(bool, parts), bool, len(parts))
    if kind is types.INT:
        return Numbers(_wholes(list(map(kind.unkey, keys))), present)
    if kind is types.DECIMAL:
        values = list(map(kind.unkey, keys))
        exponent = min([value.as_tuple().exponent for value in values], default=0)
        return Numbers(_wholes([int(value.scaleb(-exponent, _EXACT)) for value in values]), present, exponent)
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

    def keys(self, stretch: Stretch) -> list[Any]:
        """Each row's part, unless it ``is_packed``."""
        if stretch.parts:
            return stretch.parts[self.position]
        return list(map(stretch.terms[self.position].__getitem__, stretch.cells[self.position].tolist()))

    def labels(self, array: Array, exponent: int) -> list[Any]:
        """Of items that ``numbers`` gave."""
        items: list[Any] = array.tolist()
        return [to_decimal(item, exponent) for item in items] if self.field.type is types.DECIMAL else items

    def values(self, labels: list[Any]) -> list[Any]:
        convert = self._converter()
        return [None if label is None else convert(label) for label in labels] if convert else labels

    def _converter(self) -> Callable[[Any], Any] | None:
        field = self.field
        if not self.is_packed:
            return field.unkey if field.aware else field.type.unkey
        if field.type is types.DATETIME:
            epoch = EPOCH.replace(tzinfo=UTC if field.aware else None)
            return lambda label: epoch + label * MICROSECOND
        return date.fromordinal if field.type is types.DATE else bool if field.type is types.BOOL else None
