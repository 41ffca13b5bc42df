"""Turns the values in one filter into keys, and holds the filter to its limits."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from zpage.errors import InvalidQuery
from zpage.values import limits, types
from zpage.values.fields import Field, ZonesUndecided


class Operands:
    def __init__(self, normalisers: Mapping[str, Callable[[str], str]]) -> None:
        self._normalisers = normalisers
        self._values = self._bytes = 0

    def exact_keys(self, field: Field, values: list[Any]) -> list[bytes]:
        """The keys of those values that the field can hold."""
        self.count(len(values), 0)
        value_type, values = field.type, self.spellings(field, values)
        if value_type is not types.DATETIME and all(type(value) is value_type.python_type for value in values):
            keys = list(map(value_type.key, values))
        else:
            keys = [key for key, side in (self.locate(field, value) for value in values) if side == 0]
        self.count(0, sum(map(len, keys)))
        return keys

    def spellings(self, field: Field, values: list[Any]) -> list[Any]:
        """Adds each text's usual spelling. The given one stays, since another program may have stored that."""
        if normalise := self._normalisers.get(field.name):
            return values + [usual for text in values if type(text) is str and (usual := normalise(text)) != text]
        return values

    def locate(self, field: Field, value: Any) -> tuple[bytes, int]:
        """The key of the nearest value that the field can hold, and on which side of it (-1, 0, 1) this lies."""
        value_type = field.type
        if value_type is types.INT and type(value) is not int:
            wanted = types.number(value)
            edge = 10**limits.DIGITS - 1
            nearest = math.floor(max(-edge, min(wanted, edge)))
            return value_type.key(nearest), (wanted > nearest) - (wanted < nearest)
        if value_type is types.FLOAT and type(value) is int:
            nearest = value_type.coerce(value)
            return value_type.key(nearest), (value > nearest) - (value < nearest)
        if value_type is types.DECIMAL and abs(types.number(value)) == math.inf:
            side = 1 if types.number(value) > 0 else -1
            return value_type.key(Decimal(f"{side}E9999")), side
        value = value if type(value) is value_type.python_type else value_type.coerce(value)
        if value_type is types.DATETIME:
            try:
                with suppress(ZonesUndecided):  # no time is stored yet, so none matches
                    field.expect_zones([value])
            except ValueError as error:
                raise InvalidQuery(str(error), field=field.name) from None
        return value_type.key(value), 0

    def count(self, values: int, size: int) -> None:
        self._values, self._bytes = self._values + values, self._bytes + size
        if self._values > limits.FILTER_VALUES or self._bytes > limits.FILTER_BYTES:
            raise InvalidQuery(
                f"The filter has more than {limits.FILTER_VALUES:,} values or {limits.FILTER_BYTES:,} bytes. "
                "Split it into several queries."
            )


def is_comparable(field: Field) -> bool:
    return field.type not in (types.JSON, types.BYTES, types.POINT)


def key_function(field: Field) -> Callable[[Any], bytes]:
    """Makes the key of a value that is to be stored, and refuses one that is too long."""
    return _short_key if field.type is types.STR else field.type.key


def _short_key(text: str) -> bytes:
    key = types.escape(text) + b"\x00"
    if len(key) > limits.INDEXED_VALUE_BYTES and len(text.encode()) > limits.INDEXED_VALUE_BYTES:
        raise ValueError(f"is over the {limits.INDEXED_VALUE_BYTES:,} bytes that Tag, Sort and Unique allow")
    return key
