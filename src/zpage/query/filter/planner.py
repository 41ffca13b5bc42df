"""Compiles a ``Q`` into a plan for one schema. Each index plans the lookups that it answers."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import Any

from zpage.errors import InvalidQuery
from zpage.indexes.kind import IndexKind, Operands, StoredIndex
from zpage.indexes.nodes import Branch, Node, Unfit, all_of, any_of, negate
from zpage.indexes.registry import ANSWERED_BY, MADE_BY
from zpage.query.filter.conditions import Lookup, Q
from zpage.schema.schema import Schema
from zpage.storage.handle import View
from zpage.values import limits, types
from zpage.values.fields import Field, brief


def split_lookup(schema: Schema, name: str) -> tuple[Field, str]:
    """The field and the lookup of a name such as ``visits__gte``."""
    if "__" not in name or name in schema.by_name:
        return schema.field(name), "eq"
    field_name, _, lookup = name.rpartition("__")
    if lookup not in ANSWERED_BY:
        with suppress(InvalidQuery):
            return schema.field(name), "eq"
    field = schema.field(field_name)
    if lookup not in ANSWERED_BY:
        if field.type is types.JSON:
            raise schema.nested_error(field, f"use {name!r}")
        raise unknown_lookup(name, field.name)
    return field, lookup


def unknown_lookup(name: str, field: str) -> InvalidQuery:
    message = f"{name} has no lookup called {name.rpartition('__')[2]!r}. The lookups are {', '.join(ANSWERED_BY)}."
    return InvalidQuery(message, field=field)


class Planner:
    """With ``allows_unindexed``, as for ``only_if``, a field with no index gets a position past the entry's end.

    The caller then reads that field, and sends its part along.

    A lookup on a value that does not fit is neither true nor false, as with NULL in SQL. A plan has the rows that match
    whatever such values stand for. With ``or_unknown``, it also has those that might.
    """

    def __init__(self, view: View, allows_unindexed: bool = False) -> None:
        self._schema, self._unfit, self._allows_unindexed = view.schema, view.unfit, allows_unindexed
        self._operands, self._conditions = Operands(view.schema.normalisers), 0
        #: The positions of the indexes that it has used, and that cannot hold some record's value.
        self.unfit: set[int] = set()
        self.unindexed: list[StoredIndex] = []

    def plan(self, condition: Q | Lookup, depth: int = 0, or_unknown: bool = False) -> Node:
        if not isinstance(condition, Q):
            plan = self._plan_lookup(*condition)
            return self._around_unfit(plan, or_unknown) if self._unfit else plan
        if depth > limits.NESTING:
            raise InvalidQuery(f"The filter is nested more than {limits.NESTING} deep. Flatten it.")
        or_unknown ^= condition.operator == "not"
        children = [self.plan(child, depth + 1, or_unknown) for child in condition.children]
        if condition.operator == "not":
            return negate(children[0])
        plan = all_of(children) if condition.operator == "and" else any_of(children)
        if len(children) > 1 and isinstance(plan, Branch):
            self._count_conditions(len(plan.children) - 1, "conditions. Use an `in` lookup")
        return plan

    def _around_unfit(self, plan: Node, or_unknown: bool) -> Node:
        if not (positions := {leaf.position for leaf in plan.leaves()}.intersection(self._unfit)):
            return plan
        self.unfit |= positions
        unfit = Unfit(tuple(sorted(positions)))
        return any_of([plan, unfit]) if or_unknown else all_of([plan, negate(unfit)])

    def _plan_lookup(self, name: str, value: Any) -> Node:
        field, lookup = split_lookup(self._schema, name)
        if lookup == "eq" and value is None:
            lookup, value = "isnull", True
        index = self._index(field, lookup)
        try:
            if lookup == "isnull":
                is_null = self._ask(index, field, "isnull")
                return is_null if types.BOOL.coerce(value) else negate(is_null)
            if lookup in ("in", "all"):
                return self._plan_list(field, index, lookup, value)
            if value == () and field.many:
                raise ValueError(f"is empty, which no index records; exclude {field.name}__in with every value instead")
            if isinstance(value, tuple) and not index.kind.takes_tuples:
                raise ValueError(f"is a list; use {field.name}__in for any of its values")
            if lookup == "eq":
                return self._plan_equal(field, index, [value])
            if field.type is types.DATETIME and (day := _as_day(value)):
                value = _end_of(day, field, is_last=lookup in ("gt", "lte"))
            return self._ask(index, field, lookup, value)
        except ValueError as error:
            raise error if isinstance(error, InvalidQuery) else _misfit(name, field, value, error) from None

    def _ask(self, index: StoredIndex, field: Field, lookup: str, value: Any = None) -> Node:
        return index.kind.plan(index, field, lookup, value, self._operands)

    def _index(self, field: Field, lookup: str, action: str | None = None) -> StoredIndex:
        kinds = ANSWERED_BY[lookup]
        if self._allows_unindexed:
            index, suitable = self._schema.find_index(field.name, kinds), [it for it in kinds if it.suits([field])]
            if suitable and not (index and index.state == "ready"):
                return self._add_unindexed(field, suitable[0])
        return self._schema.index(field, kinds, action or ("filter by" if lookup == "eq" else f"use {lookup} on"))

    def _add_unindexed(self, field: Field, kind: IndexKind) -> StoredIndex:
        extended = replace(self._schema, indexes=(*self._schema.indexes, *self.unindexed))
        added = extended.new_indexes((field.name,), MADE_BY[kind.marker])
        self.unindexed += added
        return next(index for index in added if index.kind is kind)

    def _plan_list(self, field: Field, index: StoredIndex, lookup: str, values: Any) -> Node:
        if not isinstance(values, tuple):
            raise ValueError("is not a list")
        given = [value for value in values if value is not None]
        nulls = [self._ask(index, field, "isnull")] if len(given) < len(values) else []
        if lookup == "in":
            return any_of([self._plan_equal(field, index, given), *nulls])
        if len(values) > limits.CONDITIONS:
            raise ValueError(f"has more than {limits.CONDITIONS:,} values")
        return all_of([*(self._plan_equal(field, index, [value]) for value in given), *nulls])

    def _plan_equal(self, field: Field, index: StoredIndex, values: list[Any]) -> Node:
        """The field has one of these values. Among times, a date stands for its whole day, which is a range."""
        days = list(map(_as_day, values)) if field.type is types.DATETIME else []
        if not any(days):
            return self._ask(index, field, "in", values)
        if field.many:
            raise ValueError("is a whole day, and a list is searched for exact times only")
        self._count_conditions(len(set(days) - {None}) - 1, "days and conditions. Use a range")
        ordered = self._index(field, "gte", "look for a whole day in")
        ranges = [
            all_of([self._ask(ordered, field, end, _end_of(day, field, end == "lte")) for end in ("gte", "lte")])
            for day in dict.fromkeys(days)
            if day
        ]
        times = [value for value, day in zip(values, days, strict=True) if not day]
        return any_of([*ranges, self._ask(index, field, "in", times)])

    def _count_conditions(self, count: int, advice: str) -> None:
        self._conditions += count
        if self._conditions >= limits.CONDITIONS:
            raise InvalidQuery(f"The filter has more than {limits.CONDITIONS:,} {advice}.")


def _misfit(name: str, field: Field, value: Any, cause: Exception) -> InvalidQuery:
    reason = "is not valid Unicode text" if isinstance(cause, UnicodeError) else cause
    subject = "one of its values" if isinstance(value, tuple) and name.endswith(("__in", "__all")) else "it"
    message = f"{name} cannot take {brief(value)}: {subject} {reason}. The field is {field.type_name}."
    return InvalidQuery(message, field=field.name)


def _as_day(value: Any) -> date | None:
    """The date, if the value is one with no time of day, or the text of one."""
    value = types.plain(value)
    if isinstance(value, str):
        with suppress(ValueError):
            return date.fromisoformat(value.strip())
    return value if isinstance(value, date) and not isinstance(value, datetime) else None


def _end_of(day: date, field: Field, is_last: bool) -> datetime:
    """A day's first or last moment. For aware times it is the UTC day."""
    return datetime.combine(day, time.max if is_last else time.min, UTC if field.aware else None)
