"""What a caller writes to ask for groups: aggregates, buckets and groupings, and their spelling as text.

Each refuses what can never be right, whatever the schema. The command line and URLs use the spelling.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta, tzinfo
from decimal import Decimal
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias, get_args
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from zpage.errors import InvalidQuery, did_you_mean
from zpage.values import limits, types
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy
from zpage.values.types import to_fraction

Unit = Literal["minute", "hour", "day", "week", "month", "quarter", "year"]
UNITS: tuple[str, ...] = get_args(Unit)

_NARROWEST, _WIDEST = 10.0**-limits.DIGITS, 10.0**limits.DIGITS


@dataclass(frozen=True)
class Aggregate:
    """Something to work out for each group. Records with no value in the field are left out of it."""

    field: str | None

    #: As an error puts it, and whether the field has to hold numbers.
    action: ClassVar[str]
    needs_numbers: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.field, str) and not (self.field is None and isinstance(self, Count)):
            raise InvalidQuery(f"{type(self).__name__} takes a field's name, not {brief(self.field)}.")


@dataclass(frozen=True)
class Count(Aggregate):
    """How many records there are, or how many of them have a value in the field."""

    field: str | None = None
    action, needs_numbers = "count the values of", False


class Sum(Aggregate):
    """The exact sum, and 0 when there is no value. Floats are rounded once, at the end."""

    action = "add up"


class Avg(Aggregate):
    """The mean: a float, or a Decimal for Decimals and for whole numbers too large for a float."""

    action = "add up"


class Min(Aggregate):
    """The smallest value, of any type that an index holds."""

    action, needs_numbers = "find the least or greatest", False


class Max(Aggregate):
    """The largest value, of any type that an index holds."""

    action, needs_numbers = "find the least or greatest", False


@dataclass(frozen=True)
class Percentile(Aggregate):
    """The exact percentile, from 0 to 100, interpolated between its two neighbours. Its type is that of ``Avg``.

    Unlike the other aggregates, it holds every match's value in memory.
    """

    percent: float | Decimal
    action = "find a percentile of"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "percent", from_numpy(self.percent))
        if not (_is_number(self.percent) and 0 <= self.percent <= 100):
            raise InvalidQuery(f"A percentile is a number from 0 to 100, not {brief(self.percent)}.")
        if to_fraction(self.percent).denominator > 10**limits.DIGITS:  # each result would be as long
            raise InvalidQuery(f"A percentile has at most {limits.DIGITS} decimal places, not {brief(self.percent)}.")


@dataclass(frozen=True)
class Bucket:
    """Groups a field's values into ranges, each known by its lower edge. Give one of ``unit``, ``width`` and ``edges``.

    A unit follows the clocks of ``tz``, or of UTC, and weeks begin on Monday. A width is a number or a timedelta.
    The last of the edges has no upper end, and values below the first go with None.
    """

    field: str
    unit: Unit | None = None
    _: KW_ONLY
    tz: str | tzinfo | None = None
    width: float | Decimal | timedelta | None = None
    edges: Iterable[Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise InvalidQuery(f"A Bucket takes a field's name, not {brief(self.field)}.")
        object.__setattr__(self, "width", from_numpy(self.width))
        if [self.unit is None, self.width is None, self.edges is None].count(False) != 1:
            raise self.refusal("give exactly one of a unit, width= and edges=")
        if self.unit is not None and self.unit not in UNITS:
            raise self.refusal(f"{brief(self.unit)} is not one of the units {', '.join(UNITS)}")
        if self.width is not None and not _is_width(self.width):
            raise self.refusal(f"a width is a number or a timedelta above zero, not {brief(self.width)}")
        if not isinstance(self.width, timedelta | None) and not _NARROWEST <= self.width <= _WIDEST:
            raise self.refusal(f"a width is from 1e-{limits.DIGITS} to 1e{limits.DIGITS}, not {brief(self.width)}")
        if self.edges is not None:
            object.__setattr__(self, "edges", self._listed(from_numpy(self.edges)))
        if self.tz is not None and not (self.unit or isinstance(self.width, timedelta)):
            raise self.refusal("tz goes only with a unit, or with a width that is a timedelta")
        self.zone()

    def _listed(self, edges: object) -> tuple[Any, ...]:
        if isinstance(edges, str | bytes) or not isinstance(edges, Iterable):
            raise self.refusal(f"edges are a list of values, not {brief(edges)}")
        listed = tuple(edge for edge, _ in zip(edges, range(limits.EDGES + 1), strict=False))
        if not 0 < len(listed) <= limits.EDGES:
            raise self.refusal(f"give from 1 to {limits.EDGES:,} edges")
        return listed

    def zone(self) -> tzinfo | None:
        """What ``tz`` names."""
        if self.tz is None or isinstance(self.tz, tzinfo):
            return self.tz
        try:
            return ZoneInfo(self.tz)
        except (KeyError, OSError, TypeError, ValueError):
            raise self.refusal(f"{brief(self.tz)} is not a time zone that is known here, as Europe/Oslo is") from None

    def refusal(self, reason: str) -> InvalidQuery:
        """The error for a bucket that cannot be made."""
        return InvalidQuery(f"Cannot put {self.field} into buckets: {reason}.", field=self.field)


def _is_number(value: object) -> bool:
    try:
        return not isinstance(value, str) and types.number(value) is not None
    except ValueError:
        return False


def _is_width(width: Any) -> bool:
    return width > timedelta(0) if isinstance(width, timedelta) else _is_number(width) and width > 0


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


KEY_HELP = "A field, or its buckets: `at:hour`, `at:day@Europe/Oslo`, `at:width=PT15M`, `price:edges=0,50,100`."
AGGREGATE_HELP = "count, sum, avg, min, max or percentile, with any name: `mean=avg:price`, `percentile:price:95`."

_FUNCTIONS: dict[str, type[Aggregate]] = {
    kind.__name__.lower(): kind for kind in (Count, Sum, Avg, Min, Max, Percentile)
}
#: ``aggregate`` takes these for itself.
_RESERVED = ("order_by", "limit")


def parse_key(text: str, fields: Container[str]) -> str | Bucket:
    """FIELD, FIELD:UNIT, FIELD:width=W or FIELD:edges=A,B, and then perhaps @ZONE. ``fields`` may have colons."""
    if text in fields or ":" not in text:
        return text
    colons = [at for at, letter in enumerate(text[:1000]) if letter == ":"]
    cut = next((at for at in reversed(colons) if text[:at] in fields), text.index(":"))
    rule, _, zone = text[cut + 1 :].partition("@")
    word, _, value = rule.partition("=")
    given: dict[str, Any] = {"unit": rule}
    if word == "edges":
        given = {"edges": value.split(",")}
    elif word == "width":
        given = {"width": _width(value)}
    return Bucket(text[:cut], tz=zone or None, **given)


def _width(text: str) -> Any:
    try:
        return TypeAdapter(timedelta).validate_python(text) if text.startswith("P") else types.number(text)
    except (ValueError, OverflowError):
        raise InvalidQuery(f"A width is a number, or a duration such as PT15M or P10D, not {brief(text)}.") from None


def parse_aggregates(texts: Iterable[str]) -> dict[str, Aggregate]:
    """Each is [NAME=]FUNCTION[:FIELD][:PERCENT], and with no name is called by its own text. With none, the count."""
    found: dict[str, Aggregate] = {}
    for text in texts:
        name, _, rest = text.partition("=") if "=" in text.partition(":")[0] else (text, "", text)
        aggregate = _aggregate(rest)
        if not name or name in _RESERVED or found.setdefault(name, aggregate) != aggregate:
            raise InvalidQuery(f"Cannot call an aggregate {brief(name)}: that name is empty or taken. Give another.")
    return found or {"count": Count()}


def _aggregate(text: str) -> Aggregate:
    function, _, field = text.partition(":")
    kind = _FUNCTIONS.get(function)
    if kind is Percentile:
        field, _, percent = field.rpartition(":")
        try:
            number = types.number(percent)
        except ValueError:
            raise InvalidQuery(f"Write a percentile as percentile:FIELD:95, not {brief(text)}.") from None
        return Percentile(field, number)
    if kind is None or not (field or kind is Count):
        raise InvalidQuery(f"Cannot read the aggregate {brief(text)}. Write {AGGREGATE_HELP}")
    return kind(field or None)
