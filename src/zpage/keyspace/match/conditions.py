"""Conditions on a key's value: read from the caller's lookups, and put in the form that ``conditions.lua`` reads.

``numbers.lua`` must accept the same numbers as this module does.
"""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import InvalidQuery
from zpage.keyspace.names import quoted, to_bytes
from zpage.query.filter.conditions import Lookup, Q, parse_lookups
from zpage.values.fields import brief
from zpage.values.types import BOOL

_NUMBER = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,15})?")
_INFINITY = re.compile(rb"[+-]?inf(inity)?", re.IGNORECASE)


Where: TypeAlias = Q | Mapping[str, object] | Iterable[tuple[str, object]]
#: How conditions combine: a condition's number, from 1, or an operator of ``Q`` followed by its operands.
Logic: TypeAlias = int | tuple[Any, ...]

#: Every step of a scan parses the criteria again, so these limits also keep a step short.
MOST_CONDITIONS = 100
MOST_VALUES = 10_000
DEEPEST_LOGIC = 30


def is_number(text: bytes) -> bool:
    return _NUMBER.fullmatch(text) is not None


def read_bound(word: bytes) -> str:
    """One end of a range of scores, spelled so that every server version takes it."""
    number = word.removeprefix(b"(")
    if not is_number(number) and not _INFINITY.fullmatch(number):
        raise InvalidQuery(f"{quoted(word)} is not a score. Give a number, -inf or +inf, or '(5' to leave 5 out.")
    return ("" if number == word else "(") + repr(float(number))


def _comparison(holds: Callable[[Decimal, Decimal], bool]) -> Callable[[bytes, bytes], bool]:
    return lambda value, bound: is_number(value) and holds(Decimal(value.decode()), Decimal(bound.decode()))


_COMPARISONS = {
    "gt": _comparison(operator.gt),
    "gte": _comparison(operator.ge),
    "lt": _comparison(operator.lt),
    "lte": _comparison(operator.le),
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
        """The rules of ``conditions.lua``, for a scan that cannot use scripts."""
        if value is None:
            return self.operand is True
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


def read_where(given: Where | None) -> tuple[tuple[Condition, ...], Logic]:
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
