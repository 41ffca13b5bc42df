"""What a caller writes to ask for groups: the aggregates, and buckets. Each refuses what can never be right."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta, tzinfo
from decimal import Decimal
from typing import Any, ClassVar, Literal, get_args
from zoneinfo import ZoneInfo

from zpage.errors import InvalidQuery
from zpage.values import limits, types
from zpage.values.exact import to_fraction
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy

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
