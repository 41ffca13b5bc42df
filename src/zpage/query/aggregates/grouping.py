"""Checks what can be checked of a request for groups without the schema."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import InvalidQuery, did_you_mean
from zpage.query.aggregates.terms import Aggregate, Bucket
from zpage.values import limits
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy

Key: TypeAlias = str | Bucket


class Grouping(NamedTuple):
    keys: tuple[Key, ...] = ()
    max_groups: int = limits.GROUPS

    @classmethod
    def of(cls, keys: Iterable[Key], max_groups: int = limits.GROUPS) -> Grouping:
        keys, max_groups = tuple(keys), from_numpy(max_groups)
        for key in keys:
            if not isinstance(key, str | Bucket):
                raise InvalidQuery(f"Give each field's name or Bucket by itself, not {brief(key)}.")
        if len(keys) > limits.GROUP_FIELDS:
            raise InvalidQuery(f"Give at most {limits.GROUP_FIELDS} fields, not {len(keys):,}.")
        if type(max_groups) is not int or max_groups < 1:
            raise InvalidQuery(f"max_groups must be a whole number from 1, not {brief(max_groups)}.")
        grouping = cls(keys, max_groups)
        expect_distinct(grouping.names)
        return grouping

    @property
    def names(self) -> list[str]:
        return [key if isinstance(key, str) else key.field for key in self.keys]


def expect_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidQuery(f"{twice} is named twice, and a result has one value under each name.")


def check_limit(limit: object) -> int | None:
    limit = from_numpy(limit)
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidQuery(f"limit must be None or a whole number from 0, not {brief(limit)}.")
    return limit


def check_aggregates(aggregates: Mapping[str, object]) -> None:
    for name, aggregate in aggregates.items():
        if not isinstance(aggregate, Aggregate):
            raise InvalidQuery(f'{name} must be an aggregate, such as Count() or Sum("price"), not {brief(aggregate)}.')
    if len(aggregates) > limits.AGGREGATES:
        raise InvalidQuery(f"Give at most {limits.AGGREGATES} aggregates, not {len(aggregates):,}.")


def check_order(order_by: object, names: list[str]) -> list[tuple[str, bool]]:
    """Each name, and whether it descends."""
    given: Any = [] if order_by is None else order_by if isinstance(order_by, list | tuple) else [order_by]
    for text in given:
        if not isinstance(text, str) or text.removeprefix("-") not in names:
            hint = did_you_mean(text, names) or f"They have {', '.join(names)}."
            raise InvalidQuery(f"Cannot order the groups by {brief(text)}. {hint}")
    return list(dict.fromkeys((text.removeprefix("-"), text.startswith("-")) for text in given))
