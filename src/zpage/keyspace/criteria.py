"""Which keys a scan keeps: what the caller asked for, checked and put in the form that the scripts read."""

import csv
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import msgpack

from zpage.errors import InvalidQuery
from zpage.keyspace.names import literal_glob, to_bytes

Where: TypeAlias = Mapping[str, object] | Iterable[tuple[str, object]]

TYPES = ("string", "hash", "list", "set", "zset", "stream")
#: The field name under which a string key's value is searched.
STRING_FIELD = b"value"
MOST_CONDITIONS = 100

_MODULE_TYPE = re.compile(r"[\w-]{9}")
_NUMBER = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,15})?")


def is_number(text: bytes) -> bool:
    return _NUMBER.fullmatch(text) is not None


def _comparison(holds: Callable[[Decimal, Decimal], bool]) -> Callable[[bytes, bytes], bool]:
    return lambda value, bound: is_number(value) and holds(Decimal(value.decode()), Decimal(bound.decode()))


_COMPARISONS = {
    name: _comparison(getattr(operator, name.replace("te", "e"))) for name in ("gt", "gte", "lt", "lte")
}
_TESTS: dict[str, Callable[[bytes, Any], bool]] = {
    "eq": operator.eq,
    "in": lambda value, operands: value in operands,
    "contains": operator.contains,
    "startswith": bytes.startswith,
    "isnull": lambda value, missing: not missing,
    **_COMPARISONS,
}


class Condition(NamedTuple):
    field: bytes
    lookup: str
    operand: bytes | list[bytes] | bool

    def holds(self, value: bytes | None) -> bool:
        """The rules of ``lua/keyspace/match.lua``, for a user who may not run scripts."""
        if value is None:
            return self.operand is True
        return _TESTS[self.lookup](value, self.operand)


class Columns(NamedTuple):
    """What to find out about each key that is kept."""

    with_ttl: bool = False
    with_type: bool = False
    with_size: bool = False


@dataclass(frozen=True)
class Criteria:
    pattern: bytes | None = None
    type: str | None = None
    no_ttl: bool = False
    conditions: tuple[Condition, ...] = ()

    @property
    def searches_strings(self) -> bool:
        return all(condition.field == STRING_FIELD for condition in self.conditions)

    def packed(self, columns: Columns) -> bytes:
        """The criteria of ``lua/keyspace/sieve.lua``."""
        table = {
            "pattern": self.pattern,
            "type": self.type,
            "no_ttl": self.no_ttl,
            "conditions": self.conditions or None,
            "strings": self.searches_strings,
            **columns._asdict(),
        }
        # The server's MessagePack is older than the binary type.
        return msgpack.packb(table, use_bin_type=False)


def read_criteria(
    pattern: str | bytes | None = None,
    prefix: str | bytes | None = None,
    type: str | None = None,
    no_ttl: bool = False,
    where: Where | None = None,
) -> Criteria:
    if not isinstance(where, Iterable | None) or isinstance(where, str | bytes):
        raise InvalidQuery("Give where a mapping of lookups to values, such as {'age__gte': 18}.")
    pairs = where.items() if isinstance(where, Mapping) else where or ()
    conditions = tuple(_read_condition(name, operand) for name, operand in pairs)
    if len(conditions) > MOST_CONDITIONS:
        raise InvalidQuery(f"A scan takes at most {MOST_CONDITIONS} conditions. Use __in for many values.")
    criteria = Criteria(_read_glob(pattern, prefix), _read_type(type), no_ttl, conditions)
    if conditions and criteria.type not in (None, "hash", "string"):
        raise InvalidQuery(f"Only strings and hashes can be searched by value, not a {type}. Drop the type.")
    if criteria.type == "string" and not criteria.searches_strings:
        raise InvalidQuery("A string has no fields. Call its value 'value', as in value__contains.")
    return criteria


def _read_glob(pattern: str | bytes | None, prefix: str | bytes | None) -> bytes | None:
    if pattern is not None and prefix is not None:
        raise InvalidQuery("Give a pattern or a prefix, not both.")
    if not isinstance(pattern, str | bytes | None) or not isinstance(prefix, str | bytes | None):
        raise InvalidQuery("A pattern or prefix is str or bytes.")
    if prefix:
        return literal_glob(to_bytes(prefix)) + b"*"
    return None if pattern is None else to_bytes(pattern)


def _read_type(type: str | None) -> str | None:
    if type is None:
        return None
    if type.lower() in TYPES:
        return type.lower()
    if _MODULE_TYPE.fullmatch(type) and type.lower() != "sortedset":
        return type
    raise InvalidQuery(
        f"No key has the type {type!r}. Use {', '.join(TYPES)}, or what TYPE gives for a module's."
    )


def _read_condition(name: str, operand: object) -> Condition:
    field, divider, lookup = name.rpartition("__")
    if not field or not lookup:
        field, lookup = name, "eq"
    if lookup not in _TESTS:
        raise InvalidQuery(
            f"Cannot search by {name!r}: the lookups are {', '.join(_TESTS)}. "
            f"If that is the field's whole name, write {name}{divider}eq."
        )
    return Condition(to_bytes(field), lookup, _read_operand(name, lookup, operand))


def _read_operand(name: str, lookup: str, operand: object) -> bytes | list[bytes] | bool:
    if lookup == "isnull":
        if str(operand).lower() not in ("true", "false", "1", "0"):
            raise InvalidQuery(f"{name} takes true or false, not {operand!r}.")
        return str(operand).lower() in ("true", "1")
    if lookup == "in":
        if isinstance(operand, str):
            operand = _read_row(name, operand)
        if not isinstance(operand, Iterable) or isinstance(operand, bytes):
            raise InvalidQuery(f"{name} takes a list of values, not {operand!r}.")
        return [_read_text(name, item) for item in operand]
    text = _read_text(name, operand)
    if lookup in _COMPARISONS and not is_number(text):
        raise InvalidQuery(
            f"{name} compares numbers, and {operand!r} is not one. For text, use __startswith."
        )
    return text


def _read_row(name: str, row: str) -> list[str]:
    try:
        return next(csv.reader([row], strict=True))
    except csv.Error as error:
        raise InvalidQuery(
            f"Cannot read the values of {name} ({error}). Write them as one CSV row."
        ) from None


def _read_text(name: str, operand: object) -> bytes:
    if isinstance(operand, str | bytes):
        return to_bytes(operand)
    if isinstance(operand, int | float | Decimal) and not isinstance(operand, bool):
        return str(operand).encode()
    raise InvalidQuery(
        f"Cannot tell how {operand!r} is stored. Give {name} text, bytes or a number, or use __isnull."
    )
