"""Aggregates at the far ends of what a field can hold."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated

import pytest

import zpage
from zpage import Avg, Bucket, Count, Max, Min, Percentile, Sort, Tag


@pytest.mark.parametrize("marker", [Sort, Tag])
def test_times_that_utc_cannot_spell(db, marker):
    first = datetime.min.replace(tzinfo=timezone(timedelta(hours=5.5)))
    last = datetime.max.replace(tzinfo=timezone(-timedelta(hours=23, minutes=59)))
    offers = db.collection("offer", {"until": Annotated[datetime, marker]})
    offers.add_many([{"until": first}, {"until": last}])
    assert offers.where().facets("until") == {first: 1, last: 1}
    assert [group["until"] for group in offers.where().group_by("until").aggregate(n=Count())] == [first, last]
    assert offers.where().aggregate(low=Min("until"), high=Max("until")) == {"low": first, "high": last}
    assert offers.where().max("until") == last


def test_the_mean_of_floats_whose_sum_overflows(db):
    things, inf = db.collection("thing", {"kind": Annotated[int, Tag], "size": Annotated[float, Sort]}), float("inf")
    things.add_many({"kind": n // 2, "size": size} for n, size in enumerate([1.5e308, 1.5e308, 1, 2, 1, -inf]))
    assert [it["mean"] for it in things.where().group_by("kind").aggregate(mean=Avg("size"))] == [1.5e308, 1.5, -inf]
    assert things.where(kind=0).avg("size") == 1.5e308


def test_numbers_with_endless_digits_are_refused():
    for width in (Decimal("1e-9999"), 1e308):
        with pytest.raises(zpage.InvalidQuery, match="from 1e-100 to 1e100"):
            Bucket("price", width=width)
    with pytest.raises(zpage.InvalidQuery, match="100 decimal places"):
        Percentile("price", Decimal("1e-9999"))
