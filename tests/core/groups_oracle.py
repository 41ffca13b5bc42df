"""Groups and aggregates in plain Python, one record at a time."""

import math
from bisect import bisect
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import product

import pytest

from zpage import Avg, Bucket, Count, Max, Min, Percentile, Sum

MINUTE = timedelta(minutes=1)


def first_day(day, unit):
    if unit in ("day", "week"):
        return day - timedelta(day.weekday() if unit == "week" else 0)
    months = {"month": 1, "quarter": 3, "year": 12}[unit]
    return date(day.year, day.month - (day.month - 1) % months, 1)


def calendar_edge(moment, unit, zone):
    """Walks back, or on, a minute at a time, and only ever asks what the clocks show."""
    if not isinstance(moment, datetime):
        return first_day(moment, unit)
    is_naive = moment.tzinfo is None
    moment = (moment.replace(tzinfo=UTC) if is_naive else moment.astimezone(UTC)).replace(second=0, microsecond=0)
    shown = moment.astimezone(zone or UTC)
    if unit == "hour":
        hour = shown.hour, shown.utcoffset()
        while ((before := (moment - MINUTE).astimezone(zone or UTC)).hour, before.utcoffset()) == hour:
            moment -= MINUTE
    elif unit != "minute":
        first = first_day(shown.date(), unit)
        moment = datetime.combine(first, time(), UTC) - timedelta(hours=15)
        while moment.astimezone(zone or UTC).date() < first:
            moment += 15 * MINUTE
    return moment.replace(tzinfo=None) if is_naive else moment


def edge(value, bucket):
    if bucket.unit:
        return calendar_edge(value, bucket.unit, bucket.zone())
    if bucket.edges:
        return bucket.edges[at - 1] if (at := bisect(bucket.edges, value)) else None
    if isinstance(bucket.width, timedelta):
        return value - (value - datetime(1970, 1, 1, tzinfo=value.tzinfo and UTC)) % bucket.width
    width = Fraction(str(bucket.width))
    low = Fraction(str(value)) // width * width
    return float(low) if isinstance(value, float) else low


def keys_of(record, key):
    value = record[key.field if isinstance(key, Bucket) else key]
    values = [it for it in (value if isinstance(value, list) else [value]) if it is not None]
    return {edge(it, key) if isinstance(key, Bucket) else it for it in values} or {None}


def mean(total, count, values):
    exact = Fraction(total) / count
    if isinstance(values[0], float) or (isinstance(values[0], int) and abs(exact) <= 2**53):
        return float(exact)
    return pytest.approx(Decimal(exact.numerator) / exact.denominator, rel=Decimal("1e-26"), abs=0)


def work_out(aggregate, records):
    if aggregate == Count():
        return len(records)
    values = [value for record in records if (value := record[aggregate.field]) not in (None, [])]
    if isinstance(aggregate, Count):
        return len(values)
    if isinstance(aggregate, Min | Max):
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        return (min if isinstance(aggregate, Min) else max)(items, default=None)
    total = math.fsum(values) if values and isinstance(values[0], float) else sum(map(Fraction, values))
    if isinstance(aggregate, Sum):
        return total
    if not values:
        return None
    if isinstance(aggregate, Avg):
        return mean(total, len(values), values)
    assert isinstance(aggregate, Percentile)
    values.sort()
    rank = (len(values) - 1) * Fraction(str(aggregate.percent)) / 100
    low, high = Fraction(values[math.floor(rank)]), Fraction(values[math.ceil(rank)])
    return mean(low + (high - low) * (rank % 1), 1, values)


def groups(records, keys, aggregates):
    members = defaultdict(list)
    for record in records:
        for combination in product(*(keys_of(record, key) for key in keys)):
            members[combination].append(record)
    names = [key.field if isinstance(key, Bucket) else key for key in keys]
    return [
        dict(zip(names, combination, strict=True))
        | {name: work_out(it, members[combination]) for name, it in aggregates.items()}
        for combination in sorted(members, key=lambda values: [(it is None, it) for it in values])
    ]
