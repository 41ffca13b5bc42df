"""Chooses the edges of a histogram: round numbers or times, which people would also type."""

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal, localcontext
from itertools import count
from typing import Any

from zpage.values import limits

MOST_BARS = 40

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_SECONDS = (1, 2, 5, 15, 30, *(n * _MINUTE for n in (1, 2, 5, 15, 30)), *(n * _HOUR for n in (1, 2, 3, 6, 12)))
_DAYS = (1, 2, 7, 14)
_MONTHS = (1, 3, 6, *(12 * n for n in (1, 2, 5, 10, 20, 50, 100, 200, 500)))


def edges(least: Any, greatest: Any) -> list[Any]:
    """The lower edge of each bar, of the same type as the values."""
    if isinstance(least, datetime):
        if least.tzinfo is None:
            return _times(least, greatest, (*_SECONDS, *(days * _DAY for days in _DAYS)))
        naive = (it.astimezone(UTC).replace(tzinfo=None) for it in (least, greatest))
        return [edge.replace(tzinfo=UTC) for edge in edges(*naive)]
    if isinstance(least, date):
        start, end = (datetime.combine(it, datetime.min.time()) for it in (least, greatest))
        return [edge.date() for edge in _times(start, end, tuple(days * _DAY for days in _DAYS))]
    with localcontext(Context(prec=4 * limits.DIGITS)):
        exact = _numbers(Decimal(str(least)), Decimal(str(greatest)), is_whole=isinstance(least, int))
    # Rounding to floats can make two edges one, and the first infinite.
    return [edge for edge in dict.fromkeys(map(type(least), exact)) if edge != -math.inf]


def _numbers(least: Decimal, greatest: Decimal, is_whole: bool) -> list[Decimal]:
    if least == greatest:
        return [least]
    power = ((greatest - least) / MOST_BARS).adjusted()
    spans = (_multiples(least, greatest, width) for width in _widths(max(power, 0) if is_whole else power))
    return next(span for span in spans if len(span) <= MOST_BARS)


def _widths(power: int) -> Iterator[Decimal]:
    return (digit * Decimal(10) ** exponent for exponent in count(power) for digit in (1, 2, 5))


def _multiples(least: Any, greatest: Any, width: Any) -> list[Any]:
    """From the last that is not above ``least``, to the last that is not above ``greatest``."""
    return [n * width for n in range(math.floor(least / width), math.floor(greatest / width) + 1)]


def _times(least: datetime, greatest: datetime, widths: tuple[int, ...]) -> list[datetime]:
    # Counted from the year 1, whose first day is a Monday.
    start, end = ((it - datetime.min) // timedelta(seconds=1) for it in (least, greatest))
    for width in widths:
        if end // width - start // width < MOST_BARS:
            return [datetime.min + timedelta(seconds=at) for at in _multiples(start, end, width)]
    start, end = (it.year * 12 + it.month - 1 for it in (least, greatest))
    width = next(width for width in _MONTHS if end // width - start // width < MOST_BARS)
    return [datetime(max(1, at // 12), at % 12 + 1, 1) for at in _multiples(start, end, width)]
