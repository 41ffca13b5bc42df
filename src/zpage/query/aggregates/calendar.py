"""Buckets of time, by the clocks of a zone.

A bucket of a day or more holds all the times that share a date on the wall, however long that is. A shorter one also
ends where the clocks change, so an hour that comes twice is two buckets.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cache

import numpy as np

from zpage.indexes.segments.arrays import Array
from zpage.query.aggregates.classes import Classes, distinct, with_none
from zpage.query.aggregates.sources import EPOCH, MICROSECOND
from zpage.query.aggregates.terms import Bucket
from zpage.query.scan.numbers import Numbers
from zpage.values import types
from zpage.values.fields import Field

_SECOND = 10**6
_DAY = 86_400 * _SECOND
_STEPS = {"minute": 60 * _SECOND, "hour": 3600 * _SECOND, "day": _DAY, "week": 7 * _DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_FIRST_MONDAY = 4 * _DAY
_EARLIEST, _LATEST = ((moment - EPOCH) // MICROSECOND for moment in (datetime.min, datetime.max))
_UTC_EPOCH = EPOCH.replace(tzinfo=UTC)


class Calendar:
    """Times are microseconds since 1970. A label is where a bucket begins: on the wall if it is long, else in UTC."""

    def __init__(self, field: Field, bucket: Bucket, expect_few: Callable[[int, int], None]) -> None:
        self._field, self._expect_few, self._zone = field, expect_few, bucket.zone()
        self._is_date, self._months = field.type is types.DATE, _MONTHS.get(bucket.unit or "")
        width = bucket.width // MICROSECOND if isinstance(bucket.width, timedelta) else None
        self._step = min(width, 2**61) if width else _STEPS.get(bucket.unit or "", _DAY)
        self._origin = _FIRST_MONDAY if bucket.unit == "week" else 0
        self._is_long = not self._step % _DAY
        if self._is_date and not self._is_long:
            raise bucket.refusal("it holds dates, so its buckets must be whole days")
        if self._step > _DAY and not self._is_long and self._zone:
            raise bucket.refusal("with tz, a width of over a day must be whole days")
        if self._zone and (self._is_date or field.aware is False):
            raise bucket.refusal(f"its {'dates' if self._is_date else 'times'} have no time zone, so leave tz out")
        self._offset = cache(self._find_offset)

    def _find_offset(self, instant: int) -> int:
        if not self._zone:
            return 0
        moment = _UTC_EPOCH + max(_EARLIEST + 2 * _DAY, min(instant, _LATEST - 2 * _DAY)) * MICROSECOND
        return (moment.astimezone(self._zone).utcoffset() or timedelta(0)) // MICROSECOND

    def _change_between(self, low: int, high: int) -> int:
        """The first second with another offset than ``low`` has."""
        before = self._offset(low)
        while high - low > _SECOND:
            middle = (low + high) // (2 * _SECOND) * _SECOND
            low, high = (middle, high) if self._find_offset(middle) == before else (low, middle)
        return high

    def _eras(self, times: Array) -> tuple[Array, Array]:
        """When each run of one offset begins, and that offset. Clocks change at most once a day."""
        starts, offsets = [_EARLIEST - 2 * _DAY], [0]
        if self._zone:
            ids, days = distinct(times // _DAY)
            days = days[np.bincount(ids) > 0]
            offsets = [self._offset((int(days[0]) - 1) * _DAY)]
            for day in np.union1d(days - 1, days).tolist():
                low, high = day * _DAY, (day + 1) * _DAY
                if self._offset(low) != offsets[-1]:  # it changed on a day that has no time
                    starts.append(low)
                    offsets.append(self._offset(low))
                if self._offset(high) != offsets[-1]:
                    starts.append(self._change_between(low, high))
                    offsets.append(self._offset(high))
        return np.array(starts), np.array(offsets)

    def classes(self, numbers: Numbers) -> Classes:
        times = (numbers.array - EPOCH.toordinal()) * _DAY if self._is_date else numbers.array
        span = 31 * _DAY * self._months if self._months else self._step
        self._expect_few(int(times.min()) // span, int(times.max()) // span)
        starts, offsets = self._eras(times)
        eras = starts.searchsorted(times, "right") - 1 if len(starts) > 1 else 0
        steps = (times + (offsets - self._origin)[eras]) // self._step
        if len(starts) > 1 and not self._is_long:
            ids, steps = distinct(steps)
            ids, pairs = distinct(ids * len(starts) + eras)
            places, eras = np.divmod(pairs, len(starts))
            steps = steps[places]
        else:
            ids, steps = distinct(steps)
        edges = steps * self._step + self._origin
        if self._months:
            months = edges.astype("M8[us]").astype("M8[M]").astype(np.int64)
            edges = (months - months % self._months).astype("M8[M]").astype("M8[us]").astype(np.int64)
        elif not self._is_long:
            edges = np.maximum(edges - offsets[eras], starts[eras])
        if self._months or len(starts) > 1:
            edges, places = np.unique(edges, return_inverse=True)
            ids = places.take(ids)
        return with_none(Classes(ids, len(edges), lambda used: edges[used].tolist()), numbers.present)

    def _first_instant(self, wall: int) -> int:
        """At which the clocks show this time or have skipped it."""
        before, after = self._offset(wall - _DAY), self._offset(wall + _DAY)
        for offset in sorted({before, after}, reverse=True):
            if self._offset(wall - offset) == offset:
                return wall - offset
        return self._change_between(wall - after, wall - before)

    def edge(self, label: int) -> date:
        """With a fixed offset, since Python takes the two 01:00s of one zone for equal."""
        instant = self._first_instant(label) if self._is_long and self._zone else label
        offset = self._find_offset(instant)
        wall = EPOCH + max(_EARLIEST, min(instant + offset, _LATEST)) * MICROSECOND
        if self._is_date:
            return wall.date()
        return wall.replace(tzinfo=timezone(offset * MICROSECOND) if offset else UTC) if self._field.aware else wall
