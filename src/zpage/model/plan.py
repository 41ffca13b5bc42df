"""Compiles a ``Q`` into a plan (see logic.py) for one schema."""

import math
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from zpage.errors import InvalidQuery
from zpage.model import folding, kinds, limits
from zpage.model.conditions import Lookup, Q
from zpage.model.fields import Field, FirstTime, brief
from zpage.model.indexes import ANSWERED_BY, EXPIRY, Index, Role, suits, text_mark
from zpage.model.kinds import PAST
from zpage.model.logic import NOTHING, Plan, all_of, any_of, negate
from zpage.model.schema import Schema


def split_lookup(schema: Schema, name: str) -> tuple[Field, str]:
    """The field and the lookup of a name such as ``visits__gte``."""
    if name in schema.fields or "__" not in name:
        return schema.field(name), "eq"
    field_name, _, lookup = name.rpartition("__")
    field = schema.field(field_name)
    if lookup not in ANSWERED_BY:
        if field.kind is kinds.JSON:
            raise schema.nested_error(field, f"use {name!r}")
        raise InvalidQuery(f"{name} has no lookup called {lookup!r}. The lookups are {', '.join(ANSWERED_BY)}.")
    return field, lookup


class Planner:
    """With ``improvises``, as for ``only_if``, a field with no index gets a place past the end of the entry."""

    def __init__(self, schema: Schema, improvises: bool = False) -> None:
        self._schema, self._improvises = schema, improvises
        self._conditions = self._values = self._bytes = 0
        self.improvised: list[Index] = []

    def plan(self, condition: Q | Lookup, depth: int = 0) -> Plan:
        if not isinstance(condition, Q):
            return self._plan_lookup(*condition)
        if depth > limits.NESTING:
            raise InvalidQuery(f"The filter is nested more than {limits.NESTING} deep. Flatten it.")
        children = [self.plan(child, depth + 1) for child in condition.children]
        if condition.operator == "not":
            return negate(children[0])
        plan = all_of(children) if condition.operator == "and" else any_of(children)
        self._conditions += len(plan) - 2 if plan[0] in ("and", "or") and len(children) > 1 else 0
        if self._conditions >= limits.CONDITIONS:
            raise InvalidQuery(f"The filter has more than {limits.CONDITIONS:,} conditions. Use an `in` lookup.")
        return plan

    def _plan_lookup(self, name: str, value: Any) -> Plan:
        field, lookup = split_lookup(self._schema, name)
        if lookup == "eq" and value is None:
            lookup, value = "isnull", True
        index = self._index(field, lookup)
        try:
            if lookup == "isnull":
                return _is_null(index) if kinds.BOOL.coerce(value) else negate(_is_null(index))
            if lookup in ("in", "all"):
                return self._plan_list(field, index, lookup, value)
            if value == () and field.many:
                raise ValueError(f"is empty, which no index records; exclude {field.name}__in with every value instead")
            if isinstance(value, tuple):
                raise ValueError(f"is a list; use {field.name}__in for any of its values")
            if index.role in ("folded", "grams"):
                text = kinds.STR.coerce(value)
                if lookup != "eq":
                    return self._plan_text(index, lookup, text)
                return any_of([self._plan_text(index, lookup, each) for each in self._spellings(field, [text])])
            if lookup == "eq":
                return self._plan_equal(field, index, [value])
            if field.kind is kinds.DATETIME and (day := _as_day(value)):
                first, last = _ends(day)
                return _compare(index, lookup, last if lookup in ("gt", "lte") else first, 0)
            return _compare(index, lookup, *self._locate(field, value))
        except ValueError as error:
            raise error if isinstance(error, InvalidQuery) else _misfit(name, field, value, error) from None

    def _index(self, field: Field, lookup: str, action: str | None = None) -> Index:
        roles = ANSWERED_BY[lookup]
        if self._improvises and (
            (index := self._schema.find_index(field.name, roles)) is None or index.state != "ready"
        ):
            role = next((role for role in roles if suits(role, field)), None)
            if role:
                return self._improvise(field, role)
        return self._schema.index(field, roles, action or ("filter by" if lookup == "eq" else f"use {lookup} on"))

    def _improvise(self, field: Field, role: Role) -> Index:
        for each in ("folded", role) if role == "grams" else (role,):
            position = max(self._schema.indexes[-1].position, EXPIRY) + len(self.improvised) + 1
            self.improvised.append(Index(position, field.name, each))
        return self.improvised[-1]

    def _plan_list(self, field: Field, index: Index, lookup: str, values: Any) -> Plan:
        if not isinstance(values, tuple):
            raise ValueError("is not a list")
        given = [value for value in values if value is not None]
        nulls = [_is_null(index)] if len(given) < len(values) else []
        if lookup == "in":
            return any_of([self._plan_equal(field, index, given), *nulls])
        if len(values) > limits.CONDITIONS:
            raise ValueError(f"has more than {limits.CONDITIONS:,} values")
        return all_of([*(self._plan_equal(field, index, [value]) for value in given), *nulls])

    def _plan_equal(self, field: Field, index: Index, values: list[Any]) -> Plan:
        """The field has one of these values. Among times, a date stands for its whole day, which is a range."""
        days = list(map(_as_day, values)) if field.kind is kinds.DATETIME else []
        if not any(days):
            return _one_of(index, self._exact_keys(field, values))
        if field.many:
            raise ValueError("is a whole day, and a list is searched for exact times only")
        ranges = [_ends(day) for day in dict.fromkeys(days) if day]
        self._conditions += len(ranges) - 1
        if self._conditions >= limits.CONDITIONS:
            raise InvalidQuery(f"The filter has more than {limits.CONDITIONS:,} days and conditions. Use a range.")
        position = self._index(field, "gte", "look for a whole day in").position
        times = [value for value, day in zip(values, days, strict=True) if not day]
        spans: list[Plan] = [("span", position, first, last + PAST) for first, last in ranges]
        return any_of([*spans, _one_of(index, self._exact_keys(field, times))])

    def _exact_keys(self, field: Field, values: list[Any]) -> list[bytes]:
        self._count(len(values), 0)
        kind, values = field.kind, self._spellings(field, values)
        if kind is not kinds.DATETIME and all(type(value) is kind.type for value in values):
            keys = list(map(kind.key, values))
        else:
            keys = [key for key, side in (self._locate(field, value) for value in values) if side == 0]
        self._count(0, sum(map(len, keys)))
        return keys

    def _spellings(self, field: Field, values: list[Any]) -> list[Any]:
        """Adds each text's usual spelling. The given one stays, since another program may have stored that."""
        if normalise := self._schema.normalisers.get(field.name):
            return values + [usual for text in values if type(text) is str and (usual := normalise(text)) != text]
        return values

    def _locate(self, field: Field, value: Any) -> tuple[bytes, int]:
        """The key of the nearest value that the field can hold, and on which side of it (-1, 0, 1) this lies."""
        kind = field.kind
        if kind is kinds.INT and type(value) is not int:
            wanted = kinds.number(value)
            edge = 10**limits.DIGITS - 1
            nearest = math.floor(max(-edge, min(wanted, edge)))
            return kind.key(nearest), (wanted > nearest) - (wanted < nearest)
        if kind is kinds.FLOAT and type(value) is int:
            nearest = kind.coerce(value)
            return kind.key(nearest), (value > nearest) - (value < nearest)
        if kind is kinds.DECIMAL and abs(kinds.number(value)) == math.inf:
            side = 1 if kinds.number(value) > 0 else -1
            return kind.key(Decimal(f"{side}E9999")), side
        value = value if type(value) is kind.type else kind.coerce(value)
        if kind is kinds.DATETIME:
            try:
                field.expect_zones([value])
            except FirstTime:
                pass  # no time is stored yet, so none matches
            except ValueError as error:
                raise InvalidQuery(str(error)) from None
        return kind.key(value), 0

    def _plan_text(self, index: Index, lookup: str, text: str) -> Plan:
        self._count(1, len(text))
        if lookup == "eq":
            return ("same", index.position, kinds.STR.key(folding.fold(text)), text_mark(text))
        if len(text) > limits.NEEDLE_CHARACTERS:
            raise ValueError(f"is longer than {limits.NEEDLE_CHARACTERS:,} characters")
        folded = folding.fold(text)
        if lookup == "startswith":
            return ("span", index.position, kinds.escape(folded), kinds.escape(folded) + PAST)
        words, runs = [], [folded]
        if lookup == "words":
            words, runs = folding.words(folded), folding.unspaced_runs(folded)
            runs = runs if words or runs else folded.split()  # punctuation alone is looked for as it is
        needed: list[Plan] = [("word", index.position, word.encode()) for word in words]
        needed += [("contains", index.position, kinds.escape(run)) for run in runs if run]
        return all_of(needed) if needed else ("span", index.position - 1, b"", False)

    def _count(self, values: int, size: int) -> None:
        self._values, self._bytes = self._values + values, self._bytes + size
        if self._values > limits.FILTER_VALUES or self._bytes > limits.FILTER_BYTES:
            raise InvalidQuery(
                f"The filter has more than {limits.FILTER_VALUES:,} values or {limits.FILTER_BYTES:,} bytes. "
                "Split it into several queries."
            )


def _misfit(name: str, field: Field, value: Any, cause: Exception) -> InvalidQuery:
    reason = "is not valid Unicode text" if isinstance(cause, UnicodeError) else cause
    subject = "one of its values" if isinstance(value, tuple) and name != field.name else "it"
    return InvalidQuery(f"{name} cannot take {brief(value)}: {subject} {reason}. The field is {field.type_name}.")


def _as_day(value: Any) -> date | None:
    """The date, if the value is one with no time of day, or the text of one."""
    value = kinds.plain(value)
    if isinstance(value, str):
        with suppress(ValueError):
            return date.fromisoformat(value.strip())
    return value if isinstance(value, date) and not isinstance(value, datetime) else None


def _ends(day: date) -> tuple[bytes, bytes]:
    """The keys of a day's first and last moments. Aware times are keyed in UTC, so for them it is the UTC day."""
    return kinds.DATETIME.key(datetime.combine(day, time.min)), kinds.DATETIME.key(datetime.combine(day, time.max))


def _is_null(index: Index) -> Plan:
    if index.role in ("tags", "unique"):
        return ("terms", index.position, (b"",))
    return ("not", ("span", index.position, b"", False))


def _one_of(index: Index, keys: list[bytes]) -> Plan:
    if not keys:
        return NOTHING
    return ("among" if index.role == "sort" else "terms", index.position, tuple(dict.fromkeys(keys)))


def _compare(index: Index, lookup: str, key: bytes, side: int) -> Plan:
    is_past_key = side > 0 or (side == 0 and lookup in ("gt", "lte"))
    bound = key + PAST if is_past_key else key
    return ("span", index.position, bound, False) if lookup[0] == "g" else ("span", index.position, b"", bound)
