"""Turns the keys and cells of numbers, times and booleans into arrays, exactly.

A date becomes its ordinal, and a time its microseconds since 1970.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zpage.indexes.segments.arrays import Array
from zpage.values import types
from zpage.values.types import EXACT

_SIGN = np.int64(-(2**63))
_LENGTHS_AS_SPACES = bytes(range(128)) + b" " * 128
_POWERS = 10 ** np.arange(19)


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


def from_cells(kind: types.ValueType, cells: Array) -> Numbers:
    """Every cell has to hold a value."""
    return _FROM_CELLS[kind.name](cells)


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
    return Numbers(from_cells(kind, cells).array, present)
