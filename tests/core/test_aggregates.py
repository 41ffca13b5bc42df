"""Facets and sums give the same answer by each of ways.lua's ways, in one step or many."""

import math
import random
from decimal import Decimal
from fractions import Fraction
from typing import Annotated

import pytest

from tests.core import oracle
from zpage import Sort, Tag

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
