"""Which keys a scan keeps: the caller's conditions, checked and put in the form that the scripts read.

``lookups.lua`` tests values in scripts, and this module tests them for a scan that cannot use scripts.
The two must agree.
"""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import InvalidQuery
from zpage.keyspace.names import quoted, to_bytes
from zpage.query.filter.conditions import Lookup, Q, parse_lookups
from zpage.storage.layout import pack
from zpage.values.fields import brief
from zpage.values.types import BOOL
from zpage.wire.scanning import literal_glob

_NUMBER = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,15})?")
_INFINITY = re.compile(rb"[+-]?inf(inity)?", re.IGNORECASE)

Where: TypeAlias = Q | Mapping[str, object] | Iterable[tuple[str, object]]
#: How conditions combine: a condition's number, from 1, or an operator of ``Q`` followed by its operands.
Logic: TypeAlias = int | tuple[Any, ...]

#: Every step of a scan parses the criteria again, so these limits also keep a step short.
MOST_CONDITIONS = 100
MOST_VALUES = 10_000
DEEPEST_LOGIC = 30

TYPES = ("string", "hash", "list", "set", "zset", "stream")
#: The field name under which a string key's value is searched.
STRING_FIELD = b"value"
_MODULE_TYPE = re.compile(r"[\w-]{9}")


def is_number(text: bytes) -> bool:
    return _NUMBER.fullmatch(text) is not None


def read_bound(word: bytes) -> str:
    """One end of a range of scores, spelled so that every server version takes it."""
    number = word.removeprefix(b"(")
    if not is_number(number) and not _INFINITY.fullmatch(number):
        raise InvalidQuery(f"{quoted(word)} is not a score. Give a number, -inf or +inf, or '(5' to leave 5 out.")
    return ("" if number == word else "(") + repr(float(number))


_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_TESTS: dict[str, Callable[[Any, Any], bool]] = {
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
    #: Bytes, but a list of them for ``in`` and a bool for ``isnull``.
    operand: Any

    def holds(self, value: bytes | None) -> bool:
        if value is None:
            return self.operand is True
        if self.lookup in _COMPARISONS:
            return is_number(value) and _TESTS[self.lookup](Decimal(value.decode()), Decimal(self.operand.decode()))
        return _TESTS[self.lookup](value, self.operand)


def accepts(conditions: Sequence[Condition], logic: Logic, values: Sequence[bytes | None]) -> bool:
    """Whether a key matches, given the value behind each condition."""
    if isinstance(logic, int):
        return conditions[logic - 1].holds(values[logic - 1])
    operands = (accepts(conditions, each, values) for each in logic[1:])
    return all(operands) if logic[0] == "and" else any(operands) == (logic[0] == "or")


def _as_q(where: Where | None) -> Q:
    if isinstance(where, Q):
        return where
    if not isinstance(where, Iterable | None) or isinstance(where, str | bytes):
        raise InvalidQuery("Give where a zpage.Q, or a mapping of lookups to values like {'age__gte': 18}.")
    pairs = where.items() if isinstance(where, Mapping) else where or ()
    return Q(*(parse_lookups([(name, x)]) if isinstance(x, str) else Q(**{name: x}) for name, x in pairs))


def _read_where(given: Where | None) -> tuple[tuple[Condition, ...], Logic]:
    where = _as_q(given)
    conditions: list[Condition] = []

    def number(part: Q | Lookup, depth: int) -> Logic:
        if len(conditions) == MOST_CONDITIONS or depth > DEEPEST_LOGIC:
            raise InvalidQuery(
                f"A scan takes {MOST_CONDITIONS} conditions, nested {DEEPEST_LOGIC} deep. Use __in for many values."
            )
        if isinstance(part, Q):
            return part.operator, *(number(child, depth + 1) for child in part.children)
        conditions.append(_read_condition(*part))
        return len(conditions)

    logic = number(where, 0)
    if where.children and not conditions:
        raise InvalidQuery(f"{where!r} tests no field. Give it a lookup, or leave it out.")
    return tuple(conditions), logic


def _read_condition(name: str, operand: object) -> Condition:
    field, divider, lookup = name.rpartition("__")
    if not field or not lookup:
        field, lookup = name, "eq"
    if lookup == "eq" and operand is None:
        lookup, operand = "isnull", True
    if lookup not in _TESTS:
        raise InvalidQuery(
            f"Cannot search by {name!r}: the lookups are {', '.join(_TESTS)}. "
            f"If that is the field's whole name, write {name}{divider}eq."
        )
    return Condition(to_bytes(field), lookup, _read_operand(name, lookup, operand))


def _read_operand(name: str, lookup: str, operand: object) -> bytes | list[bytes] | bool:
    if lookup == "isnull":
        try:
            return bool(BOOL.coerce(operand))
        except ValueError:
            raise InvalidQuery(f"{name} takes true or false, not {brief(operand)}.") from None
    if lookup == "in":
        if not isinstance(operand, tuple) or len(operand) > MOST_VALUES:
            raise InvalidQuery(f"{name} takes a list of up to {MOST_VALUES:,} values, not {brief(operand)}.")
        return [_read_text(name, item) for item in operand]
    text = _read_text(name, operand)
    if lookup in _COMPARISONS and not is_number(text):
        raise InvalidQuery(f"{name} compares numbers, and {brief(operand)} is not one. For text, use __startswith.")
    return text


def _read_text(name: str, operand: object) -> bytes:
    if isinstance(operand, str | bytes):
        return to_bytes(operand)
    if isinstance(operand, int | float | Decimal) and not isinstance(operand, bool):
        return str(operand).encode()
    raise InvalidQuery(f"Cannot tell how {brief(operand)} is stored. Give {name} that text, bytes or number.")


class Columns(NamedTuple):
    """What to find out about each key that is kept."""

    with_ttl: bool = False
    with_type: bool = False
    with_size: bool = False


class Criteria(NamedTuple):
    pattern: bytes | None = None
    type: str | None = None
    no_ttl: bool = False
    conditions: tuple[Condition, ...] = ()
    logic: Logic = ("and",)

    @property
    def searches_strings(self) -> bool:
        return all(condition.field == STRING_FIELD for condition in self.conditions)

    def packed(self, columns: Columns) -> bytes:
        """The criteria of ``filter.lua``."""
        derived = {"conditions": self.conditions or None, "strings": self.searches_strings}
        return pack(self._asdict() | derived | columns._asdict())


def read_criteria(
    pattern: str | bytes | None = None,
    prefix: str | bytes | None = None,
    type: str | None = None,
    no_ttl: bool = False,
    where: Where | None = None,
) -> Criteria:
    conditions, logic = _read_where(where)
    criteria = Criteria(_read_glob(pattern, prefix), _read_type(type), bool(no_ttl), conditions, logic)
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
    if type.lower() in (*TYPES, "array"):  # arrays came with Redis 8.8
        return type.lower()
    if _MODULE_TYPE.fullmatch(type) and type.lower() not in ("sortedset", "hashtable"):
        return type
    raise InvalidQuery(f"No key has the type {type!r}. Use {', '.join(TYPES)}, or what TYPE gives for a module's.")
