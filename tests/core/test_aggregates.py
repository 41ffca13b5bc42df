"""Facets and sums give the same answer by each of ways.lua's ways, in one step or many."""

import math
import random
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Annotated

import pytest

from tests.core import oracle
from zpage import InvalidQuery, Max, Min, Sort, Tag, Text

FIELDS = {
    "whole": Annotated[int | None, Sort],
    "ratio": Annotated[float | None, Sort],
    "price": Annotated[Decimal, Sort],
    "level": Annotated[float, Sort],
    "skewed": Annotated[int | None, Tag],
    "tags": Annotated[list[str], Tag],
    "long": Annotated[str, Tag],
}
FILTERS = [
    ("and",),
    ("not", ("skewed", 2)),
    ("skewed", 3),
    ("skewed", 30),
    ("whole__gt", -500),
    ("and", ("whole__lt", 10**9), ("level__gt", 0.1)),
    ("and", ("ratio__gte", -0.5), ("ratio__lt", 0.5)),
]


def record(id, rng):
    return {
        "id": id - 100,
        "whole": rng.choice([None, rng.randint(-999, 999), rng.randint(-(10**90), 10**90)]),
        "ratio": rng.choice([None, rng.uniform(-1, 1), rng.uniform(-1e20, 1e20)]),
        "price": Decimal(rng.randint(-(10**30), 10**30)).scaleb(-9),
        "level": rng.choice([0.1, 0.2, 0.7]),
        "skewed": rng.choice([None, *[int(rng.paretovariate(0.4))] * 9]),
        "tags": [f"t{int(rng.paretovariate(0.7))}" for _ in range(rng.randint(0, 3))],
        "long": str(rng.randrange(900)) * rng.choice([1, 200]),
    }


@pytest.mark.parametrize("partitions", [1, 3])
def test_every_way_agrees_with_plain_python(db, small_leaves, partitions):
    rng = random.Random(partitions)
    records = [record(id, rng) for id in range(3000)]
    things = db.collection("thing", FIELDS, partitions=partitions)
    things.add_many(records)
    for tree in FILTERS:
        query, matches = things.where(oracle.to_q(tree)), [it for it in records if oracle.matches(it, tree)]
        for field in "id", *FIELDS:
            counts = sorted(oracle.facets(matches, field).items(), key=lambda item: (-item[1], item[0]))
            for limit in None, 0, 3, 40:
                assert list(query.facets(field, limit=limit).items()) == counts[:limit], (tree, field, limit)
        for field in "id", "whole", "ratio", "price", "level", "skewed":
            values = [it[field] for it in matches if it[field] is not None]
            expected = math.fsum(values) if field in ("ratio", "level") else sum(map(Fraction, values))
            assert query.sum(field) == expected, (tree, field)
            assert float(query.avg(field)) == pytest.approx(float(expected) / len(values))


def test_a_sum_of_floats_may_be_infinite(db):
    things = db.collection("thing", {"x": Annotated[float, Sort]})
    things.add_many({"x": x} for x in (1e308, 1e308, -math.inf, math.inf))
    assert things.where(id__lte=2).sum("x") == math.inf
    assert math.isnan(things.where(id__gt=2).sum("x"))


@pytest.mark.parametrize("partitions", [1, 3])
def test_an_extreme_is_the_same_however_it_is_asked_for(db, partitions):
    fields = {
        "tagged": Annotated[str, Text, Tag],
        "sorted": Annotated[str, Text, Sort],
        "price": Annotated[Decimal | None, Sort],
        "at": Annotated[datetime, Sort],
        "text": Annotated[str, Text],
    }
    things = db.collection("thing", fields, partitions=partitions)
    for day, (word, price) in enumerate({"apple": "1.50", "Zebra": "20.0", "Émile": None}.items(), 1):
        things.add({"tagged": word, "sorted": word, "text": word, "price": price, "at": f"2024-05-0{day}T12:00+02:00"})
    expected = {
        "id": ["1", "3"],
        "tagged": ["Zebra", "Émile"],
        "sorted": ["Zebra", "Émile"],
        "price": ["1.5", "20"],
        "at": ["2024-05-01 10:00:00+00:00", "2024-05-03 10:00:00+00:00"],
    }
    query = things.where()
    for field, extremes in expected.items():
        alone = [query.aggregate(it=kind(field))["it"] for kind in (Min, Max)]
        together = query.aggregate(least=Min(field), greatest=Max(field)).values()
        for found in [query.min(field), query.max(field)], alone, together:
            assert list(map(str, found)) == extremes
    assert things.where(price=None).min("price") is None
    for refused in lambda: query.min("text"), lambda: query.aggregate(least=Min("text")):
        with pytest.raises(InvalidQuery, match=r"zpage\.Sort or zpage\.Tag"):
            refused()
