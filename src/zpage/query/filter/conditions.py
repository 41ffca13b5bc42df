"""Filters as users write them. What they mean for a given schema is planner.py's business."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, TypeAlias

from zpage.errors import InvalidQuery
from zpage.values import limits
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy

Lookup: TypeAlias = tuple[str, Any]
Operator: TypeAlias = Literal["and", "or", "not"]


class Q:
    """Conditions that must all hold: ``Q(tags="redis", visits__gte=20)``. Combine with ``&``, ``|`` and ``~``.

    An empty ``Q()`` matches everything, and leaves the other side of ``&`` or ``|`` as it is, so it can start
    a filter that is built in a loop.
    """

    __slots__ = ("children", "operator")

    operator: Operator
    children: "tuple[Q | Lookup, ...]"

    def __init__(self, /, *conditions: "Q", **lookups: Any) -> None:
        children: list[Q | Lookup] = []
        for condition in conditions:
            if not isinstance(condition, Q):
                raise InvalidQuery(f"{brief(condition)} is not a condition. Write field=value or zpage.Q(...).")
            children += condition.children if condition.operator == "and" else [condition]
        for name, value in lookups.items():
            children.append((name, value if type(value) in (str, int) else _frozen(value)))
        self.operator, self.children = "and", tuple(children)

    def __and__(self, other: "Q") -> "Q":
        return Q(self, other)

    def __or__(self, other: "Q") -> "Q":
        sides = [side for side in (self, Q(other)) if side.children]
        children: list[Q | Lookup] = []
        for side in sides:
            while side.operator == "and" and len(side.children) == 1 and isinstance(side.children[0], Q):
                side = side.children[0]
            children += side.children if side.operator == "or" else [side]
        return _joined("or", children) if children else self

    def __invert__(self) -> "Q":
        return _joined("not", [self])

    def __bool__(self) -> bool:
        raise InvalidQuery("A Q has no truth value. Combine conditions with &, | and ~, not and, or and not.")

    def __repr__(self) -> str:
        parts = [repr(child) if isinstance(child, Q) else f"{child[0]}={brief(child[1])}" for child in self.children]
        if self.operator == "and":
            return f"Q({', '.join(parts)})"
        return f"~{parts[0]}" if self.operator == "not" else f"({' | '.join(parts)})"

    def lookups(self) -> Iterator[Lookup]:
        """Every lookup at any depth, negated or not, as a pair such as ``("visits__gte", 20)``."""
        for child in self.children:
            yield from child.lookups() if isinstance(child, Q) else [child]


def _joined(operator: Operator, children: Iterable[Q | Lookup]) -> Q:
    joined = Q()
    joined.operator, joined.children = operator, tuple(children)
    return joined


def _frozen(value: Any) -> Any:
    """A query is immutable, so it keeps its own copy of a list or a generator."""
    value = from_numpy(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray) and not hasattr(value, "value"):
        items = tuple(islice(value, limits.FILTER_VALUES + 1))
        return items if isinstance(value, list | tuple) else from_numpy(items)
    return value


def parse_lookups(pairs: Iterable[tuple[str, str]]) -> Q:
    """Lookups as they are typed on a command line or in a URL, all of which must hold.

    The values of ``in`` and ``all`` are one row of CSV: ``a,b,"c,d"``.
    """
    conditions = []
    for name, text in pairs:
        value: object = text
        if name.endswith(("__in", "__all")):
            try:
                [value] = csv.reader([text], strict=True)
            except csv.Error as error:
                raise InvalidQuery(f'Cannot read the list for {name} ({error}). Write a,b,"c,d".') from None
        conditions.append(Q(**{name: value}))
    return Q(*conditions)
